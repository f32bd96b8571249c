//! The table of a run's ranks.

use crate::cli::whole_run::WholeRun;
use crate::draw::bar::{Segment, bar};
use crate::draw::listing;
use highwater_analysis::ranks::Row;
use highwater_analysis::summary::Ending;
use highwater_analysis::words::text::{bytes, count, plain};
use maud::{Markup, html};

/// The other ranks are folded away, so that the worst one's account stays in sight.
const OPEN_ROWS: usize = 8;

pub fn section(whole: &WholeRun) -> Markup {
    let Some(headline) = whole.headline() else {
        return html! {};
    };
    let rows = whole.rows();
    let scale = rows
        .iter()
        .filter_map(|row| row.peak_bytes)
        .max()
        .unwrap_or(0);
    let (open, folded) = rows.split_at(OPEN_ROWS.min(rows.len()));
    html! {
        section {
            h2 { (headline) }
            (table(open, scale))
            @if !folded.is_empty() {
                details {
                    summary { (count(folded.len() as u64, "more rank")) }
                    (table(folded, scale))
                }
            }
        }
    }
}

fn table(rows: &[Row<'_>], scale: u64) -> Markup {
    let columns = [
        ("Rank", "n first"),
        ("Host", "name"),
        ("Ended", ""),
        ("Steps", "n"),
        ("Peak", "n"),
        ("", "gauge"),
        ("Differs by", "name"),
    ];
    let row = |row: &Row<'_>| {
        let peak = Segment::new("peak", "non-model", row.peak_bytes.unwrap_or(0));
        let cells = [
            html! { (row.rank) },
            html! { (plain(row.host.unwrap_or_default())) },
            html! { span.chip.bad[row.exit.is_some_and(Ending::is_death)] { (row.verdict()) } },
            html! { (row.finished_steps.unwrap_or(0)) },
            html! { (row.peak_bytes.map(bytes).unwrap_or_default()) },
            bar(&[peak], scale),
            html! { (row.differences.join("; ")) },
        ];
        (None, cells)
    };
    listing::table(columns, rows.iter().map(row))
}
