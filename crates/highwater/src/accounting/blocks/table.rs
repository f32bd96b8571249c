//! The table of live blocks by address, with one counter for each origin.

use super::kept_stacks::{KeptStacks, StackBytes, TracedBlock, WalkSchedule, sum_up};
use super::largest::Largest;
use super::sites::{Age, SiteGrowth, Sites};
use super::stack_budget::{StackBudget, Stacks};
use crate::accounting::ledger::Line;
use crate::accounting::position::Site;
use crate::source::backtrace::StackId;
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use highwater_status::{Origin, OriginBytes, Phase};
use std::sync::Arc;

/// The most blocks that are listed. The rest have the origin `unknown`.
pub(crate) const MAX_BLOCKS: usize = 200_000;
/// How many of the largest blocks a peak keeps.
const LARGEST_AT_PEAK: usize = 4;

/// The origin of what is allocated now, in this phase.
#[inline]
pub(crate) fn origin_of_new(phase: Phase, has_stepped: bool) -> Origin {
    match phase {
        Phase::Forward => Origin::Forward,
        Phase::Backward => Origin::Backward,
        Phase::Optimizer => Origin::Optimizer,
        Phase::Eval => Origin::Eval,
        _ if has_stepped => Origin::Other,
        _ => Origin::Setup,
    }
}

/// Moves all bytes to `older`, but for those of `setup`.
pub(crate) fn age(bytes: &mut OriginBytes, older: Origin) {
    let (setup, total) = (bytes[Origin::Setup], bytes.total());
    *bytes = OriginBytes::default();
    bytes[Origin::Setup] = setup;
    bytes[older] += total - setup;
}

#[derive(Clone, Copy, Debug)]
struct Block {
    bytes: u64,
    /// The epoch rises when the first step begins, and when any step ends.
    epoch: u64,
    site: Site,
    stack: Option<StackId>,
    /// The ledger's line, if the block is known to be model data.
    line: Option<Line>,
    is_among_largest: bool,
}

/// One of the largest blocks of non-model data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LargeBlock {
    pub bytes: u64,
    pub site: Site,
    pub origin: Origin,
    pub stack: Option<StackId>,
}

/// For each phase, the number of live blocks that it has allocated since the last step ended.
pub(crate) type BlockCounts = [u32; Phase::ALL.len()];

/// How the listed bytes were divided at one instant.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Listing {
    pub total: u64,
    /// All but the blocks that are known to be model data.
    pub origins: OriginBytes,
    pub counts: BlockCounts,
    pub largest: [Option<LargeBlock>; LARGEST_AT_PEAK],
}

#[derive(Debug, Default)]
pub(crate) struct BlockTable {
    blocks: HashMap<u64, Block, FixedState>,
    total: u64,
    most_listed: u64,
    origins: OriginBytes,
    counts: BlockCounts,
    epoch: u64,
    /// The first step's epoch, once it has begun. Older blocks belong to `setup`.
    first_step: Option<u64>,
    sites: Sites,
    largest: Largest,
    budget: StackBudget,
    kept_stacks: KeptStacks,
    walks: WalkSchedule,
    /// The highest instants since the last phase boundary, and since the last boundary of any kind.
    /// A peak is always followed by a free or a question, so they are brought up to date only then.
    phase_peak: Listing,
    boundary_peak: Listing,
    /// Model data that has been freed, and that the ledger still counts.
    freed: Vec<(Line, u64)>,
    /// Whether the ledger takes all new blocks for model data. They are then never named as large
    /// blocks, and get no stack trace.
    pub is_in_ledger_change: bool,
}

impl BlockTable {
    /// Starts afresh for a new tracker. The blocks that are alive become its `setup`.
    pub fn restart(&mut self, stacks: Stacks) {
        for block in self.blocks.values_mut() {
            (block.site, block.line) = (Site::default(), None);
        }
        self.origins = OriginBytes::default();
        self.origins[Origin::Setup] = self.total;
        self.epoch += 1;
        self.first_step = None;
        (self.sites, self.budget) = (Sites::default(), StackBudget::new(stacks));
        (self.counts, self.kept_stacks, self.walks) = Default::default();
        self.most_listed = self.total;
        self.freed.clear();
        self.is_in_ledger_change = false;
        self.phase_peak = self.listing();
        self.boundary_peak = self.phase_peak;
    }

    /// Lists a new block, and returns whether it should get a stack trace.
    #[inline]
    pub fn allocated(&mut self, address: u64, bytes: u64, site: Site) -> bool {
        if self.blocks.len() >= MAX_BLOCKS {
            return false;
        }
        let block = Block {
            bytes,
            epoch: self.epoch,
            site,
            stack: None,
            line: None,
            is_among_largest: !self.is_in_ledger_change
                && self.largest.offer(address, bytes, self.total),
        };
        if let Some(missed) = self.blocks.insert(address, block) {
            // The allocator didn't report the free of the block that was here.
            self.unlist(address, &missed);
        }
        self.total += bytes;
        self.most_listed = self.most_listed.max(self.total);
        self.origins[origin_of_new(site.position().phase, self.first_step.is_some())] += bytes;
        self.counts[site.position().phase as usize] += 1;
        let past = self.sites.add(site, bytes);
        !self.is_in_ledger_change && self.budget.allows(site, past, bytes, self.most_listed)
    }

    pub fn set_stack(&mut self, address: u64, stack: StackId) {
        if let Some(block) = self.blocks.get_mut(&address) {
            block.stack = Some(stack);
        }
    }

    /// Takes a block off the list, and returns whether the ledger has freed bytes to collect.
    #[inline]
    pub fn freed(&mut self, address: u64) -> bool {
        self.note_peaks();
        if let Some(block) = self.blocks.remove(&address) {
            self.unlist(address, &block);
        }
        !self.freed.is_empty()
    }

    #[inline]
    fn unlist(&mut self, address: u64, block: &Block) {
        self.total -= block.bytes;
        let Some(line) = block.line else {
            return self.remove_from_origins(address, block);
        };
        match self.freed.iter_mut().find(|(other, _)| *other == line) {
            Some((_, bytes)) => *bytes += block.bytes,
            None => self.freed.push((line, block.bytes)),
        }
    }

    #[inline(always)]
    fn remove_from_origins(&mut self, address: u64, block: &Block) {
        let origin = self.origin(block);
        self.origins[origin] -= block.bytes;
        if block.epoch == self.epoch {
            self.counts[block.site.position().phase as usize] -= 1;
            self.sites.remove(block.site, Age::New, block.bytes);
        } else if origin == Origin::Earlier {
            self.sites.remove(block.site, Age::Old, block.bytes);
        }
        if block.is_among_largest {
            self.largest.remove(address);
        }
    }

    #[inline]
    fn origin(&self, block: &Block) -> Origin {
        if block.epoch == self.epoch {
            origin_of_new(block.site.position().phase, self.first_step.is_some())
        } else if self.first_step.is_some_and(|first| block.epoch >= first) {
            Origin::Earlier
        } else {
            Origin::Setup
        }
    }

    /// Makes a block model data, and returns the entries for the ledger: the line that it leaves,
    /// if any, and its size. A block from before the events began is listed now, with `bytes`.
    /// `None` means that the table is full.
    pub fn mark(&mut self, address: u64, bytes: u64, line: Line) -> Option<(Option<Line>, u64)> {
        self.note_peaks();
        let block = match self.blocks.get(&address).copied() {
            Some(block) if block.line.is_some() => block,
            Some(block) => {
                self.remove_from_origins(address, &block);
                block
            }
            None if self.blocks.len() >= MAX_BLOCKS => return None,
            None => {
                self.total += bytes;
                Block {
                    bytes,
                    epoch: 0,
                    site: Site::default(),
                    stack: None,
                    line: None,
                    is_among_largest: false,
                }
            }
        };
        let line = Some(line);
        self.blocks.insert(address, Block { line, ..block });
        Some((block.line, block.bytes))
    }

    /// Notes model data that is booked by size alone. If a large block has just that size, it is
    /// taken to be the model data, and is no longer named.
    pub fn note_booked(&mut self, bytes: u64) {
        self.note_peaks();
        self.largest.remove_newest_of_size(bytes);
    }

    /// Makes a block non-model data again, and returns the line that it leaves and its size. A block
    /// of this step gets its origin back. An older one is no leak, and counts as `setup`.
    pub fn unmark(&mut self, address: u64) -> Option<(Line, u64)> {
        let block = self.blocks.get_mut(&address)?;
        let line = block.line.take()?;
        block.is_among_largest = false;
        if block.epoch == self.epoch && self.first_step.is_some() {
            let phase = block.site.position().phase;
            self.origins[origin_of_new(phase, true)] += block.bytes;
            self.counts[phase as usize] += 1;
            self.sites.add(block.site, block.bytes);
        } else {
            block.epoch = 0;
            self.origins[Origin::Setup] += block.bytes;
        }
        Some((line, block.bytes))
    }

    /// The model data that has been freed since the last call.
    pub fn take_freed(&mut self) -> impl Iterator<Item = (Line, u64)> {
        self.freed.drain(..)
    }

    pub fn begin_first_step(&mut self) {
        self.epoch += 1;
        self.first_step = Some(self.epoch);
        (self.sites, self.counts) = Default::default();
        self.kept_stacks.setup = self.stacks_of(|_| true);
        age(&mut self.origins, Origin::Setup);
    }

    pub fn end_step(&mut self, step: u64) {
        let has_risen = self.sites.end_step(step);
        if self.walks.allows(has_risen, self.blocks.capacity()) {
            self.kept_stacks.rising = self.stacks_of(|block| {
                self.origin(block) != Origin::Setup && self.sites.is_rising(block.site)
            });
        }
        self.epoch += 1;
        self.counts = BlockCounts::default();
        self.budget.end_step();
        age(&mut self.origins, Origin::Earlier);
    }

    /// The present instant.
    pub fn listing(&self) -> Listing {
        let mut largest = self.largest.addresses().filter_map(|address| {
            let block = self.blocks.get(&address)?;
            Some(LargeBlock {
                bytes: block.bytes,
                site: block.site,
                origin: self.origin(block),
                stack: block.stack,
            })
        });
        Listing {
            total: self.total,
            origins: self.origins,
            counts: self.counts,
            largest: std::array::from_fn(|_| largest.next()),
        }
    }

    #[inline]
    fn note_peaks(&mut self) {
        // The boundary's stretch lies inside the phase's, so its peak is never the higher one.
        if self.total > self.boundary_peak.total {
            self.boundary_peak = self.listing();
            if self.total > self.phase_peak.total {
                self.phase_peak = self.boundary_peak;
            }
        }
    }

    pub fn phase_peak(&mut self) -> Listing {
        self.note_peaks();
        self.phase_peak
    }

    pub fn boundary_peak(&mut self) -> Listing {
        self.note_peaks();
        self.boundary_peak
    }

    pub fn begin_phase(&mut self) {
        self.phase_peak = self.listing();
        self.boundary_peak = self.phase_peak;
    }

    #[inline]
    pub fn pass_boundary(&mut self) {
        self.note_peaks();
        // The next free or question takes a new copy.
        self.boundary_peak = Listing::default();
    }

    pub fn takes_stacks(&self) -> bool {
        !self.budget.is_off()
    }

    pub fn grown_sites(&self) -> Vec<SiteGrowth> {
        self.sites.grown().collect()
    }

    pub fn kept_stacks(&self) -> KeptStacks {
        self.kept_stacks.clone()
    }

    /// The stack traces of the chosen blocks of non-model data. This walks the whole table.
    fn stacks_of(&self, choose: impl Fn(&Block) -> bool) -> Arc<[StackBytes]> {
        sum_up(self.blocks.values().filter_map(|block| {
            let stack = block
                .stack
                .filter(|_| block.line.is_none() && choose(block))?;
            Some(TracedBlock {
                site: block.site,
                stack,
                bytes: block.bytes,
                is_old: block.epoch < self.epoch,
            })
        }))
    }
}
