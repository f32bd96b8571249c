//! Memory at one instant, and its peaks over a stretch of time.

use super::position::Position;
use highwater_status::ModelBytes;

/// Allocated bytes, and the model data among them, at one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Level {
    pub allocated: u64,
    /// What the ledger claims. A faulty ledger can claim more than `allocated`.
    pub model: ModelBytes,
}

impl Level {
    #[inline]
    pub fn non_model(&self) -> u64 {
        self.allocated.saturating_sub(self.model.total())
    }

    /// The model data, cut to what is allocated.
    pub fn capped_model(&self) -> ModelBytes {
        self.model.capped(self.allocated)
    }
}

/// The peaks over a stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Peaks {
    /// What was allocated when the stretch began.
    pub start: u64,
    /// The first instant with the most allocated.
    pub peak: Level,
    pub peak_at: Position,
    /// The most non-model data, which may have come at another instant.
    pub non_model_peak: u64,
}

impl Peaks {
    /// Peaks of a stretch that begins at `level`.
    #[inline]
    pub fn starting_at(level: Level, at: Position) -> Self {
        Self {
            start: level.allocated,
            peak: level,
            peak_at: at,
            non_model_peak: level.non_model(),
        }
    }

    /// Takes in the highest instant of a reading. `non_model` is that of `level`.
    #[inline]
    pub fn fold(&mut self, level: &Level, non_model: u64, at: Position) {
        if level.allocated > self.peak.allocated {
            (self.peak, self.peak_at) = (*level, at);
        }
        self.non_model_peak = self.non_model_peak.max(non_model);
    }

    /// Replaces an instant whose model data was a guess.
    pub fn correct(&mut self, guess: &Level, known: &Level) {
        if self.peak == *guess {
            self.peak = *known;
        }
        if self.peak.allocated >= known.allocated {
            self.non_model_peak = self.non_model_peak.max(known.non_model());
        }
    }
}
