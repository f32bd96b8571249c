//! What a search has found, with each assumption that it rests on.

use super::gaps::Gaps;
use super::prediction::Prediction;
use super::search::Search;
use crate::words::text::bytes;
use highwater_status::{DeviceId, Phase};
use serde::Serialize;

/// The largest size that fits.
#[derive(Debug, Serialize)]
pub struct Answer {
    /// The size, or 0 if none fits.
    pub largest: u64,
    /// The peak at that size, or at the smallest one if none fits.
    pub peak_bytes: u64,
    /// The phase of that peak.
    pub phase: Phase,
    /// The most that the peak and the modelled gaps may take together.
    pub limit_bytes: u64,
    /// The device of the runs.
    pub device: DeviceId,
    /// The runs that had enough memory.
    pub runs: Vec<Measured>,
    /// Whole sentences.
    pub assumptions: Vec<String>,
}

/// One run.
#[derive(Debug, Serialize)]
pub struct Measured {
    /// Its size.
    pub size: u64,
    /// Its peak.
    pub peak_bytes: u64,
}

/// Why the runs tell no largest size.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoAnswer {
    /// No size ran.
    #[error(
        "the command runs out of memory even at a size of {0}. Run it at that size by itself, and \
         `highwater-report plan` tells which changes would let it fit"
    )]
    NothingRuns(u64),
    /// The user asks about a larger device, and too little runs on this one.
    #[error(
        "the command runs out of memory here at a size of {0}, which leaves no curve to extend to \
         a larger device"
    )]
    NoCurve(u64),
    /// The trainer doesn't know its device's memory.
    #[error("the device's capacity is unknown: give it with --capacity")]
    UnknownCapacity,
    /// The size has no effect.
    #[error(
        "the memory is the same at every size up to {0}. Put {{}} where the command takes its \
         batch size or length, or give --at-most if the command caps it"
    )]
    NoGrowth(u64),
}

impl Search {
    /// The answer, once there is no [next size](Self::next_size).
    pub fn answer(&self) -> Result<Answer, NoAnswer> {
        let (unit, most) = (self.bounds.unit, self.most());
        let last = self.trials.last().ok_or(NoAnswer::NothingRuns(unit))?;
        let room = last.room.ok_or(NoAnswer::UnknownCapacity)?;
        let limit = room.usable();
        if self.is_flat() && last.size + unit <= most {
            return Err(NoAnswer::NoGrowth(last.size));
        }
        let prediction = Prediction::new(&self.trials);
        let modelled = room
            .cache_bytes()
            .and_then(|it| self.largest_with_gaps(&prediction, it));
        let by_curve = modelled.unwrap_or_else(|| self.largest_within(&prediction, limit));
        let largest = match (room.is_own, self.too_large) {
            (true, None) if last.may_jump && last.device != DeviceId::Cpu => last.size,
            (true, None) => by_curve.max(last.size),
            (true, Some(_)) => last.size,
            (false, Some(_)) if Some(limit) <= self.room() => by_curve.min(last.size),
            (false, Some(size)) if self.trials.len() < 2 => return Err(NoAnswer::NoCurve(size)),
            (false, _) => by_curve,
        };
        let (peak_bytes, phase) = prediction.highest(largest.max(unit));

        let limit = modelled.and(room.cache_bytes()).unwrap_or(limit);
        let gaps = match modelled {
            Some(_) => "The allocator's gaps are those of a model of PyTorch's cache.".into(),
            None => format!(
                "At most {} is used, which leaves a margin for gaps and errors.",
                bytes(limit)
            ),
        };
        let mut assumptions = vec![room.sentence(), gaps];
        if largest > last.size {
            assumptions.push(self.growth(&prediction, largest, last.size));
        }
        if largest + unit > most {
            assumptions.push(format!("The command takes no size above {most}."));
        }
        assumptions.push(match self.trials.iter().any(|it| it.steps_differ) {
            true => "The steps' peaks differed, and the highest that was seen counts. A longer \
                     batch later on needs more: run with the longest batches first."
                .into(),
            false => "Later steps and evaluation need no more than what the runs did.".into(),
        });
        let runs = self.trials.iter().map(|trial| Measured {
            size: trial.size,
            peak_bytes: trial.peak(),
        });
        Ok(Answer {
            largest,
            peak_bytes,
            phase,
            limit_bytes: limit,
            device: last.device,
            runs: runs.collect(),
            assumptions,
        })
    }

    /// The largest size that PyTorch's allocator would serve from `room` bytes, if its model can tell.
    fn largest_with_gaps(&self, prediction: &Prediction, room: u64) -> Option<u64> {
        let [.., smaller, larger] = &self.trials[..] else {
            return None;
        };
        let (gaps, unit) = (Gaps::of(smaller, larger)?, self.bounds.unit);
        let mut units = self.largest_within(prediction, room) / unit;
        // The gaps vary from one size to the next, so no bisection would do.
        while units > 0 && !gaps.serves(prediction, units * unit, room)? {
            units -= units.div_ceil(64);
        }
        Some(units * unit)
    }

    fn growth(&self, prediction: &Prediction, largest: u64, last: u64) -> String {
        let shape = match prediction.is_quadratic(largest) {
            true => "with the square of the size",
            false => "in a straight line with the size",
        };
        match self.is_settled(prediction, largest) {
            true => format!("Memory grows {shape}, as it did up to {last}."),
            false => {
                format!("Memory grows {shape} beyond {last}. No further run has checked that.")
            }
        }
    }
}
