//! The steps of all threads.

use highwater_status::{StepSummary, unix_now};
use std::collections::VecDeque;

const RECENT_STEPS: usize = 120;

#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    begun: u64,
    pub finished: u64,
    pub failed: u64,
    /// The time that the finished steps took.
    pub seconds: f64,
    /// When the last finished step ended, and how long it took.
    pub last: Option<(f64, f64)>,
    /// The last finished steps on the main device, oldest first.
    pub recent: VecDeque<StepSummary>,
    boundaries_seen: u64,
    last_activity_at: Option<f64>,
}

impl Progress {
    /// Returns the new step's number.
    pub fn begin_step(&mut self) -> u64 {
        self.begun += 1;
        self.begun - 1
    }

    pub fn finish_step(&mut self, seconds: f64, summary: Option<StepSummary>) {
        self.finished += 1;
        self.seconds += seconds;
        self.last = Some((unix_now(), seconds));
        if let Some(summary) = summary {
            if self.recent.len() == RECENT_STEPS {
                self.recent.pop_front();
            }
            self.recent.push_back(summary);
        }
    }

    /// When the count of boundaries was last seen to change. Dating them here, about once a second,
    /// keeps the clock out of scopes.
    pub fn last_activity_at(&mut self, boundaries: u64, now: f64) -> Option<f64> {
        if boundaries > self.boundaries_seen {
            (self.boundaries_seen, self.last_activity_at) = (boundaries, Some(now));
        }
        self.last_activity_at
    }
}
