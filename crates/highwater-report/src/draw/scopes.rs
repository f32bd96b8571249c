//! Short tables of scopes.

use super::bar::{Segment, bar, key};
use super::page::figure;
use highwater_analysis::summary::{Progress, ScopeRow, Share, Tables};
use highwater_analysis::words::text::{bytes, change};
use maud::{Markup, html};

/// The scopes with the largest own share of growth or of retained memory.
pub fn ranking(tables: &Tables, share: Share, limit: usize) -> Markup {
    let verb = match share {
        Share::Growth => "grew",
        Share::Retained => "retained",
    };
    let title = format!("Scopes that {verb} most{}", tables.suffix());
    let ranked = tables.ranked(share, limit);
    let lines: Vec<_> = ranked
        .iter()
        .map(|entry| Line {
            row: entry.row,
            growth: entry.row.own_growth_bytes,
            retained: entry.row.own_retained_bytes,
            remarks: entry.remarks(),
        })
        .collect();
    figure(&title, tables.share_hint(), table(tables, &lines))
}

/// The scopes that a failed step had finished, and those that were open.
pub fn progress(tables: &Tables, limit: usize) -> Markup {
    let progress = tables.progress(limit);
    let lines: Vec<_> = progress
        .rows
        .iter()
        .map(|row| Line {
            row,
            growth: row.growth_bytes,
            retained: row.retained_bytes,
            remarks: Progress::remarks(row),
        })
        .collect();
    let content = html! {
        (table(tables, &lines))
        @if let Some(sentence) = &progress.left_out { p.note { (sentence) } }
    };
    let title = format!("Scopes up to the failure{}", tables.suffix());
    html! { @if !lines.is_empty() { (figure(&title, "", content)) } }
}

/// A bar of a scope's growth, in which the part that it retained is darker.
pub fn gauge(growth: u64, retained: i64, scale: u64) -> Markup {
    let kept = u64::try_from(retained).unwrap_or(0).min(growth);
    let parts = [
        Segment::new("retained", "non-model", kept),
        Segment::new("freed again", "temporary", growth - kept),
    ];
    bar(&parts, scale)
}

pub fn gauge_keys() -> Markup {
    html! { p.keys.gauge-keys { (key("non-model", "retained")) (key("temporary", "freed again")) } }
}

struct Line<'a> {
    row: &'a ScopeRow,
    growth: u64,
    retained: i64,
    remarks: Vec<String>,
}

fn table(tables: &Tables, lines: &[Line]) -> Markup {
    let Some(scale) = lines.iter().map(|line| line.growth).max() else {
        return html! {
            p.muted {
                @if tables.scopes.is_empty() {
                    "No scopes. Wrap a layer in " code { "scope(\"name\", …)" } " to see it here."
                } @else { "None." }
            }
        };
    };
    html! {
        table.scopes {
            tr { th { "Scope" } th { "Phase" } th.gauge {} th.n { "Growth" } th.n { "Retained" } }
            @for Line { row, growth, retained, remarks } in lines {
                tr.marked[tables.is_marked(row)] title={ "peak " (bytes(row.peak_bytes)) } {
                    td.name {
                        code { (row.name()) }
                        @if row.is_open_scope() { " " span.chip.bad { "open" } }
                        @if !remarks.is_empty() { " " small { (remarks.join("; ")) } }
                    }
                    td.muted { (row.phase) }
                    td.gauge { (gauge(*growth, *retained, scale)) }
                    td.n { (bytes(*growth)) }
                    td.n { (change(*retained)) }
                }
            }
        }
        (gauge_keys())
    }
}
