//! The blocks that are marked as model data. The ledger has to notice their frees at its next
//! reading, so they can't wait for the fold.

use crate::accounting::fold::table::MAX_BLOCKS;
use crate::accounting::ledger::Line;
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use highwater_status::ModelBytes;

#[derive(Debug, Default)]
pub(super) struct Marks {
    /// The line and the size of each block, by its address.
    blocks: HashMap<u64, (Line, u64), FixedState>,
    /// For each line, what has been freed and the ledger still counts.
    pub freed: Vec<(Line, u64)>,
    /// What has been freed since the allocator's latest peak, if it tells of its peaks.
    pub freed_since_peak: Option<ModelBytes>,
}

impl Marks {
    /// Returns the block's mark from before, or `None` if there is no room or nothing to take off.
    pub fn set(
        &mut self,
        address: u64,
        bytes: u64,
        line: Option<Line>,
    ) -> Option<Option<(Line, u64)>> {
        let has_room = self.blocks.len() < MAX_BLOCKS || self.blocks.contains_key(&address);
        match line {
            Some(line) => has_room.then(|| self.blocks.insert(address, (line, bytes))),
            None => self.blocks.remove(&address).map(Some),
        }
    }

    pub fn line_of(&self, address: u64) -> Option<Line> {
        self.blocks.get(&address).map(|(line, _)| *line)
    }

    #[inline(always)]
    pub fn has(&self, address: u64) -> bool {
        self.blocks.contains_key(&address)
    }

    #[cold]
    pub fn take_off(&mut self, address: u64) {
        let Some((line, bytes)) = self.blocks.remove(&address) else {
            return;
        };
        if let Some(freed) = &mut self.freed_since_peak {
            freed[line.kind] += bytes;
        }
        match self.freed.iter_mut().find(|(other, _)| *other == line) {
            Some((_, sum)) => *sum += bytes,
            None => self.freed.push((line, bytes)),
        }
    }
}
