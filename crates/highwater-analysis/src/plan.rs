//! What would fit: the largest batch, the changes that are open to a run, and the fewest that do.

mod answer;
mod room;

pub use answer::{Answer, Outcome};
pub use room::Room;

use crate::replay::{Change, Changed, OptimizerChange, Precision, Replay, Unknown, batch_of};
use highwater_status::evidence::{DeviceEvidence, Evidence};
use std::cell::OnceCell;
use std::mem::discriminant;

/// A change that saves less than this part of the peak isn't offered.
pub const LEAST_SAVING_DIVISOR: u64 = 50;
/// No search goes beyond this size.
const MOST: u64 = 1 << 30;
/// Sharding is tried with up to so many ranks.
const MOST_RANKS: u64 = 1024;

/// One device's replay, and the room that the changed program must fit into.
pub struct Plan<'a> {
    /// The replay.
    pub replay: Replay<'a>,
    /// The room, unless the device's capacity is unknown.
    pub room: Option<Room>,
    device: &'a DeviceEvidence,
    own_peak: OnceCell<u64>,
}

/// The largest size from 1 on that `fits`, or 0. All sizes below one that fits are taken to fit.
pub fn largest(mut fits: impl FnMut(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, 1);
    while high <= MOST && fits(high) {
        (low, high) = (high, high * 2);
    }
    while high - low > 1 && low < MOST {
        let middle = low.midpoint(high);
        *(if fits(middle) { &mut low } else { &mut high }) = middle;
    }
    low
}

impl<'a> Plan<'a> {
    /// A plan for the run's own device, or for an empty one of this `capacity`.
    pub fn of(
        evidence: &'a Evidence,
        device: &'a DeviceEvidence,
        capacity: Option<u64>,
    ) -> Result<Self, Unknown> {
        Ok(Self {
            replay: Replay::of(evidence, device)?,
            room: Room::of(device, capacity),
            device,
            own_peak: OnceCell::new(),
        })
    }

    fn room(&self) -> Result<Room, Unknown> {
        (self.room).ok_or(Unknown::Unsupported("the device's capacity is unknown"))
    }

    /// What the unchanged program needs. For one that ran out, that is more than it ever held.
    pub fn own_peak(&self) -> u64 {
        *self
            .own_peak
            .get_or_init(|| self.replay.peak(&[]).unwrap_or(0))
    }

    /// Whether the program would run with these changes.
    pub fn fits(&self, changes: &[Change<'_>]) -> Result<bool, Unknown> {
        self.fits_at(&self.replay.changed(changes)?, batch_of(changes), changes)
    }

    fn fits_at(
        &self,
        changed: &Changed,
        batch: Option<u64>,
        changes: &[Change<'_>],
    ) -> Result<bool, Unknown> {
        let room = self.room()?;
        let peak = changed.peak_at(batch)?;
        let measured = &self.device.measurements;
        // What the run has shown on its own device needs no model.
        if room.is_own && measured.ran_out() {
            let own = self.own_peak();
            if peak >= own - own / LEAST_SAVING_DIVISOR {
                return Ok(false);
            }
        } else if room.is_own
            && measured.last_finished_step > Some(0)
            && changes.iter().all(|it| matches!(it, Change::Batch(_)))
            && batch <= self.replay.batch().ok()
        {
            return Ok(true);
        }
        match room.cache_bytes().filter(|_| !self.replay.is_estimate()) {
            Some(bytes) => Ok(peak <= bytes && changed.fits_in_cache(batch, bytes)?),
            None if self.replay.is_estimate() => Ok(peak <= room.usable_by_estimate()),
            None => Ok(peak <= room.usable()),
        }
    }

    /// The largest batch that would run with these changes. It is 0 if none would.
    pub fn largest_batch(&self, changes: &[Change<'_>]) -> Result<u64, Unknown> {
        self.largest_batch_of(&self.replay.changed(changes)?, changes)
    }

    fn largest_batch_of(&self, changed: &Changed, changes: &[Change<'_>]) -> Result<u64, Unknown> {
        let room = self.room()?;
        self.replay.batch()?;
        let mut batch = largest(|it| {
            changed
                .peak_at(Some(it))
                .is_ok_and(|peak| peak <= room.bytes)
        });
        // The gaps vary from one size to the next, so no bisection would do.
        while batch > 0 && !self.fits_at(changed, Some(batch), changes)? {
            batch -= batch.div_ceil(64);
        }
        Ok(batch)
    }

    /// The changes that can join `given`, from the one that disturbs training least.
    fn candidates(&self, given: &[Change<'_>]) -> Vec<Change<'static>> {
        let checkpoint = self
            .replay
            .repeated_block()
            .map(|block| Change::Checkpoint {
                pattern: block.pattern,
                count: None,
            });
        let all = [
            Some(Change::Optimizer(OptimizerChange::Fused)),
            self.replay.smaller_batch(1),
            checkpoint,
            Some(Change::Precision(Precision::Autocast)),
            Some(Change::Optimizer(OptimizerChange::EightBit)),
            Some(Change::Precision(Precision::Bf16)),
            Some(Change::Optimizer(OptimizerChange::Sgd)),
            Some(Change::Shards(MOST_RANKS)),
        ];
        let is_open = |change: &Change<'_>| {
            given.iter().all(|it| !it.is_same_kind(change)) && self.replay.allows(change).is_ok()
        };
        all.into_iter().flatten().filter(is_open).collect()
    }

    /// The candidates, each at the size at which it is offered.
    fn options(&self, given: &[Change<'_>]) -> impl Iterator<Item = Change<'static>> {
        let half = self.replay.batch().map_or(0, |batch| batch.div_ceil(2));
        let sized = move |change| match change {
            Change::Batch(_) | Change::Split(_) => self.replay.smaller_batch(half),
            Change::Shards(_) => Some(Change::Shards(4)),
            change => Some(change),
        };
        self.candidates(given).into_iter().filter_map(sized)
    }

    /// The fewest changes that make the program fit after `given`, each as small as it can be. Among
    /// equally many it takes those that disturb training least. More GPUs are the last resort.
    pub fn smallest_fix(&self, given: &[Change<'_>]) -> Option<Vec<Change<'static>>> {
        let candidates = self.candidates(given);
        let pick = |bits: u32| -> Vec<_> {
            let chosen = (0..).zip(&candidates).filter(|(at, _)| bits >> at & 1 == 1);
            chosen.map(|(_, change)| change.clone()).collect()
        };
        let has_twins = |set: &[Change<'_>]| {
            (1..set.len()).any(|at| set[..at].iter().any(|it| it.is_same_kind(&set[at])))
        };
        let mut sets: Vec<_> = (1..1 << candidates.len()).map(pick).collect();
        sets.retain(|set| !has_twins(set));
        sets.sort_by_key(|set| (matches!(set.last(), Some(Change::Shards(_))), set.len()));
        let fits = |set: &[Change<'static>]| self.fits(&[given, set].concat()) == Ok(true);
        let mut fix = sets.into_iter().find(|set| fits(set))?;
        for at in (0..fix.len()).rev() {
            let others = [given, &fix[..at], &fix[at + 1..]].concat();
            fix[at] = self.least(fix[at].clone(), &others);
        }
        Some(fix)
    }

    /// The mildest form of a change with which the program still fits.
    pub fn least<'c>(&self, change: Change<'c>, others: &[Change<'_>]) -> Change<'c> {
        let fails = |it: Change<'_>| self.fits(&[others, &[it]].concat()) != Ok(true);
        match change {
            Change::Batch(_) | Change::Split(_) => {
                let largest = self.largest_batch(&[others, std::slice::from_ref(&change)].concat());
                let most = largest
                    .unwrap_or(1)
                    .min(self.replay.batch().unwrap_or(1) - 1);
                // A smaller batch can leave worse gaps.
                let mut sizes = (1..=most)
                    .rev()
                    .filter_map(|it| self.replay.smaller_batch(it));
                sizes.find(|it| !fails(it.clone())).unwrap_or(change)
            }
            Change::Checkpoint { pattern, .. } if !self.replay.is_estimate() => {
                let all = self.replay.count_layers(&pattern) as u64;
                let first = |count: u64| Change::Checkpoint {
                    pattern: pattern.clone(),
                    count: (count < all).then_some(count as usize),
                };
                first(largest(|count| count < all && fails(first(count))) + 1)
            }
            Change::Shards(most) => {
                let doublings =
                    largest(|it| 1 << it.min(32) < most && fails(Change::Shards(1 << it)));
                Change::Shards(2 << doublings)
            }
            change => change,
        }
    }
}

impl Change<'_> {
    fn is_same_kind(&self, other: &Self) -> bool {
        let is_batch = |it| batch_of(std::slice::from_ref(it)).is_some();
        discriminant(self) == discriminant(other) || is_batch(self) && is_batch(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_the_last_size_that_fits() {
        for limit in [0, 1, 2, 3, 63, 64, 65, 1000] {
            assert_eq!(largest(|size| size <= limit), limit);
        }
        assert_eq!(largest(|_| true), MOST);
    }
}
