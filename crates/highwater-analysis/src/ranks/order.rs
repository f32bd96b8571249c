//! Which rank of a run a reader must see first.

use crate::run::Run;
use crate::summary::{Ending, Finding};
use highwater_status::ExitReason;
use std::cmp::Reverse;

/// A killed trainer is dated by its last status, so it may have lived this much longer.
const KILL_UNCERTAINTY: f64 = 2.0;
/// The same for the copy of a folder in the state directory, which is written more rarely. It
/// counts only against running out of memory, which a kill elsewhere hardly ever causes.
const COPY_UNCERTAINTY: f64 = 35.0;

/// What gloo, NCCL and sockets say when another rank has gone, in lower case.
const LOST_PEER_PHRASES: &[&str] = &[
    "closed by peer",
    "reset by peer",
    "remote process exit",
    "ncclremoteerror",
    "distnetworkerror",
    "collective operation timeout",
    "timed out waiting",
];

/// Sorts the ranks of a run. Those that failed come first, in the order in which they did. Then
/// come those that leak, those that survived running out of memory, those with another fault, and
/// those with higher peaks.
pub fn sort_worst_first<T>(ranks: &mut [T], run: impl Fn(&T) -> &Run) {
    let runs = || ranks.iter().map(&run);
    let times = |reason| {
        runs()
            .filter(move |it| died_of(it, reason))
            .map(|it| it.ended_at)
    };
    let first_kill = times(ExitReason::Killed).fold(f64::INFINITY, f64::min);
    let delay = match times(ExitReason::OutOfMemory).next() {
        Some(_) => COPY_UNCERTAINTY,
        None => KILL_UNCERTAINTY,
    };
    ranks.sort_by_cached_key(|rank| {
        let run = run(rank);
        let summary = &run.summary;
        let seconds = match died_of(run, ExitReason::Killed) {
            // Kills that can't be told apart by their times are ordered by their memory.
            true if run.ended_at - first_kill < KILL_UNCERTAINTY => first_kill + delay,
            true => run.ended_at + delay,
            false => run.ended_at,
        };
        let failure =
            (summary.bad_exit()).map(|exit| (has_lost_peer(exit), (seconds * 1e6) as i64));
        (
            failure.is_none(),
            failure,
            Reverse(leaked_bytes(run)),
            summary.out_of_memory.is_none(),
            !has_fault(run),
            Reverse(summary.highest_bytes),
            summary.rank,
        )
    });
}

fn died_of(run: &Run, reason: ExitReason) -> bool {
    (run.summary.bad_exit()).is_some_and(|exit| exit.reason == reason)
}

/// Such a rank may well end before the one that it has lost, which can take long to exit.
fn has_lost_peer(exit: &Ending) -> bool {
    let message = exit.message.as_deref().unwrap_or_default().to_lowercase();
    exit.reason != ExitReason::OutOfMemory
        && LOST_PEER_PHRASES.iter().any(|it| message.contains(it))
}

/// Whether this rank and another were killed too close together to tell which was first.
pub(super) fn is_close_to_another_kill(rank: &Run, others: &[&Run]) -> bool {
    let is_killed = |run| died_of(run, ExitReason::Killed);
    let is_close = |other: &Run| (other.ended_at - rank.ended_at).abs() < KILL_UNCERTAINTY;
    is_killed(rank) && others.iter().any(|it| is_killed(it) && is_close(it))
}

pub(super) fn has_fault(run: &Run) -> bool {
    let mut findings = run.devices().flat_map(|summary| &summary.findings);
    findings.any(Finding::is_fault)
}

/// The rank's largest leak on any device.
pub(super) fn leaked_bytes(run: &Run) -> Option<u64> {
    let findings = run.devices().flat_map(|summary| &summary.findings);
    findings.filter(|it| it.is_leak()).map(|it| it.bytes).max()
}
