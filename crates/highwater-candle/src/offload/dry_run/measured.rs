//! The figures that a dry run collects.

use crate::offload::training::Sizes;
use candle_core::DType;
use highwater::{DeviceId, Profile};
use highwater_analysis::fit::Curve;

/// The sizes of a model's weights, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct ModelSize {
    pub(super) device: DeviceId,
    pub(super) dtype: DType,
    pub(super) trained: u64,
    pub(super) frozen: u64,
    /// The largest trained weight.
    pub(super) largest: u64,
    pub(super) chunks: Sizes,
}

/// The bytes that one forward and backward pass needs beside the weights, with its batch.
#[derive(Clone, Debug, Default)]
pub(super) struct Pass<T = u64> {
    /// The peak of each period.
    pub(super) periods: Vec<T>,
    /// What is allocated before the forward pass, which is the batch.
    pub(super) inputs: T,
    pub(super) after_forward: T,
    /// What is allocated after the backward pass, while the loss and its result are alive.
    pub(super) after_backward: T,
}

impl Pass {
    /// Adds what `share` needs beyond `base`, which is the same pass with no gradient kept.
    pub(super) fn add_share(&mut self, share: &Self, base: &Self) {
        let at_the_end = share.after_backward.saturating_sub(base.after_backward);
        self.after_backward += at_the_end;
        let is_aligned = share.periods.len() == base.periods.len();
        for (index, peak) in self.periods.iter_mut().enumerate() {
            *peak += match is_aligned {
                true => share.periods[index].saturating_sub(base.periods[index]),
                false => at_the_end,
            };
        }
    }
}

impl Pass<Curve> {
    /// Fits each figure of these passes, which have the same periods.
    pub(super) fn fit(passes: &[(usize, &Pass)]) -> Self {
        let points = |pick: &dyn Fn(&Pass) -> u64| {
            Vec::from_iter(passes.iter().map(|&(size, pass)| (size as u64, pick(pass))))
        };
        let has_square = Curve::of_sum(points(&|pass| pass.after_forward)).has_square();
        let curve = |pick: &dyn Fn(&Pass) -> u64| Curve::of_peak(points(pick), has_square);
        let periods = 0..passes.first().map_or(0, |(_, pass)| pass.periods.len());
        Self {
            periods: periods.map(|i| curve(&|pass| pass.periods[i])).collect(),
            inputs: curve(&|pass| pass.inputs),
            after_forward: curve(&|pass| pass.after_forward),
            after_backward: curve(&|pass| pass.after_backward),
        }
    }

    /// The highest period's bytes at a size.
    pub(super) fn peak(&self, size: usize) -> u64 {
        let peaks = self.periods.iter().map(|curve| curve.at(size as u64));
        peaks.max().unwrap_or(0)
    }

    pub(super) fn is_quadratic(&self) -> bool {
        self.periods.iter().any(Curve::is_quadratic)
    }
}

/// The results for one batch size.
pub(super) struct Measured {
    pub(super) profile: Profile,
    /// A pass that hands each gradient on as soon as it is complete, as offloaded training does.
    pub(super) offloaded: Pass,
    /// A pass that keeps its gradients, as plain training does. Its figures include them.
    pub(super) plain: Pass,
    /// The process's other non-model data, which the passes' figures leave out.
    pub(super) baseline: u64,
    /// What this process can have allocated on the device, if that is known.
    pub(super) room: Option<u64>,
}
