//! From a dry run's measurements to the peak at any batch size, and the largest batch that fits.

use super::measured::{Measured, ModelSize, Pass};
use super::settings::Training;
use highwater::{DeviceId, Profile};
use highwater_analysis::{fit::Curve, plan};
use highwater_chunk::Placement;

/// The percentage of the capacity that can be filled. The rest goes to gaps between blocks.
pub(super) const USABLE: u64 = 97;
/// The percentage when chunks come and go, which leaves more gaps.
pub(super) const USABLE_WITH_EVICTION: u64 = 95;
/// The percentage that `Placement::Auto` fills.
pub(super) const USABLE_UNDER_AUTO: u64 = 90;

/// What fits on a device. [`DryRun::fit`](crate::DryRun::fit) makes it, and has an example.
///
/// It prints as a short answer, with each assumption that the answer rests on.
#[derive(Clone, Debug)]
pub struct Fit {
    pub(super) model: ModelSize,
    pub(super) training: Training,
    pub(super) plain: Pass<Curve>,
    pub(super) offloaded: Pass<Curve>,
    pub(super) baseline: u64,
    pub(super) capacity: u64,
    largest_run: usize,
    profile: Profile,
}

impl Fit {
    /// `runs` has at least one entry, and its sizes rise.
    pub(super) fn new(
        model: ModelSize,
        training: Training,
        capacity: u64,
        runs: &[(usize, Measured)],
    ) -> Self {
        let fit = |pick: fn(&Measured) -> &Pass| {
            let passes = runs.iter().map(|(size, run)| (*size, pick(run)));
            Pass::fit(&passes.collect::<Vec<_>>())
        };
        let (largest_run, last) = &runs[runs.len() - 1];
        Self {
            model,
            training,
            plain: fit(|run| &run.plain),
            offloaded: fit(|run| &run.offloaded),
            baseline: last.baseline,
            capacity,
            largest_run: *largest_run,
            profile: last.profile.clone(),
        }
    }

    /// The predicted peak of a plain step, with all model data on the device. With
    /// [accumulation](crate::DryRun::accumulates), `batch` is the size of one pass's batch.
    pub fn peak_bytes(&self, batch: usize) -> u64 {
        let (model, training, plain) = (self.model, self.training, &self.plain);
        let at = |curve: &Curve, more: u64| curve.at(batch as u64).saturating_add(more);
        let temporaries = training.optimizer.temporaries() * model.largest;
        let update = match training.frees_graph || training.accumulates {
            true => at(&plain.inputs, model.trained + temporaries),
            false => at(&plain.after_backward, temporaries),
        };
        let passes = match training.accumulates {
            // The sum so far lies beside each pass. Adding to it makes one new gradient at a time.
            true => u64::max(
                plain.peak(batch).saturating_add(model.trained),
                at(&plain.after_forward, 2 * model.trained + model.largest),
            ),
            false => plain.peak(batch),
        };
        let state = training.optimizer.state_copies() * model.trained;
        (passes.max(update)).saturating_add(self.baseline + model.trained + model.frozen + state)
    }

    /// The least that an [offloaded](crate::Offload) step needs on the device under `placement`.
    /// Its optimizer is always AdamW.
    pub(super) fn offloaded_peak_bytes(&self, batch: usize, placement: Placement) -> u64 {
        let chunks = &self.model.chunks;
        let update =
            (self.offloaded.after_backward.at(batch as u64)).saturating_add(chunks.update());
        let all = self.model.frozen + 4 * self.model.trained;
        let stored = match (self.model.device, placement) {
            // Without a GPU, an evicted chunk stays in the same memory.
            (DeviceId::Cpu, _) | (_, Placement::Device) => all,
            (_, Placement::Budget(bytes)) => bytes.min(all).max(chunks.least()),
            _ => chunks.least(),
        };
        let peak = self.offloaded.peak(batch).max(update);
        peak.saturating_add(self.baseline + stored + chunks.working)
    }

    /// Whether a plain step with this batch size fits.
    pub fn fits(&self, batch: usize) -> bool {
        self.peak_bytes(batch) <= self.capacity / 100 * USABLE
    }

    /// The largest batch with which a plain step fits, or 0 if none does.
    pub fn largest_batch(&self) -> usize {
        largest(|batch| self.fits(batch))
    }

    /// The largest batch with which an offloaded step fits under `placement`, or 0 if none does.
    ///
    /// [`Placement::Host`] allows the largest of all. [`Placement::Auto`] keeps a tenth free.
    pub fn largest_offloaded_batch(&self, placement: Placement) -> usize {
        let share = match placement {
            Placement::Auto => USABLE_UNDER_AUTO,
            Placement::Device => USABLE,
            _ => USABLE_WITH_EVICTION,
        };
        largest(|batch| self.offloaded_peak_bytes(batch, placement) <= self.capacity / 100 * share)
    }

    /// The largest batch size that was run, and its profile.
    pub fn measured(&self) -> (usize, &Profile) {
        (self.largest_run, &self.profile)
    }
}

fn largest(fits: impl Fn(usize) -> bool) -> usize {
    plan::largest(|size| fits(size as usize)) as usize
}
