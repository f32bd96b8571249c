//! Runs the last trial's step at a larger size through the model of PyTorch's caching allocator.
//!
//! The gaps take anything up to 9%, so a margin that is always safe would often waste that much.

use super::prediction::Prediction;
use super::trial::Trial;
use crate::replay::{Lives, allocator};
use highwater_status::{Kind, Phase};
use std::cmp::Reverse;
use std::collections::HashMap;

/// The step stands for the prediction if their peaks differ by at most one part in so many.
const TOLERANCE: u64 = 32;

/// A step whose blocks know whether they grow.
pub(super) struct Gaps {
    step: Lives,
    size: u64,
}

impl Gaps {
    /// A block is fixed if the smaller run has one as large that can't have grown into another.
    pub(super) fn of(smaller: &Trial, larger: &Trial) -> Option<Self> {
        let mut unmatched = HashMap::<(Phase, u64), i64>::new();
        for life in &smaller.step.as_ref()?.lives {
            *unmatched
                .entry((life.phase, life.bytes as u64))
                .or_default() += 1;
        }
        let mut step = larger.step.clone()?;
        let mut lives: Vec<_> = step.lives.iter_mut().collect();
        // Among blocks of one size, model data is the likeliest to be fixed.
        lives.sort_by_key(|life| (Reverse(life.bytes as u64), life.kind.is_none()));
        for life in lives {
            let bytes = life.bytes as u64;
            let is_fixed = life.block.is_none()
                || life.kind.is_some_and(|kind| kind != Kind::Other)
                || unmatched.get(&(life.phase, bytes)) > Some(&0);
            life.power = Some(u8::from(!is_fixed));
            let before = match is_fixed {
                true => bytes,
                false => (bytes / larger.size).saturating_mul(smaller.size),
            };
            *unmatched.entry((life.phase, before)).or_default() -= 1;
        }
        let size = larger.size;
        Some(Self { step, size })
    }

    /// Whether `room` bytes serve this size. It is `None` if the step's blocks don't explain the
    /// predicted peak, as when they grow with a square.
    pub(super) fn serves(&self, prediction: &Prediction, size: u64, room: u64) -> Option<bool> {
        let factor = size as f64 / self.size as f64;
        let (own, predicted) = (self.step.peak_times(factor), prediction.peak(size));
        let room = room.saturating_sub(predicted.saturating_sub(own));
        (own.abs_diff(predicted) <= predicted / TOLERANCE)
            .then(|| allocator::serves(&self.step, &self.step.events(|_| true), factor, room))
    }
}
