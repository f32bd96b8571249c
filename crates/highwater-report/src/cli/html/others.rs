//! The devices and the ranks that the page isn't mainly about, in brief.

use super::pictures::Pictures;
use crate::cli::whole_run::WholeRun;
use crate::draw::lead;
use highwater_analysis::run::Run;
use highwater_analysis::words::text::bytes;
use maud::{Markup, html};
use std::ptr;

const MAX_DEVICES: usize = 32;
/// Further ranks have only their rows in the table of all.
const MAX_RANKS: usize = 64;

pub fn devices(run: &Run) -> Markup {
    html! {
        @for summary in run.other_devices.iter().take(MAX_DEVICES) {
            @if let Some(device) = &summary.device {
                section {
                    div.title {
                        h2 { "On " (device.sentence()) } " "
                        span.muted { code { "--device " (device.name) } " gives its scopes too" }
                    }
                    (lead::findings(summary)) (lead::peak(summary, 0)) (lead::card(summary))
                    (Pictures::of(&run.traced(summary)).all())
                }
            }
        }
    }
}

/// Each rank is folded away. Only one that differs has its pictures, which take most of the file.
pub fn ranks(whole: &WholeRun) -> Markup {
    let ranks = whole.ranks.iter().map(|rank| &rank.run).zip(whole.rows());
    let others = ranks.filter(|(run, _)| !ptr::eq(*run, whole.run()));
    html! {
        @if whole.ranks.len() > 1 {
            section {
                div.title {
                    h2 { "The other ranks" } " "
                    span.muted { "worst first; " code { "--rank N" } " gives one in full" }
                }
                @for (run, row) in others.take(MAX_RANKS) {
                    details.rank {
                        summary {
                            b { "Rank " (row.rank) } " " span.chip { (row.verdict()) } " "
                            span.muted { (row.differences.join("; ")) }
                        }
                        (rank(run))
                        @if !row.differences.is_empty() { (Pictures::of(run).all()) }
                    }
                }
            }
        }
    }
}

fn rank(run: &Run) -> Markup {
    let summary = &run.summary;
    html! {
        (lead::death(summary)) (lead::health(run)) (lead::findings(summary))
        @if !summary.failed_at_peak() { (lead::peak(summary, 0)) }
        @for other in run.other_devices.iter().take(MAX_DEVICES) {
            @if let Some((device, peak)) = other.device.as_ref().zip(other.highest_bytes) {
                p.note { "On " (device.name) " it peaked at " (bytes(peak)) "." }
            }
        }
    }
}
