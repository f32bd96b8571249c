//! What would fit: the answer that `plan` gives when it is asked nothing.

use crate::draw::bar::{Segment, bar};
use crate::draw::lead::prose;
use crate::draw::listing;
use crate::draw::page::figure;
use highwater_analysis::plan::{Answer, Outcome, Plan};
use highwater_analysis::run::Run;
use highwater_analysis::words::text::{bytes, change, plain};
use maud::{Markup, html};

pub fn table(run: &Run) -> Markup {
    let plan =
        (run.evidence()).and_then(|(evidence, device)| Plan::of(evidence, device, None).ok());
    let Some(answer) = plan.and_then(|plan| plan.answer(&[]).ok()) else {
        return html! {};
    };
    let columns = [
        ("Change", "name first"),
        ("Peak", "n"),
        ("", "gauge"),
        ("Difference", "n"),
        ("Largest batch", "n"),
    ];
    let is_listed = |fix: &&Outcome| answer.options.iter().any(|it| it.changes == fix.changes);
    let fix = answer.fix.iter().filter(|fix| !is_listed(fix));
    let outcomes = [&answer.asked]
        .into_iter()
        .chain(fix)
        .chain(&answer.options);
    let content = html! {
        (listing::table(columns, outcomes.map(|it| (None, cells(it, &answer)))))
        @if answer.asked.fits == Some(false) && answer.fix.is_none() {
            p.note { "No set of these changes would make the job fit." }
        }
        @if let Some(why) = &answer.no_largest_batch {
            p.note { "The largest batch is unknown: " (prose(&plain(why))) "." }
        }
        details.more.note {
            summary { "What these figures assume" }
            @for sentence in &answer.assumptions { p.note { (prose(sentence)) } }
        }
    };
    let hint = match answer.is_estimate {
        true => "estimated, since no step finished",
        false => "from a replay of this run; highwater-report plan combines changes",
    };
    figure("What would fit", hint, content)
}

fn cells(outcome: &Outcome, answer: &Answer) -> [Markup; 5] {
    let (peak, unchanged) = (outcome.peak_bytes, answer.asked.peak_bytes);
    [
        html! {
            @if outcome.changes.is_empty() {
                "none" @if let Some(batch) = answer.batch { ", with a batch of " (batch) }
            }
            (outcome.changes.join(", and "))
            // Where the job fits as it is, so does each of its options.
            @if answer.asked.fits == Some(false) {
                @let fits = outcome.fits == Some(true);
                " " span.chip.good[fits] { @if fits { "fits" } @else { "doesn't fit" } }
            }
        },
        html! { (bytes(peak)) },
        bar(&[Segment::new("peak", "non-model", peak)], unchanged),
        html! { @if peak != unchanged { (change(i128::from(peak) - i128::from(unchanged))) } },
        html! { @if let Some(batch) = outcome.largest_batch { @if batch > 0 { (batch) } @else { "none" } } },
    ]
}
