//! The stack traces of blocks that stay. They are summed up while the blocks are alive, because a
//! job frees everything before its last status.

use crate::accounting::position::Site;
use crate::source::backtrace::StackId;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How many stacks one site keeps.
const MOST_FOR_SITE: usize = 24;
/// How many blocks may be looked at in a row, and how many more each step allows. A walk over the
/// table happens on the training thread, so its average cost has to stay small.
const MOST_CREDIT: usize = 1_000_000;
const CREDIT_PER_STEP: usize = 256;

/// The live blocks of one site that share a stack trace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackBytes {
    pub site: Site,
    pub stack: StackId,
    pub bytes: u64,
    /// The part of `bytes` in blocks that had outlived a whole step, without the largest of them.
    /// A single block that stays adds nothing here, and a leak adds nearly all.
    pub piled_up: u64,
}

/// A live block that has a stack trace.
pub(super) struct TracedBlock {
    pub site: Site,
    pub stack: StackId,
    pub bytes: u64,
    pub is_old: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct KeptStacks {
    /// Of the blocks from before the first step.
    pub setup: Arc<[StackBytes]>,
    /// Of the sites whose bytes keep rising.
    pub rising: Arc<[StackBytes]>,
}

/// Sums up the blocks by site and stack, and keeps the heaviest stacks of each site.
pub(super) fn sum_up(blocks: impl Iterator<Item = TracedBlock>) -> Arc<[StackBytes]> {
    let mut sums = BTreeMap::<(u32, StackId), (StackBytes, u64)>::new();
    for block in blocks {
        let empty = StackBytes {
            site: block.site,
            stack: block.stack,
            bytes: 0,
            piled_up: 0,
        };
        let (sum, largest_old) =
            (sums.entry((block.site.bits(), block.stack))).or_insert((empty, 0));
        sum.bytes += block.bytes;
        if block.is_old {
            sum.piled_up += block.bytes.min(*largest_old);
            *largest_old = block.bytes.max(*largest_old);
        }
    }
    let mut sums: Vec<StackBytes> = sums.into_values().map(|(sum, _)| sum).collect();
    sums.sort_by_key(|sum| (sum.site.bits(), Reverse(sum.bytes + sum.piled_up)));
    let sites = sums.chunk_by(|a, b| a.site == b.site);
    let heaviest = sites.flat_map(|site| site.iter().take(MOST_FOR_SITE));
    heaviest.copied().collect()
}

/// Decides when the table is walked for the stacks of rising sites.
#[derive(Debug, Default)]
pub(super) struct WalkSchedule {
    is_due: bool,
    spent: usize,
}

impl WalkSchedule {
    /// Whether to walk a table of so many blocks at the end of this step.
    pub fn allows(&mut self, has_risen: bool, blocks: usize) -> bool {
        self.spent = self.spent.saturating_sub(CREDIT_PER_STEP);
        self.is_due |= has_risen;
        let is_allowed = self.is_due && self.spent + blocks <= MOST_CREDIT;
        if is_allowed {
            (self.is_due, self.spent) = (false, self.spent + blocks);
        }
        is_allowed
    }
}
