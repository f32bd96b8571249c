//! The ranks of one run, side by side.
//!
//! The field names of [`Row`] are a published format (docs/reports.md).

mod difference;
mod launches;
mod order;
mod set;

pub use launches::launches;
pub use order::sort_worst_first;
pub use set::RankSet;

use crate::run::Run;
use crate::summary::{Ending, Finding};
use crate::words::text::count;
use highwater_status::ExitReason;
use serde::Serialize;

/// One rank in the table of all.
#[derive(Serialize)]
#[allow(missing_docs, reason = "docs/reports.md describes the fields")]
pub struct Row<'a> {
    pub rank: u32,
    pub trainer: &'a str,
    pub host: Option<&'a str>,
    pub peak_bytes: Option<u64>,
    pub finished_steps: Option<u64>,
    pub exit: Option<&'a Ending>,
    pub findings: &'a [Finding],
    pub differences: Vec<String>,
}

impl Row<'_> {
    /// How the rank ended, in a word or two.
    pub fn verdict(&self) -> String {
        self.exit.map_or("not yet".into(), Ending::verdict)
    }
}

/// A row for each of a run's ranks, in their order.
pub fn rows<'a>(ranks: &[&'a Run]) -> Vec<Row<'a>> {
    let typical = difference::typical(ranks);
    let row = |run: &&'a Run| {
        let summary = &run.summary;
        Row {
            rank: summary.rank,
            trainer: &summary.trainer,
            host: summary.host.as_deref(),
            peak_bytes: summary.highest_bytes,
            finished_steps: summary.finished_steps,
            exit: summary.exit.as_ref(),
            findings: &summary.findings,
            differences: typical.map_or(Vec::new(), |typical| difference::between(run, typical)),
        }
    };
    ranks.iter().map(row).collect()
}

/// The ranks that the run should have, and hasn't.
pub fn missing(ranks: &[&Run]) -> RankSet {
    let world_size = ranks.iter().map(|run| run.summary.world_size).max();
    let present: RankSet = ranks.iter().map(|run| run.summary.rank).collect();
    present.complement(world_size.unwrap_or(0))
}

/// Says why the first of these ranks is the worst, and what became of the others. A single rank
/// needs no such sentence.
pub fn headline(ranks: &[&Run]) -> Option<String> {
    let (worst, others) = ranks.split_first().filter(|it| !it.1.is_empty())?;
    let rank = format!("Rank {}", worst.summary.rank);
    // A sentence on the other ranks that pass the test, with its verb for one and for several.
    let tell = |test: &dyn Fn(&Run) -> bool, [one, several]: [&str; 2], rest: &str| {
        let those: Vec<_> = others.iter().filter(|run| test(run)).collect();
        match those[..] {
            [] => String::new(),
            [only] => format!(" Rank {} {one} {rest}.", only.summary.rank),
            _ if those.len() == others.len() => format!(" All the others {several} {rest}."),
            _ => format!(" {} of the others {several} {rest}.", those.len()),
        }
    };
    let is_alone = |test: &dyn Fn(&Run) -> bool| !others.iter().any(|run| test(run));
    let has_failed = |run: &Run| run.summary.bad_exit().is_some();
    let is_killed =
        |run: &Run| (run.summary.bad_exit()).is_some_and(|exit| exit.reason == ExitReason::Killed);
    let all = count(ranks.len() as u64, "rank");
    let leaks = |run: &Run| order::leaked_bytes(run).is_some();
    Some(if has_failed(worst) && is_alone(&has_failed) {
        format!("{rank} is the only one of {all} that failed.")
    } else if has_failed(worst) && order::is_close_to_another_kill(worst, others) {
        format!(
            "{rank} is the worst of {all}.{} The files can't tell which was first.",
            tell(&is_killed, ["was", "were"], "killed too"),
        )
    } else if has_failed(worst) {
        format!(
            "{rank} was the first of {all} to fail.{}{}",
            tell(
                &|run| has_failed(run) && !is_killed(run),
                ["failed"; 2],
                "after it"
            ),
            tell(&is_killed, ["was", "were"], "killed after it"),
        )
    } else if leaks(worst) && is_alone(&leaks) {
        format!("{rank} is the only one of {all} that leaks.")
    } else if leaks(worst) {
        format!(
            "{rank} leaks most of {all}.{}",
            tell(&leaks, ["leaks", "leak"], "too")
        )
    } else if worst.summary.out_of_memory.is_some() {
        format!("{rank} is the worst of {all}: it ran out of memory, and went on.")
    } else if order::has_fault(worst) {
        format!(
            "{rank} is the worst of {all}: it has a fault.{}",
            tell(&order::has_fault, ["has", "have"], "one too")
        )
    } else if rows(ranks).iter().all(|row| row.differences.is_empty()) {
        format!(
            "The {all} are alike, and none peaks higher than rank {}.",
            worst.summary.rank
        )
    } else {
        format!("{rank} has the highest peak of {all}.")
    })
}
