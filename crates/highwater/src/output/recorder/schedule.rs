//! When the recording gets what it would otherwise get only at the job's end.
//!
//! A kill loses all that is still in memory, so it is written now and then. The waits grow with the
//! run, which keeps the file's size logarithmic in the run's length, even under a steady leak.

use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

/// All times are measured from the recording's start.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    looked_at: Duration,
    totals_at: Duration,
    peak_at: Duration,
    peak_bytes: u64,
    boundaries: u64,
    still_since: Duration,
    /// The longest standstill that was reported, and from which the trainer came back.
    longest_standstill: Duration,
    has_reported_standstill: bool,
}

impl Schedule {
    /// Whether to take a status, and to ask the two questions below.
    pub fn is_time_to_look(&mut self, now: Duration) -> bool {
        renew(&mut self.looked_at, now, SECOND)
    }

    pub fn are_totals_due(&mut self, now: Duration) -> bool {
        let wait = self.totals_at / 16;
        renew(&mut self.totals_at, now, wait)
    }

    /// Whether to write the worst moment and its events: when the peak has risen by an eighth, or
    /// the run has become twice as long.
    pub fn is_peak_due(&mut self, now: Duration, bytes: u64) -> bool {
        let wait = match bytes.saturating_sub(self.peak_bytes) > self.peak_bytes / 8 {
            true => Duration::ZERO,
            false => self.peak_at,
        };
        let is_due = renew(&mut self.peak_at, now, wait);
        if is_due {
            self.peak_bytes = bytes;
        }
        is_due
    }

    /// Whether the training loop has now stood still for unusually long, as it does before most
    /// kills. `boundaries` counts its boundaries. Each standstill is reported once.
    pub fn has_just_stalled(&mut self, now: Duration, boundaries: u64) -> bool {
        let standstill = now - self.still_since;
        if std::mem::replace(&mut self.boundaries, boundaries) != boundaries {
            if std::mem::take(&mut self.has_reported_standstill) {
                self.longest_standstill = standstill;
            }
            self.still_since = now;
            return false;
        }
        standstill >= SECOND.max(2 * self.longest_standstill)
            && !std::mem::replace(&mut self.has_reported_standstill, true)
    }
}

/// Moves `last` to `now` if `wait` has passed since, and says whether it has.
fn renew(last: &mut Duration, now: Duration, wait: Duration) -> bool {
    let has_passed = now >= *last + wait;
    if has_passed {
        *last = now;
    }
    has_passed
}

#[cfg(test)]
mod tests {
    use super::*;

    const MONTH: u64 = 30 * 24 * 3600;

    fn count(mut is_due: impl FnMut(Duration, u64) -> bool) -> usize {
        (1..MONTH)
            .filter(|&second| is_due(Duration::from_secs(second), second))
            .count()
    }

    #[test]
    fn a_month_of_slow_leaking_steps_adds_few_lines() {
        let mut schedule = Schedule::default();
        let leaked = |second| (10 << 30) + second * 20_000;
        let peaks = count(|now, second| schedule.is_peak_due(now, leaked(second)));
        let totals = count(|now, _| schedule.are_totals_due(now));
        let stalls = count(|now, second| schedule.has_just_stalled(now, second / 5));
        assert!((20..40).contains(&peaks), "{peaks}");
        assert!((150..250).contains(&totals), "{totals}");
        assert_eq!(stalls, 1);
    }

    #[test]
    fn a_late_spike_and_a_late_hang_are_written_at_once() {
        let (mut schedule, at) = (Schedule::default(), Duration::from_secs);
        assert!(schedule.is_peak_due(at(5000), 800));
        assert!(!schedule.is_peak_due(at(5001), 900));
        assert!(schedule.is_peak_due(at(5002), 901));
        let stalls = [5002, 5003, 5004].map(|second| schedule.has_just_stalled(at(second), 7));
        assert_eq!(stalls, [false, true, false]);
    }
}
