//! The table of live blocks by address, with one counter for each origin.

use super::sites::{Age, Sites};
use crate::accounting::description::Description;
use crate::accounting::ledger::Line;
use crate::accounting::position::Site;
use crate::source::backtrace::StackId;
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use highwater_status::{ModelBytes, Origin, OriginBytes, Phase};

/// The most blocks that are listed. The rest have the origin `unknown`.
pub(crate) const MAX_BLOCKS: usize = 200_000;

/// A time, counted in changes to the table.
pub(super) type Time = u64;

/// For each phase, the number of live blocks that it has allocated since the last step ended.
pub(crate) type BlockCounts = [u32; Phase::ALL.len()];

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub bytes: u64,
    pub site: Site,
    pub stack: Option<StackId>,
    pub description: Description,
    /// The ledger's line, if the block is known to be model data.
    pub line: Option<Line>,
    /// Whether the ledger has booked it by size, and so doesn't notice its free.
    pub is_booked: bool,
    /// It is 0 for a block that counts as `setup` whenever it was allocated.
    pub allocated_at: Time,
    /// When the table got the block as it is now.
    pub listed_at: Time,
}

impl Block {
    /// A block of non-model data that is allocated at `time`.
    pub fn new(bytes: u64, site: Site, stack: Option<StackId>, time: Time) -> Self {
        Self {
            bytes,
            site,
            stack,
            description: Description::default(),
            line: None,
            is_booked: false,
            allocated_at: time,
            listed_at: time,
        }
    }
}

/// The two times that give each block its origin.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ages {
    /// When the first step began.
    first_step: Option<Time>,
    /// The later of that and the last step's end.
    new_from: Time,
}

impl Ages {
    pub fn has_stepped(&self) -> bool {
        self.first_step.is_some()
    }

    pub fn is_new(&self, block: &Block) -> bool {
        block.allocated_at >= self.new_from
    }

    /// The origin of what is allocated now, in this phase.
    pub fn origin_of_new(&self, phase: Phase) -> Origin {
        match phase {
            Phase::Forward => Origin::Forward,
            Phase::Backward => Origin::Backward,
            Phase::Optimizer => Origin::Optimizer,
            Phase::Eval => Origin::Eval,
            _ if self.has_stepped() => Origin::Other,
            _ => Origin::Setup,
        }
    }

    pub fn origin(&self, block: &Block) -> Origin {
        match self.first_step {
            _ if self.is_new(block) => self.origin_of_new(block.site.position().phase),
            Some(first_step) if block.allocated_at >= first_step => Origin::Earlier,
            _ => Origin::Setup,
        }
    }
}

/// Moves all bytes to `older`, but for those of `setup`.
pub(super) fn age(bytes: &mut OriginBytes, older: Origin) {
    let (setup, total) = (bytes[Origin::Setup], bytes.total());
    *bytes = OriginBytes::default();
    bytes[Origin::Setup] = setup;
    bytes[older] += total - setup;
}

/// The sums of the live blocks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    pub total: u64,
    pub model: ModelBytes,
    /// All but the blocks that are known to be model data.
    pub origins: OriginBytes,
    pub counts: BlockCounts,
}

#[derive(Debug, Default)]
pub(super) struct BlockTable {
    blocks: HashMap<u64, Block, FixedState>,
    pub now: Time,
    pub ages: Ages,
    pub sums: Sums,
    pub sites: Sites,
    /// Whether the allocator has ever reported a block.
    pub has_blocks: bool,
}

impl BlockTable {
    /// Starts afresh for a new tracker. The blocks that are alive become its `setup`.
    pub fn restart(&mut self) {
        let total = self.sums.total;
        for block in self.blocks.values_mut() {
            *block = Block::new(block.bytes, Site::default(), block.stack, block.listed_at);
        }
        (self.sums, self.sites, self.ages) = Default::default();
        (self.sums.total, self.sums.origins[Origin::Setup]) = (total, total);
        self.now += 1;
        self.ages.new_from = self.now;
    }

    pub fn get(&self, address: u64) -> Option<&Block> {
        self.blocks.get(&address)
    }

    /// Returns all that is now known of the block, if one is listed at the address.
    pub fn describe(&mut self, address: u64, description: Description) -> Option<Description> {
        let block = self.blocks.get_mut(&address)?;
        block.description.update(description);
        Some(block.description)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, Block)> {
        (self.blocks.iter()).map(|(&address, &block)| (address, block))
    }

    pub fn is_full(&self) -> bool {
        self.blocks.len() >= MAX_BLOCKS
    }

    /// Lists a block at an address that has none. An older block of non-model data becomes `setup`:
    /// it has just stopped being model data, which is no leak.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, mut block: Block) {
        (block.listed_at, self.has_blocks) = (self.now, true);
        self.now += 1;
        self.sums.total += block.bytes;
        if let Some(line) = block.line {
            self.sums.model[line.kind] += block.bytes;
        } else if self.ages.is_new(&block) {
            self.sums.origins[self.ages.origin(&block)] += block.bytes;
            self.sums.counts[block.site.position().phase as usize] += 1;
            self.sites.add(block.site, block.bytes);
        } else {
            block.allocated_at = 0;
            self.sums.origins[Origin::Setup] += block.bytes;
        }
        self.blocks.insert(address, block);
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        self.sums.total -= block.bytes;
        if let Some(line) = block.line {
            self.sums.model[line.kind] -= block.bytes;
            return Some(block);
        }
        let origin = self.ages.origin(&block);
        self.sums.origins[origin] -= block.bytes;
        if self.ages.is_new(&block) {
            self.sums.counts[block.site.position().phase as usize] -= 1;
            self.sites.remove(block.site, Age::New, block.bytes);
        } else if origin == Origin::Earlier {
            self.sites.remove(block.site, Age::Old, block.bytes);
        }
        Some(block)
    }

    /// Call this before a block is removed that the garbage collector has freed.
    pub fn note_garbage(&mut self, address: u64) {
        let is_old =
            |block: &&Block| block.line.is_none() && self.ages.origin(block) == Origin::Earlier;
        if let Some(block) = self.blocks.get(&address).filter(is_old) {
            self.sites.note_garbage(block.site, block.bytes);
        }
    }

    pub fn begin_first_step(&mut self) {
        (self.ages.first_step, self.sites) = (Some(self.now), Sites::default());
        self.age(Origin::Setup);
    }

    pub fn end_step(&mut self, step: u64) {
        self.sites.end_step(step);
        self.age(Origin::Earlier);
    }

    fn age(&mut self, older: Origin) {
        (self.ages.new_from, self.sums.counts) = (self.now, BlockCounts::default());
        age(&mut self.sums.origins, older);
    }
}
