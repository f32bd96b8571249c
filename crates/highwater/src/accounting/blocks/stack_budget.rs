//! Decides which blocks get a stack trace. A trace costs about as much as twenty block events.

use super::sites::SiteGrowth;
use crate::accounting::position::Site;

/// The value of `HIGHWATER_STACKS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stacks {
    /// For the blocks of the first two steps, those outside steps, unusually large ones, and those
    /// that may be leaking.
    #[default]
    Auto,
    /// For every block.
    Always,
    /// For none. Findings then name scopes, but no lines.
    Off,
}

const EARLY_STEPS: u64 = 2;
/// A block is unusually large from this part of the most that was ever listed.
const LARGE_PART: u64 = 16;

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
            early: Allowance::new(32_768, 0),
            outside: Allowance::new(8192, 8),
            large: Allowance::new(1024, 64),
            suspected: Allowance::new(8192, 8),
        }
    }

    /// Whether to take a trace for a new block. `past` is what `Sites::add` has returned for it.
    #[inline]
    pub fn allows(
        &mut self,
        site: Site,
        past: (u64, &SiteGrowth),
        bytes: u64,
        most_listed: u64,
    ) -> bool {
        if self.mode != Stacks::Auto {
            return self.mode == Stacks::Always;
        }
        let is_in_step = site.is_in_step();
        (is_in_step && self.steps_ended < EARLY_STEPS && self.early.take())
            || (bytes >= most_listed / LARGE_PART && self.large.take())
            || (!is_in_step && self.outside.take())
            || (may_leak(past, bytes, self.steps_ended) && self.suspected.take())
    }

    pub fn end_step(&mut self) {
        self.steps_ended += 1;
        for allowance in [&mut self.outside, &mut self.large, &mut self.suspected] {
            allowance.left = allowance.most.min(allowance.left + allowance.per_step);
        }
    }

    pub fn is_off(&self) -> bool {
        self.mode == Stacks::Off
    }
}

/// Whether a block of this size could be a good part of what the site has lately gained.
#[inline]
fn may_leak((last_record, growth): (u64, &SiteGrowth), bytes: u64, step: u64) -> bool {
    // A site that has long stopped rising mustn't use up the allowance.
    let is_recent = |record: u64| record > EARLY_STEPS && step / 3 <= record;
    if !is_recent(last_record) {
        return false;
    }
    let (kept, copied) = (growth.old.bytes.last, growth.alive.bytes.last);
    let sizes = || match growth.old.blocks.last.rise {
        0 | 1 => kept.rise / 2..=kept.rise.saturating_mul(2),
        blocks => kept.rise / blocks / 2..=kept.rise,
    };
    let is_kept_for_good = is_recent(kept.step) && sizes().contains(&bytes);
    let is_growing_copy = is_recent(copied.step)
        && growth.alive.bytes.records > 4
        && bytes >= growth.alive.bytes.now / 4;
    is_kept_for_good || is_growing_copy
}
