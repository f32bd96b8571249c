//! Decides which statuses get new evidence and findings.
//!
//! The rules replay whole traces, which takes ten times as long as the rest of a status. A job that
//! goes on as before therefore keeps its findings for some seconds.

use crate::accounting::summary::Summary;
use highwater_status::DeviceStatus;
use std::time::Duration;

/// The wait between two analyses is the run's length, up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// Unless something fails, the wait is also this many times as long as an analysis takes.
const LEAST_WAIT_FACTOR: u32 = 20;
/// A peak that has risen by this part is news.
const PEAK_PART: u64 = 64;

/// What the schedule looks at, of all devices together.
#[derive(Clone, Copy, Default)]
pub(super) struct Outline {
    devices: usize,
    peak: u64,
    activity: u64,
    pub has_refusal: bool,
    pub has_untold_fault: bool,
    failed_at: Option<f64>,
}

impl Outline {
    pub fn of<'a>(summaries: impl Iterator<Item = &'a Summary>) -> Self {
        summaries.fold(Self::default(), |all, one| Self {
            devices: all.devices + 1,
            peak: all.peak + one.lifetime_peak,
            activity: all.activity + one.activity,
            has_refusal: all.has_refusal || one.refusal.is_some(),
            failed_at: (one.failure().map(|it| it.at).into_iter())
                .chain(all.failed_at)
                .reduce(f64::max),
            ..all
        })
    }
}

#[derive(Default)]
pub(super) struct AnalysisSchedule {
    /// The outline of the last analysis, the run's age then, and how long it took.
    last: Option<(Outline, Duration, Duration)>,
    /// The activity at the last status.
    activity: u64,
    /// The devices of the last status that had an analysis.
    pub devices: Vec<DeviceStatus>,
}

impl AnalysisSchedule {
    /// Whether the status of a run that is so old needs an analysis.
    pub fn is_due(&mut self, now: Outline, age: Duration) -> bool {
        let is_idle = std::mem::replace(&mut self.activity, now.activity) == now.activity;
        let Some((last, age_then, cost)) = self.last else {
            return true;
        };
        let is_urgent =
            now.has_refusal || (now.failed_at, now.devices) != (last.failed_at, last.devices);
        let is_news = now.has_untold_fault
            || now.peak > last.peak + last.peak / PEAK_PART
            || is_idle && now.activity != last.activity;
        let waited = age.saturating_sub(age_then);
        let is_wanted = is_news || waited >= LONGEST_WAIT.min(age_then);
        is_urgent || is_wanted && waited >= cost * LEAST_WAIT_FACTOR
    }

    /// Whether the last analysis has told of an open refusal.
    pub fn has_told_refusal(&self) -> bool {
        self.last.is_some_and(|(outline, ..)| outline.has_refusal)
    }

    /// Takes in an analysis that has taken so much processor time.
    pub fn note(&mut self, outline: Outline, age: Duration, cost: Duration) {
        self.last = Some((outline, age, cost));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a run of a minute is analysed.
    fn analysed(cost_in_milliseconds: u64, outline: impl Fn(u64) -> Outline) -> Vec<u64> {
        let mut schedule = AnalysisSchedule::default();
        let is_due = |&second: &u64| {
            let (now, age) = (outline(second), Duration::from_secs(second));
            let is_due = schedule.is_due(now, age);
            if is_due {
                schedule.note(now, age, Duration::from_millis(cost_in_milliseconds));
            }
            is_due
        };
        (0..60).filter(is_due).collect()
    }

    fn steady(second: u64) -> Outline {
        Outline {
            peak: 6400,
            activity: second,
            ..Outline::default()
        }
    }

    #[test]
    fn a_steady_run_is_analysed_ever_more_rarely() {
        assert_eq!(analysed(10, steady), [0, 1, 2, 4, 8, 16, 32, 52]);
        assert_eq!(analysed(1000, steady), [0, 20, 40]);
    }

    #[test]
    fn a_spike_a_pause_and_a_failure_are_analysed_at_once() {
        let eventful = |second: u64| Outline {
            peak: if second < 30 { 6400 } else { 6501 },
            activity: second.min(33),
            failed_at: (second >= 38).then_some(38.),
            ..Outline::default()
        };
        assert_eq!(analysed(10, eventful)[5..], [16, 30, 34, 38, 58]);
        assert_eq!(analysed(1000, eventful), [0, 20, 38, 58]);
    }
}
