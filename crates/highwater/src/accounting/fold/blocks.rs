//! Folds what happens to blocks, and finds the blocks that hold booked model data.

use super::Fold;
use super::entry::BlockEvent;
use super::recorded::Recorded;
use super::table::{Block, Time};
use crate::accounting::ledger::Line;
use crate::accounting::position::Site;
use highwater_status::Kind;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The blocks of the model data that the ledger books by size. Each map gives their addresses by
/// the time at which they were listed.
#[derive(Debug, Default)]
pub(super) struct Booked {
    /// When each change of model data began that is under way.
    changes: Vec<Time>,
    /// The live blocks that were allocated during those changes.
    made: BTreeMap<Time, u64>,
    /// For each kind, the blocks that are known to hold it.
    located: [BTreeMap<Time, u64>; Kind::ALL.len()],
}

impl Fold {
    #[inline]
    pub fn add_block_event(&mut self, event: BlockEvent) {
        match event {
            BlockEvent::Allocated {
                address,
                bytes,
                site,
                stack,
            } => {
                if self.table.get(address).is_some() {
                    // The allocator didn't report the free of the block that was here.
                    self.free(address);
                }
                self.allocate(address, Block::new(bytes, site, stack, self.table.now));
            }
            BlockEvent::Freed {
                address,
                is_garbage,
            } => {
                if is_garbage {
                    self.table.note_garbage(address);
                }
                self.free(address);
            }
            BlockEvent::Passed(edge) => self.add_edge(edge),
            BlockEvent::Described {
                address,
                description,
            } => {
                if let Some(description) = self.table.describe(address, description) {
                    self.traces.describe(address, description);
                }
            }
            BlockEvent::Marked {
                address,
                bytes,
                line,
            } => {
                self.note_peaks();
                if !self.set_line(address, line, false) && line.is_some() {
                    // The block is from before the events began, or is too small to have any.
                    let block = Block::new(bytes, Site::default(), None, 0);
                    self.allocate(address, Block { line, ..block });
                }
            }
        }
    }

    #[inline(always)]
    fn allocate(&mut self, address: u64, block: Block) {
        if self.table.is_full() {
            self.blocks_omitted += 1;
            return;
        }
        if !self.booked.changes.is_empty() {
            self.booked.made.insert(self.table.now, address);
        }
        self.table.insert(address, block);
        self.piles.note_block(&block, &self.table);
        (self.traces).record(Recorded::Allocated(address, block), &self.table);
    }

    #[inline(always)]
    fn free(&mut self, address: u64) {
        self.note_peaks();
        if let Some(block) = self.unlist(address) {
            if let Some(line) = block.line.filter(|_| !block.is_booked) {
                self.freed_since_peak[line.kind] += block.bytes;
            }
            self.traces.record(Recorded::Freed(address), &self.table);
        }
    }

    #[inline(always)]
    fn unlist(&mut self, address: u64) -> Option<Block> {
        let block = self.table.remove(address)?;
        self.traces.note_gone(address, &block);
        if !self.booked.made.is_empty() {
            self.booked.made.remove(&block.listed_at);
        }
        if let Some(line) = block.line.filter(|_| block.is_booked) {
            // The ledger goes on counting these bytes until it is told otherwise.
            self.booked.located[line.kind as usize].remove(&block.listed_at);
            self.origins.add_unlocated(line.kind, block.bytes);
        }
        Some(block)
    }

    /// Returns false if no block is listed at the address.
    fn set_line(&mut self, address: u64, line: Option<Line>, is_booked: bool) -> bool {
        let Some(mut block) = self.unlist(address) else {
            return false;
        };
        (block.line, block.is_booked) = (line, is_booked);
        self.table.insert(address, block);
        (self.traces).record(Recorded::Marked(address, line), &self.table);
        true
    }

    pub(super) fn book(&mut self, kind: Kind, bytes: i64) {
        self.note_peaks();
        if bytes >= 0 {
            return self.origins.add_unlocated(kind, bytes.unsigned_abs());
        }
        let mut left = self
            .origins
            .take_unlocated(kind, bytes.unsigned_abs(), None);
        // The rest is in blocks that stay alive. Nobody has told which, so the newest are taken.
        while left > 0
            && let Some((_, address)) = self.booked.located[kind as usize].pop_last()
        {
            self.set_line(address, None, false);
            left = self.origins.take_unlocated(kind, left, None);
        }
    }

    /// Notes that a block holds booked model data, unless it is larger than `most` or than what is
    /// booked. Returns its size if it was noted, and else 0.
    pub(super) fn locate(&mut self, address: u64, line: Line, most: u64) -> u64 {
        let most = most.min(self.origins.unlocated(line.kind));
        let fits = |block: &Block| block.line.is_none() && block.bytes <= most;
        let Some(block) = self.table.get(address).copied().filter(fits) else {
            return 0;
        };
        self.note_peaks();
        let origin = self.table.ages.origin(&block);
        (self.origins).take_unlocated(line.kind, block.bytes, Some(origin));
        self.booked.located[line.kind as usize].insert(self.table.now, address);
        self.set_line(address, Some(line), true);
        block.bytes
    }

    pub(super) fn begin_change(&mut self) {
        self.booked.changes.push(self.table.now);
    }

    /// The largest blocks come first, since a small one may be a list of the others.
    pub(super) fn end_change(&mut self, line: Line, mut bytes: u64) {
        let began = self.booked.changes.pop().unwrap_or(Time::MAX);
        let mut made: Vec<u64> = self.booked.made.range(began..).map(|it| *it.1).collect();
        made.sort_by_key(|&address| Reverse(self.table.get(address).map(|block| block.bytes)));
        for address in made {
            bytes -= self.locate(address, line, bytes);
        }
        if self.booked.changes.is_empty() {
            self.booked.made.clear();
        }
    }
}
