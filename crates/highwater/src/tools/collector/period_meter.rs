//! One device's memory in the running period.

use crate::tools::watch::Watch;
use highwater_status::{PeriodMemory, build};

#[derive(Debug)]
pub(super) struct PeriodMeter {
    pub watch: Watch,
    peak: u64,
    non_model: u64,
    model_at_peak: u64,
    sampled_model: Option<u64>,
    /// A manager's last total, if model data comes from one.
    total: Option<u64>,
}

impl PeriodMeter {
    pub fn new(watch: Watch) -> Self {
        Self {
            watch,
            peak: 0,
            non_model: 0,
            model_at_peak: 0,
            sampled_model: None,
            total: None,
        }
    }

    /// Folds in the time since the last lap, and gives the model data now.
    fn lap(&mut self, total: Option<u64>) -> u64 {
        let usage = self.watch.lap();
        let (at_peak, non_model, now) = match total {
            None => (
                usage.peak_model.total(),
                usage.non_model_peak,
                usage.model.total(),
            ),
            Some(now) => {
                // Chunks may have moved during the lap, and evicted bytes aren't non-model data.
                // Before the first total, what the lap began with is all that is known of them.
                let most = now.max(self.total.unwrap_or(usage.start));
                let moving = usage.peak.saturating_sub(most);
                (most, moving.max(usage.end.saturating_sub(now)), now)
            }
        };
        if usage.peak >= self.peak {
            (self.peak, self.model_at_peak) = (usage.peak, at_peak);
        }
        self.non_model = self.non_model.max(non_model);
        self.total = total;
        now
    }

    /// The non-model data now, by the ledger. It ends the watch's lap.
    pub fn non_model_now(&mut self) -> u64 {
        let usage = self.watch.lap();
        usage.end.saturating_sub(usage.model.total())
    }

    /// Samples model data: a manager's `total`, or the ledger's.
    pub fn sample(&mut self, total: Option<u64>) {
        self.sampled_model = Some(self.lap(total.or(self.total)));
    }

    /// The figures of the period that ends now.
    pub fn end_period(&mut self) -> PeriodMemory {
        self.lap(self.total);
        build!(PeriodMemory {
            model: self.sampled_model.take().unwrap_or(self.model_at_peak),
            peak: std::mem::take(&mut self.peak),
            non_model: std::mem::take(&mut self.non_model),
        })
    }
}
