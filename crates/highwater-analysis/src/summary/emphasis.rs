//! Which parts of a summary are worth telling. The terminal and both pages choose alike.

use super::ending::{Ending, Failure};
use super::finding::Finding;
use super::parts::Parts;
use super::steps::NOISE_BYTES;
use super::{LatestStep, Source, Summary};
use crate::words::text::bytes;
use highwater_status::{ExitReason, FindingKind};

impl Summary {
    pub fn bad_exit(&self) -> Option<&Ending> {
        self.exit.as_ref().filter(|exit| exit.is_bad())
    }

    /// Whether the job has died of a fault. Ctrl-C ends a Rust trainer as any other signal does, so a
    /// kill proves one only beside a leak.
    pub fn has_died_of_fault(&self) -> bool {
        let leaks = || self.findings.iter().any(|it| it.is_leak());
        (self.exit.as_ref())
            .is_some_and(|it| it.is_death() && (it.reason != ExitReason::Killed || leaks()))
    }

    /// The failure that ended the job, if the file tells of it.
    pub fn fatal_failure(&self) -> Option<&Failure> {
        let exit = self.bad_exit()?;
        (self.failure.as_ref()).filter(|failure| failure.ending.is_same_as(exit))
    }

    /// The last failure, unless it is the one that ended the job.
    pub fn earlier_failure(&self) -> Option<&Failure> {
        (self.failure.as_ref()).filter(|_| self.fatal_failure().is_none())
    }

    /// The failures that didn't end the job: the last one, and an out-of-memory error before it.
    pub fn survived(&self) -> Vec<&Ending> {
        let last = self.earlier_failure().map(|failure| &failure.ending);
        let mut told = last.into_iter().chain(&self.exit);
        let is_told = told.any(|ending| ending.reason == ExitReason::OutOfMemory);
        last.into_iter()
            .chain(self.out_of_memory.as_ref().filter(|_| !is_told))
            .collect()
    }

    /// A status's last reading, unless the job finished or its failure has a moment of its own.
    pub fn telling_last_reading(&self) -> Option<Parts> {
        let has_finished = self.exit.is_some() && self.bad_exit().is_none();
        let has_moment = self.fatal_failure().is_some_and(|it| it.moment.is_some());
        self.last.filter(|_| !has_finished && !has_moment)
    }

    /// Whether the job failed at its peak, so that one account does for both.
    pub fn failed_at_peak(&self) -> bool {
        let failed = self.fatal_failure().and_then(|it| it.moment.as_ref());
        (failed.zip(self.peak.as_ref()))
            .is_some_and(|(a, b)| (a.bytes, a.at.stretch) == (b.bytes, b.at.stretch))
    }

    /// The latest step, if it tells what the peak doesn't: the peak is far above it, lies outside
    /// steps, or isn't divided into parts.
    pub fn contrasting_step(&self) -> Option<&LatestStep> {
        let (peak, latest) = (self.peak.as_ref()?, self.latest_step.as_ref()?);
        let is_far_above = peak.bytes.saturating_sub(latest.peak.bytes) > latest.peak.bytes / 20;
        let adds_parts = peak.parts.is_none() && latest.peak.parts.is_some();
        (is_far_above || adds_parts || peak.at.stretch.step.is_none()).then_some(latest)
    }

    /// What the latest step that the file has in detail is called. A recording holds only a few.
    pub fn latest_step_name(&self) -> &'static str {
        let step = (self.latest_step.as_ref()).and_then(|it| it.peak.at.stretch.step);
        let is_last =
            (step.zip(self.finished_steps)).is_some_and(|(it, all)| it.saturating_add(1) >= all);
        match self.source {
            _ if self.observed().is_some() => "last observed step",
            Source::Recording if !is_last => "last recorded step",
            _ => "last finished step",
        }
    }

    /// Points out a rising baseline where the trainer can't have judged it: in a file of the first
    /// release, or after only a few steps.
    pub fn possible_leak(&self) -> Option<String> {
        let is_judged = self.why_unjudged(FindingKind::Leak).is_none();
        if is_judged || self.findings.iter().any(Finding::is_leak) {
            return None;
        }
        let rise = self.growth_per_step()?;
        // A sampled figure, such as RSS, drifts by itself.
        let drift = match (&self.device, self.highest_bytes) {
            (Some(device), Some(highest)) if device.sampled => highest / 200,
            _ => 0,
        };
        (rise > NOISE_BYTES.max(drift))
            .then(|| format!("each step ends {} higher than the one before", bytes(rise)))
    }
}
