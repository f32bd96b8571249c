//! Decides which blocks get a stack trace. A trace costs about as much as twenty block events.

use crate::accounting::fold::sites::{SiteGrowth, Sites};
use crate::accounting::position::Site;
use highwater_status::Phase;
use std::ops::RangeInclusive;

/// The value of `HIGHWATER_STACKS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stacks {
    /// For the blocks of the first two steps and of described ones, those outside steps, unusually
    /// large ones, and those that may be leaking.
    #[default]
    Auto,
    /// For every block.
    Always,
    /// For none. Findings then name scopes, but no lines.
    Off,
}

const EARLY_STEPS: u64 = 2;
/// A block is unusually large from this part of the run's peak.
const LARGE_PART: u64 = 16;
/// So many block events pay for the trace of one large block. In a tiny model most blocks are large.
const EVENTS_PER_LARGE: u64 = 128;
/// Until a step has ended and the peak means something, it is from this size.
const FIRST_LARGE_BYTES: u64 = 1 << 20;
/// The suspects are chosen anew when the number of steps has grown by this part, or after so many
/// block events. The training thread waits for the fold then, so the choice is the same in each run.
const REVIEW_PART: u64 = 16;
const REVIEW_EVENTS: u64 = 1 << 16;

/// A number of traces that may be taken, which each step tops up.
#[derive(Debug)]
struct Allowance {
    left: u32,
    most: u32,
    per_step: u32,
}

impl Allowance {
    const fn new(most: u32, per_step: u32) -> Self {
        Self {
            left: most,
            most,
            per_step,
        }
    }

    #[inline]
    fn take(&mut self) -> bool {
        let has_one = self.left > 0;
        self.left -= u32::from(has_one);
        has_one
    }
}

/// Each reason has an allowance of its own, so that a long evaluation can't use up a leak's.
#[derive(Debug)]
pub(super) struct StackBudget {
    mode: Stacks,
    steps_ended: u64,
    /// Until so many steps have ended, each block in a step gets a trace.
    early_steps: u64,
    large_bytes: u64,
    largest_bytes: u64,
    /// The number of block events at the last step's end.
    events: u64,
    /// The sizes of the blocks that may be leaking, sorted by their sites.
    suspects: Vec<(Site, [RangeInclusive<u64>; 2])>,
    /// The numbers of steps and of block events at which the suspects are next chosen.
    next_review: (u64, u64),
    early: Allowance,
    outside: Allowance,
    large: Allowance,
    suspected: Allowance,
}

impl Default for StackBudget {
    fn default() -> Self {
        Self::new(Stacks::Off)
    }
}

impl StackBudget {
    pub fn new(mode: Stacks) -> Self {
        Self {
            mode,
            steps_ended: 0,
            early_steps: EARLY_STEPS,
            large_bytes: FIRST_LARGE_BYTES,
            largest_bytes: 0,
            events: 0,
            suspects: Vec::new(),
            next_review: (EARLY_STEPS + 2, u64::MAX),
            early: Allowance::new(32_768, 0),
            outside: Allowance::new(8192, 8),
            large: Allowance::new(1024, 0),
            suspected: Allowance::new(8192, 8),
        }
    }

    /// Whether to take a trace for a new block.
    #[inline(always)]
    pub fn allows(&mut self, site: Site, bytes: u64) -> bool {
        if self.mode != Stacks::Auto {
            return self.mode == Stacks::Always;
        }
        let is_in_step = site.is_in_step();
        (is_in_step && self.steps_ended < self.early_steps && self.early.take())
            || (bytes >= self.large_bytes && self.allows_large(bytes))
            || (!is_in_step && self.outside.take())
            || (self.is_suspected(site, bytes) && self.suspected.take())
    }

    /// A block that is larger than all before it gets a trace even when the allowance is used up.
    #[cold]
    fn allows_large(&mut self, bytes: u64) -> bool {
        let is_largest = bytes > self.largest_bytes;
        self.largest_bytes = self.largest_bytes.max(bytes);
        self.large.take() || is_largest
    }

    #[inline]
    fn is_suspected(&self, site: Site, bytes: u64) -> bool {
        let place = self.suspects.binary_search_by_key(&site, |it| it.0);
        place.is_ok_and(|place| self.suspects[place].1.iter().any(|it| it.contains(&bytes)))
    }

    /// Allows traces for the running stretch's blocks.
    pub fn describe_stretch(&mut self) {
        self.early_steps = self.early_steps.max(self.steps_ended + 1);
        (self.early.left, self.outside.left) = (self.early.most, self.outside.most);
    }

    /// Returns whether it is time to call [`suspect`](Self::suspect). `peak` is the run's so far,
    /// and `events` counts the block events.
    pub fn end_step(&mut self, peak: u64, events: u64) -> bool {
        self.steps_ended += 1;
        self.large_bytes = peak / LARGE_PART;
        let earned = events / EVENTS_PER_LARGE - self.events / EVENTS_PER_LARGE;
        (self.large.per_step, self.events) = (earned.min(self.large.most.into()) as u32, events);
        for allowance in [&mut self.outside, &mut self.large, &mut self.suspected] {
            allowance.left = allowance.most.min(allowance.left + allowance.per_step);
        }
        let steps = self.steps_ended;
        let is_due = steps >= self.next_review.0 || events >= self.next_review.1;
        if is_due {
            self.next_review = (steps + steps / REVIEW_PART, events + REVIEW_EVENTS);
        }
        is_due && events > 0 && self.mode == Stacks::Auto
    }

    /// Chooses the blocks that may be leaking, by how their sites have developed.
    pub fn suspect(&mut self, sites: &Sites) {
        let suspect = |growth: &SiteGrowth| (growth.site, leaking_sizes(growth, self.steps_ended));
        self.suspects = sites.grown().map(suspect).collect();
        (self.suspects).retain(|(_, sizes)| !sizes.iter().all(RangeInclusive::is_empty));
        self.suspects.sort_unstable_by_key(|(site, _)| *site);
    }

    pub fn is_off(&self) -> bool {
        self.mode == Stacks::Off
    }
}

/// The sizes of the blocks that could be a good part of what the site has lately gained: as blocks
/// that are kept for good, or as a growing copy.
fn leaking_sizes(growth: &SiteGrowth, step: u64) -> [RangeInclusive<u64>; 2] {
    // A site that has long stopped rising mustn't use up the allowance.
    let is_recent = |record: u64| record > EARLY_STEPS && step / 3 <= record;
    let kept = growth.last_rise;
    let kept_sizes = match kept.blocks {
        0 | 1 => kept.bytes / 2..=kept.bytes.saturating_mul(2),
        // The root of a graph may be its smallest block.
        _ => 0..=kept.bytes,
    };
    // A full buffer of graphs rises no more, but its blocks are replaced.
    let may_be_graphs = growth.site.position().phase == Phase::Forward && growth.rises.count >= 3;
    let is_growing_copy = is_recent(growth.records.step) && growth.records.count > 4;
    [
        (is_recent(growth.rises.step) || may_be_graphs).then_some(kept_sizes),
        is_growing_copy.then_some(growth.high / 4..=u64::MAX),
    ]
    .map(|sizes| sizes.unwrap_or(RangeInclusive::new(1, 0)))
}
