//! The first lines of `show`, which answer the user's question. The most urgent comes first.

use highwater_analysis::run::Run;
use highwater_analysis::summary::{
    Ending, Failure, Finding, Moment, NOISE_BYTES, Summary, card_sentence,
};
use highwater_analysis::words::text::{bytes, count, plain};

const MAX_FINDINGS: usize = 8;
const MAX_OTHER_DEVICES: usize = 8;

/// A label and its text. A line with no label continues the one before.
type Line = (&'static str, String);

pub fn lines(run: &Run, found_in: Option<&str>) -> Vec<Line> {
    let summary = &run.summary;
    let mut lines = Vec::new();
    if let Some(exit) = summary.bad_exit() {
        lines.extend(failure("Ended", exit, summary.fatal_failure()));
    }
    let (faults, options): (Vec<_>, Vec<_>) = summary.findings.iter().partition(|it| it.is_fault());
    lines.extend(findings(&faults));
    match &summary.peak {
        Some(peak) => {
            lines.extend(peak_lines(peak, summary));
            lines.extend(summary.observation().map(|text| ("", text)));
        }
        None => lines.push(("Peak", format!("unknown: {}", summary.no_peak()))),
    }
    let card = summary.card.as_ref().map(card_sentence);
    lines.extend(card.map(|card| ("GPU", format!("{card}, {}", summary.card_moment()))));
    lines.extend(findings(&options));
    if let Some(latest) = summary.contrasting_step().map(|step| &step.peak) {
        let text = format!("peaked at {}{}", bytes(latest.bytes), latest.at.suffix());
        let name = summary.latest_step_name();
        lines.push(("Latest", format!("the {name} {text}")));
    }
    if summary.bad_exit().is_none() {
        lines.push(("Ended", run.ending()));
    }
    for ending in summary.survived() {
        let details = summary
            .earlier_failure()
            .filter(|it| it.ending.is_same_as(ending));
        lines.extend(failure("Failed", ending, details));
    }
    lines.extend(summary.possible_leak().map(|leak| ("Leak?", leak)));
    let device = summary.device.as_ref();
    let device = device.map_or(String::new(), |it| format!(", on {}", it.sentence()));
    let steps = summary
        .finished_steps
        .map(|steps| format!(", {}", count(steps, "finished step")));
    lines.push((
        "Run",
        summary.title() + &device + &steps.unwrap_or_default(),
    ));
    lines.extend(summary.resident_sentence().map(|text| ("Host", text)));
    lines.extend(summary.identity().map(|identity| ("Trainer", identity)));
    lines.extend(found_in.map(|folder| ("Folder", folder.into())));
    lines.extend(
        run.other_devices
            .iter()
            .take(MAX_OTHER_DEVICES)
            .filter_map(other_device),
    );
    lines.extend(summary.chunks.map(|chunks| ("Chunks", chunks.sentence())));
    lines.extend(summary.notes.iter().map(|note| ("Note", note.clone())));
    lines
}

fn failure(label: &'static str, ending: &Ending, details: Option<&Failure>) -> Vec<Line> {
    let held = details.and_then(|failure| failure.moment.as_ref());
    let held = held.map_or(String::new(), |it| {
        format!(", with {} allocated", it.size())
    });
    let lines = [
        Some((label, ending.sentence())),
        ending
            .request(details)
            .map(|request| ("", format!("{request}{held}."))),
        ending.tag_list().map(tags),
    ];
    lines.into_iter().flatten().collect()
}

/// In a healthy run this is the first line.
fn peak_lines(moment: &Moment, summary: &Summary) -> Vec<Line> {
    let share = summary.share_of_capacity(moment.bytes);
    let share = share.map(|share| format!(" ({share})")).unwrap_or_default();
    let mut text = format!("{}{}{share}", bytes(moment.bytes), moment.at.suffix());
    let verdicts = [summary.all_clear(), summary.batch_sentence()];
    let verdicts: Vec<_> = verdicts.into_iter().flatten().collect();
    if !verdicts.is_empty() {
        text += &format!(". {}", verdicts.join(" "));
    }
    let new_tags = moment.tag_list().filter(|_| !summary.failed_at_peak());
    [("Peak", text)]
        .into_iter()
        .chain(new_tags.map(tags))
        .collect()
}

fn tags(list: String) -> Line {
    ("", format!("The step's tags: {list}"))
}

fn findings(findings: &[&Finding]) -> Vec<Line> {
    let label = |finding: &Finding| match finding.is_fault() {
        _ if finding.is_leak() => "Leak",
        true => "Fault",
        false => "Option",
    };
    let with_cure = |it: &&Finding| [(label(it), it.sentence()), ("  Cure", plain(&it.cure))];
    let mut lines: Vec<_> = findings
        .iter()
        .take(MAX_FINDINGS)
        .flat_map(with_cure)
        .collect();
    lines.retain(|(_, text)| !text.is_empty());
    if let Some(next) = findings.get(MAX_FINDINGS) {
        let more = count((findings.len() - MAX_FINDINGS) as u64, "smaller one");
        lines.push((label(next), format!("--json has {more} too.")));
    }
    lines
}

fn other_device(summary: &Summary) -> Option<Line> {
    // A GPU's trainer always has a few scalars on the host.
    if !summary.is_on_gpu() && summary.findings.is_empty() && summary.highest_bytes? < NOISE_BYTES {
        return None;
    }
    let (name, peak) = (summary.device.as_ref()?.name, bytes(summary.highest_bytes?));
    let findings = match summary.findings.len() as u64 {
        0 => String::new(),
        findings => format!(", and has {}", count(findings, "finding")),
    };
    let text = format!("{name} peaked at {peak}{findings}: see --device {name}");
    Some(("Also", text))
}
