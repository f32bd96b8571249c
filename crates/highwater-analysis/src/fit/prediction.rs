//! The peak at any size, as the highest of a step's points.
//!
//! The peak itself can't be extended. At a small size it lies in the optimizer or at the end of the
//! backward pass, and at a large one where the activations are most. So each point has its own curve.

use super::curve::Curve;
use super::trial::{Interval, Trial};
use highwater_status::Phase;

pub(super) struct Prediction {
    points: Vec<(Phase, Curve)>,
}

/// Each size at which `find` finds something, with that.
fn across<'a, T>(trials: &'a [Trial], find: impl Fn(&'a Trial) -> Option<T>) -> Vec<(u64, T)> {
    let found = |trial: &'a Trial| Some((trial.size, find(trial)?));
    trials.iter().filter_map(found).collect()
}

fn pick<T: Copy>(found: &[(u64, T)], bytes: impl Fn(T) -> u64) -> Vec<(u64, u64)> {
    found.iter().map(|&(size, it)| (size, bytes(it))).collect()
}

/// The last of these intervals, as far back as they allocate alike.
fn matching<'a, 'b>(found: &'a [(u64, &'b Interval)]) -> &'a [(u64, &'b Interval)] {
    let differs = |pair: &[(u64, &Interval)]| !pair[0].1.matches(pair[1].1);
    &found[found.windows(2).rposition(differs).map_or(0, |at| at + 1)..]
}

impl Prediction {
    /// The trials' sizes rise.
    pub(super) fn new(trials: &[Trial]) -> Self {
        let mut points = Vec::new();
        let Some(last) = trials.last() else {
            return Self { points };
        };
        // A point that only one of several runs has tells nothing about growth.
        let is_enough = |runs: usize| runs >= trials.len().min(2);
        let intervals: Vec<_> = (last.intervals.keys())
            .map(|key| (key.1.phase, across(trials, |it| it.intervals.get(key))))
            .filter(|(_, found)| is_enough(found.len()))
            .collect();
        for (phase, found) in &intervals {
            points.push((*phase, Curve::of_sum(pick(found, |it| it.end))));
            let alike = matching(found);
            let count = alike[0].1.allocations.len();
            for index in (0..count).filter(|_| is_enough(alike.len())) {
                let levels = pick(alike, |it| it.allocations[index].level);
                points.push((*phase, Curve::of_sum(levels)));
            }
        }

        let has_square = points.iter().any(|(_, curve)| curve.has_square());
        for (phase, found) in &intervals {
            // Where the allocations have shown a square, the peak can only add a false bend.
            let alike = matching(found);
            let is_shown = alike.len() >= 3 && !alike[0].1.allocations.is_empty();
            let peaks = pick(found, |it| it.peak);
            points.push((*phase, Curve::of_peak(peaks, has_square && !is_shown)));
        }
        let mut phases: Vec<_> = trials.iter().flat_map(|it| it.phases.keys()).collect();
        phases.sort_unstable();
        phases.dedup();
        for key in phases {
            let peaks = across(trials, |it| it.phases.get(key).copied());
            if is_enough(peaks.len()) {
                let has_square = has_square && key.1 == Phase::Eval;
                points.push((key.1, Curve::of_peak(peaks, has_square)));
            }
        }
        Self { points }
    }

    /// The peak at a size, and the phase that it lies in.
    pub(super) fn highest(&self, size: u64) -> (u64, Phase) {
        let levels = self.points.iter().map(|it| (it.1.at(size), it.0));
        // A phase's boundary has a level of that phase too, so `other` loses a tie.
        let highest = levels.max_by_key(|&(bytes, phase)| (bytes, phase != Phase::Other));
        highest.unwrap_or_default()
    }

    pub(super) fn peak(&self, size: u64) -> u64 {
        self.highest(size).0
    }

    /// Whether a square makes more than a twentieth of the peak at this size.
    pub(super) fn is_quadratic(&self, size: u64) -> bool {
        let curves = self.points.iter().map(|(_, curve)| curve);
        let Some(curve) = curves.max_by_key(|curve| curve.at(size)) else {
            return false;
        };
        let [half, whole, double] = [size / 2, size, 2 * size].map(|it| curve.at(it) as f64);
        (double - 3.0 * whole + 2.0 * half) / 1.5 > whole / 20.0
    }
}
