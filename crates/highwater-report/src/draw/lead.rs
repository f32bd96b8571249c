//! What a page says first: the failure, the findings and the peak.

use super::bar::{bar, legend};
use super::memory::{card_segments, segments};
use super::page::figure;
use super::scopes::progress;
use highwater_analysis::run::Run;
use highwater_analysis::summary::{Ending, Failure, Finding, Moment, Position, Summary};
use highwater_analysis::words::names;
use highwater_analysis::words::text::{bytes, count, plain};
use maud::{Markup, html};

const MAX_FINDINGS: usize = 8;

/// How the job died, if it did: where, what it asked for, and what held the memory.
pub fn death(summary: &Summary) -> Markup {
    let Some(exit) = summary.bad_exit() else {
        return html! {};
    };
    let failure = summary.fatal_failure();
    let moment = failure.and_then(|failure| failure.moment.as_ref());
    let (request, is_fault) = (exit.request(failure), summary.has_died_of_fault());
    html! {
        p.headline {
            strong.red[is_fault] { (capitalised(&exit.verdict())) } " " (place(&exit.at)) " "
            small { (joined([exit.at.stretch.name(), exit.tag_list()])) }
        }
        @if request.is_some() || exit.message.is_some() {
            p.alert.bad[is_fault] {
                @if let Some(request) = request { b { (prose(&request)) ". " } }
                @if let Some(message) = &exit.message { code { (plain(message)) } }
            }
        }
        @if let Some(moment) = moment { (held(summary, moment)) }
        @if let Some(note) = failure.and_then(Failure::age_note) { p.note { (note) } }
    }
}

/// The scopes that a failed step had finished, beside the table of its largest `blocks`.
pub fn failure_details(failure: &Failure, rows: usize, blocks: Option<Markup>) -> Markup {
    html! {
        div.pair {
            @if let Some(tables) = &failure.tables { (progress(tables, rows)) }
            (blocks.unwrap_or_default())
        }
    }
}

/// The size of a failure's moment, over a bar of its parts.
pub fn held(summary: &Summary, moment: &Moment) -> Markup {
    let title = format!("{} was allocated at that moment", moment.size());
    let is_peak = summary.highest_bytes == Some(moment.bytes);
    let hint = joined([
        is_peak.then(|| "the peak of the run".into()),
        summary.share_of_capacity(moment.bytes),
    ]);
    figure(&title, &hint, composition(moment, 0))
}

/// Says so if no device of the run has a fault.
pub fn health(run: &Run) -> Markup {
    let mut findings = run.devices().flat_map(|summary| &summary.findings);
    let all_clear = run.summary.all_clear();
    let all_clear = all_clear.filter(|_| !findings.any(Finding::is_fault));
    html! { @if let Some(text) = all_clear { p.alert.good { (text) } } }
}

/// The faults and the options, each with its cure, and the failures that the job survived.
pub fn findings(summary: &Summary) -> Markup {
    let more = summary.findings.len().saturating_sub(MAX_FINDINGS) as u64;
    html! {
        @for finding in summary.findings.iter().take(MAX_FINDINGS) {
            p.alert.finding.quiet[!finding.is_fault()] { (finding_text(finding)) }
        }
        @if more > 0 { p.note { "The JSON report has " (count(more, "smaller finding")) "." } }
        @if let Some(leak) = summary.possible_leak() {
            p.alert { b { "Possible leak: " } (leak) "." }
        }
        @for ending in summary.survived() { p.alert.bad { b { "Earlier failure: " } (refusal(ending)) } }
    }
}

/// What was found, its holder unless that sentence has named it, and its cure.
pub fn finding_text(finding: &Finding) -> Markup {
    let (kind, is_fault) = (names::finding(finding.kind), finding.is_fault());
    let holder = finding.holder.as_ref().filter(|holder| {
        let mut parts = holder.path.iter().chain(&holder.source);
        parts.any(|part| !finding.text.contains(part))
    });
    html! {
        b.chip.warn[is_fault] { @if !is_fault { "option: " } (kind) } " " (prose(&finding.sentence()))
        @if let Some(holder) = holder {
            " " span.line {
                b { "Holder:" }
                @if let Some(path) = &holder.path { " " code { (plain(path)) } }
                @if let Some(source) = &holder.source { " at " code { (plain(source)) } }
            }
        }
        @if !finding.cure.is_empty() {
            " " span.line {
                b { @if is_fault { "Cure:" } @else { "Change:" } } " " (prose(&plain(&finding.cure)))
            }
        }
    }
}

/// Sentences in which names from the code stand in backticks.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// A failure in one sentence, with the size that was refused.
pub fn refusal(ending: &Ending) -> Markup {
    html! {
        (ending.sentence())
        @if let Some(size) = ending.requested_bytes { " (it asked for " (bytes(size)) ")" }
    }
}

/// The run's peak in one line, over a bar whose full width stands for at least `scale` bytes.
pub fn peak(summary: &Summary, scale: u64) -> Markup {
    let Some(peak) = &summary.peak else {
        return html! { p.headline { span.muted { "No peak to show: " (summary.no_peak()) "." } } };
    };
    let facts = [
        peak.at.stretch.name(),
        summary.share_of_capacity(peak.bytes),
        peak.tag_list(),
    ];
    html! {
        p.headline {
            span { "Peak" } " " strong { (bytes(peak.bytes)) } " " (place(&peak.at)) " "
            small { (joined(facts)) }
        }
        @if let Some(text) = summary.observation() { p.note { (text) } }
        (composition(peak, scale))
    }
}

/// The latest step's peak on the scale of the run's, if the two tell different things.
pub fn latest_step(summary: &Summary, scale: u64) -> Markup {
    let Some(latest) = summary.contrasting_step() else {
        return html! {};
    };
    let segments = segments(latest.peak.divide());
    let scale = scale.max(summary.highest_bytes.unwrap_or(0));
    let (name, peak) = (summary.latest_step_name(), bytes(latest.peak.bytes));
    let title = format!("The {name} peaked at {peak}");
    let content = html! { (bar(&segments, scale)) (legend(&segments)) };
    figure(&title, latest.peak.at.suffix().trim(), content)
}

/// The whole GPU as a bar.
pub fn card(summary: &Summary) -> Markup {
    html! {
        @if let Some(card) = &summary.card {
            @let segments = card_segments(card);
            @let title = format!("The GPU's {}, {}", bytes(card.total), summary.card_moment());
            @let shares = summary.card_shares().map(|it| format!("outside the allocator: {it}"));
            @let content = html! { (bar(&segments, card.total)) (legend(&segments)) };
            (figure(&title, &shares.unwrap_or_default(), content))
        }
    }
}

/// What the process holds on the host.
pub fn resident(summary: &Summary) -> Markup {
    html! { @if let Some(text) = summary.resident_sentence() { p.note { "On the host: " (text) "." } } }
}

pub fn notes(summary: &Summary) -> Markup {
    html! { @for note in &summary.notes { p.alert.quiet { (prose(note)) } } }
}

/// The largest blocks of a moment. `when` completes the title.
pub fn blocks(when: &str, moment: &Moment) -> Markup {
    let title = format!("The largest blocks {when}{}", moment.at.stretch.suffix());
    let blocks = moment.notable_blocks();
    let table = html! {
        table {
            @for block in &blocks {
                tr { td.name { code { (block.description()) } } td.n { (bytes(block.bytes)) } }
            }
        }
    };
    html! { @if !blocks.is_empty() { (figure(&title, "", table)) } }
}

fn composition(moment: &Moment, scale: u64) -> Markup {
    let segments = segments(moment.divide());
    html! {
        @if !segments.is_empty() {
            div.thick { (bar(&segments, scale.max(moment.bytes))) }
            (legend(&segments))
        }
        @if moment.origins_estimated {
            p.note { "The origins are estimates, from the readings between phases." }
        }
    }
}

fn place(at: &Position) -> Markup {
    html! {
        @match at.name() {
            Some(name) => { span { "in" } " " code { (name) } }
            None => @if at.phase.is_some() { span { "outside any scope" } }
        }
    }
}

fn joined<const N: usize>(facts: [Option<String>; N]) -> String {
    facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn capitalised(verdict: &str) -> String {
    verdict[..1].to_uppercase() + &verdict[1..]
}
