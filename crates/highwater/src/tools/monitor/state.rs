//! What a monitor and its thread share.

use super::running_job::RunningJob;
use highwater_status::Job;
use std::collections::VecDeque;
use std::time::Duration;

const MAX_JOBS: usize = 65_536;

#[derive(Default)]
pub(super) struct State {
    /// `None` while sampling is off.
    pub interval: Option<Duration>,
    pub running: Option<RunningJob>,
    pub finished: VecDeque<Job>,
    pub omitted: u64,
}

impl State {
    /// The running job's number, by which a sample that took long is kept out of the next job.
    pub fn number(&self) -> u64 {
        self.omitted + self.finished.len() as u64
    }

    pub fn finish(&mut self) -> Option<&Job> {
        let job = self.running.take()?.refresh().clone();
        if self.finished.len() == MAX_JOBS {
            self.finished.pop_front();
            self.omitted += 1;
        }
        self.finished.push_back(job);
        self.finished.back()
    }
}
