//! Limits the processor time that a background thread spends on one kind of work.

use super::host::thread_time;
use std::time::{Duration, Instant};

pub(crate) struct TimeBudget {
    /// The work may take this much time at once, and one part in `parts` of the time after that.
    allowance: Duration,
    parts: u32,
    /// When the work so far will have been paid for.
    paid_at: Instant,
}

impl TimeBudget {
    pub fn new(allowance: Duration, parts: u32) -> Self {
        Self {
            allowance,
            parts,
            paid_at: Instant::now(),
        }
    }

    /// The share of the allowance that isn't spent, from 0 to 1.
    pub fn share_left(&self) -> f64 {
        let debt = self.paid_at.saturating_duration_since(Instant::now());
        (1.0 - debt.div_duration_f64(self.allowance * self.parts)).max(0.0)
    }

    /// Runs `work`, unless the budget is spent.
    pub fn spend<T>(&mut self, work: impl FnOnce() -> T) -> Option<T> {
        let (now, before) = (Instant::now(), thread_time());
        let result = (self.paid_at <= now + self.allowance * self.parts).then(work)?;
        self.paid_at = self.paid_at.max(now) + thread_time().saturating_sub(before) * self.parts;
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_stops_when_the_allowance_is_spent() {
        let allowance = Duration::from_millis(5);
        let mut budget = TimeBudget::new(allowance, 100_000);
        let spin = || {
            let until = thread_time() + allowance * 2;
            while thread_time() < until {}
        };
        assert_eq!(budget.spend(|| ()), Some(()));
        assert!(budget.share_left() > 0.0);
        assert_eq!(budget.spend(spin), Some(()));
        assert_eq!(budget.share_left(), 0.0);
        assert_eq!(budget.spend(|| ()), None);
    }
}
