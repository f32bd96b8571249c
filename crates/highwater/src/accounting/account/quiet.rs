//! An account's part in quiet steps, whose scopes only the fold sees.

use super::Account;
use crate::accounting::fold::Fold;
use crate::accounting::fold::entry::Entry;
use crate::accounting::log::Log;
use crate::accounting::position::Position;
use std::sync::Arc;

impl Account {
    /// Makes the step that `thread` has just begun quiet, and returns the log for its boundaries.
    /// Returns `None` if the blocks can't stand in for the readings.
    pub fn make_step_quiet(&mut self, thread: u32) -> Option<Arc<Log>> {
        // Only readings tell which scopes another thread has disturbed.
        let others = (self.log.unrelated_bytes()?, self.regions.team_switches());
        let is_alone = std::mem::replace(&mut self.others_before, others) == others;
        let is_watched = self.intervals.peaks_mut().next().is_some();
        self.stretch.is_quiet =
            is_alone && self.open_steps == 1 && !is_watched && !self.needs_observations();
        self.stretch.is_quiet.then(|| {
            self.log.append(Entry::QuietBegan(thread));
            Arc::clone(self.log.log())
        })
    }

    /// Asks the fold, if the running stretch is a quiet step.
    pub(super) fn if_quiet<T>(&self, ask: impl FnOnce(&mut Fold) -> Option<T>) -> Option<T> {
        (self.stretch.is_quiet).then(|| ask(&mut self.log.catch_up()))?
    }

    /// Where the running stretch has had its peak so far.
    pub fn peak_position(&self) -> Position {
        let quiet = self.if_quiet(Fold::quiet_peak_at);
        quiet.unwrap_or(self.stretch.peaks.peak_at)
    }
}
