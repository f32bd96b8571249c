//! Chooses the sizes to run. It goes up until a further run no longer changes the answer.

use super::prediction::Prediction;
use super::trial::Trial;
use crate::plan::largest;
use highwater_status::DeviceId;

/// A batch of 1 takes other paths in many libraries, and batch normalization refuses it.
const FIRST_SIZE: u64 = 2;
/// Each run costs the command's whole start, so the size rises fast.
const GROWTH: u64 = 4;
/// The last run may have moved the answer's peak by one part in so many.
const TOLERANCE: u64 = 64;
/// Once the peak is so many times that of the first run, the tensors that grow hide behind no others.
const OUTGROWN: u64 = 3;
/// Runs of one size may differ by so many bytes.
const NOISE: u64 = 1 << 20;

/// What the user has told of the sizes.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// Every size is a multiple of this, which is from 1 to `u32::MAX`.
    pub unit: u64,
    /// The largest size that the command takes.
    pub most: Option<u64>,
}

/// The runs so far.
#[derive(Debug)]
pub struct Search {
    pub(super) bounds: Bounds,
    /// Their sizes rise.
    pub(super) trials: Vec<Trial>,
    /// The smallest size that has run out of memory.
    pub(super) too_large: Option<u64>,
}

impl Search {
    /// A search that has seen no run.
    pub fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            trials: Vec::new(),
            too_large: None,
        }
    }

    /// Takes the run at the size that [`next_size`](Self::next_size) gave.
    pub fn add(&mut self, trial: Trial) {
        let index = self.trials.partition_point(|it| it.size < trial.size);
        self.trials.insert(index, trial);
    }

    /// Notes that the run at that size ran out of memory.
    pub fn add_too_large(&mut self, size: u64) {
        self.too_large = Some(size);
    }

    /// The size to run next, or `None` if the [answer](Self::answer) is known.
    pub fn next_size(&self) -> Option<u64> {
        let unit = self.bounds.unit;
        let last = self.trials.last().map_or(0, |trial| trial.size);
        let wanted = match (self.too_large, self.trials.len()) {
            // The curve was wrong, or there was none, so only runs can tell.
            (Some(too_large), _) if too_large - last <= last / 16 => return None,
            (Some(too_large), _) => last.midpoint(too_large),
            (None, 0) => unit.saturating_mul(FIRST_SIZE),
            // One run says nothing about growth. If no larger size is allowed, a smaller one does.
            (None, 1) if last + unit > self.most() => return (last > unit).then_some(unit),
            (None, 1) => last.saturating_mul(2),
            (None, _) => self.next_by_curve(last)?,
        };
        Some(wanted.min(self.most()) / unit * unit).filter(|&size| size > last)
    }

    fn next_by_curve(&self, last: u64) -> Option<u64> {
        let prediction = Prediction::new(&self.trials);
        let answer = self.largest_within(&prediction, self.limit()?);
        let is_settled = self.is_settled(&prediction, answer);
        let peaks = (self.trials.first()?.peak(), self.trials.last()?.peak());
        if self.is_flat() || is_settled && peaks.1 / OUTGROWN >= peaks.0 {
            return None;
        }
        // A host that runs out kills some process, so the runs stay well inside it.
        let is_host = self.trials.last()?.device == DeviceId::Cpu;
        let room = self.room().map(|it| if is_host { it / 2 } else { it });
        let possible = self.largest_within(&prediction, room.unwrap_or(u64::MAX));
        let useful = if is_settled { answer / 2 } else { answer };
        let next = last.saturating_mul(GROWTH).min(useful).min(possible);
        // Two sizes that lie close together would make a slope of their noise.
        (next > last + last / 16).then_some(next)
    }

    /// Whether the runs before the last one predict the same peak at `size`.
    pub(super) fn is_settled(&self, prediction: &Prediction, size: u64) -> bool {
        let [before @ .., last] = &self.trials[..] else {
            return false;
        };
        let peak = prediction.peak(size);
        before.len() >= 2
            && !last.may_jump
            && Prediction::new(before).peak(size).abs_diff(peak) <= peak / TOLERANCE
    }

    /// Whether the last four runs have the same peak in each phase, so that the size has no effect.
    pub(super) fn is_flat(&self) -> bool {
        let [.., first, _, _, last] = &self.trials[..] else {
            return false;
        };
        let is_same = |(key, &peak): (_, &u64)| {
            (first.phases.get(key)).is_none_or(|&before| peak <= before + NOISE.min(before / 500))
        };
        last.phases.iter().all(is_same)
    }

    pub(super) fn most(&self) -> u64 {
        self.bounds.most.unwrap_or(u32::MAX.into())
    }

    pub(super) fn largest_within(&self, prediction: &Prediction, limit: u64) -> u64 {
        let unit = self.bounds.unit;
        let fits = |size| size <= self.most() && prediction.peak(size) <= limit;
        unit * largest(|units| fits(units * unit))
    }

    /// The highest peak that fits on the device of the runs.
    pub(super) fn room(&self) -> Option<u64> {
        Some(self.trials.last()?.own_room?.usable())
    }

    /// The highest peak that fits on the device that is asked about.
    pub(super) fn limit(&self) -> Option<u64> {
        Some(self.trials.last()?.room?.usable())
    }
}
