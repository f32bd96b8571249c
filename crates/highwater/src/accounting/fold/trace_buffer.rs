//! One trace while it is being recorded, and its conversion to the evidence's form.
//!
//! A buffer doesn't copy the table when it begins, which would make every step pay for every
//! live block. The blocks of its start are those that the table has had unchanged since then, and
//! those that the buffer has been handed as they went.

use super::entry::StretchStart;
use super::passes::Passes;
use super::recorded::{Described, Recorded};
use super::table::{Ages, Block, BlockTable, Time};
use crate::accounting::description::Description;
use crate::accounting::ledger::Line;
use crate::accounting::position::Site;
use crate::source::backtrace::StackId;
use hashbrown::HashMap;
use highwater_status::evidence::{self, BlockId, Event, Trace};
use highwater_status::{ModelBytes, build};
use std::sync::{Arc, LazyLock};

/// A trace that is converted when it is first used, outside all locks. In place of indices it holds
/// the bits of [`Site`]s, the numbers of [`StackId`]s and of tensors, and the ledger's numbers for names.
pub(crate) type LazyTrace = Arc<LazyLock<Trace, Box<dyn FnOnce() -> Trace + Send>>>;

/// What the adapter has told of a stretch.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Notes {
    pub is_described: bool,
    pub has_all_reads: bool,
    /// The batch size, after whether it is one of training.
    pub batch: Option<(bool, u64)>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct TraceBuffer {
    /// Tells the buffers of one run apart.
    pub number: u64,
    pub began: Time,
    pub ages: Ages,
    pub start: StretchStart,
    pub model: ModelBytes,
    pub is_partial: bool,
    pub notes: Notes,
    pub events: Vec<Recorded>,
    pub descriptions: Vec<Described>,
    pub passes: Passes,
    /// The most bytes in listed blocks, and the highest reading.
    pub highest: (u64, u64),
    /// The blocks of the start that have been freed or changed since.
    pub gone: Vec<(u64, Block)>,
}

impl TraceBuffer {
    /// Takes a block that the table no longer has in this form.
    pub fn note_gone(&mut self, address: u64, block: &Block) {
        if block.listed_at < self.began {
            self.gone.push((address, *block));
        }
    }

    pub fn blocks_at_start(&self, table: &BlockTable) -> impl Iterator<Item = (u64, Block)> {
        let unchanged = table.iter().filter(|(_, it)| it.listed_at < self.began);
        unchanged.chain(self.gone.iter().copied())
    }

    /// The trace so far. Its moment comes after so many events, or else at its blocks' peak.
    pub fn into_trace(mut self, table: &BlockTable, moment: Option<usize>) -> LazyTrace {
        self.gone = self.blocks_at_start(table).collect();
        Arc::new(LazyLock::new(Box::new(move || self.convert(moment))))
    }

    /// `gone` must hold all blocks of the start.
    fn convert(mut self, moment: Option<usize>) -> Trace {
        (self.gone).sort_unstable_by_key(|(_, block)| (block.allocated_at, block.listed_at));
        let mut list = BlockList {
            ages: self.ages,
            blocks: Vec::new(),
            ids: HashMap::default(),
        };
        for (address, block) in &self.gone {
            list.add(*address, block);
        }
        let may_be_unread = self.notes.has_all_reads && !self.is_partial;
        (list.blocks.iter_mut()).for_each(|block| block.is_unread = may_be_unread);
        let (mut events, mut recorded) = (Vec::new(), self.events.iter());
        for it in &self.descriptions {
            let due = recorded.by_ref().take(it.events_before - events.len());
            events.extend(due.map(|event| list.convert(event)));
            list.describe(list.ids[&it.address], it.description);
        }
        events.extend(recorded.map(|event| list.convert(event)));
        let mut trace = build!(Trace {
            step: self.start.is_step.then_some(self.start.steps_before),
            steps_before: self.start.steps_before,
            batch: self.notes.batch.map(|(_, size)| size),
            is_partial: self.is_partial,
            is_shortened: self.passes.removed() > 0,
            allocated: self.start.allocated,
            model: self.model,
            alive_at_start: self.gone.len() as u32,
            events,
            blocks: list.blocks,
        });
        trace.moment = moment.unwrap_or_else(|| trace.peak().1);
        trace
    }
}

/// Gives blocks their ids.
struct BlockList {
    ages: Ages,
    blocks: Vec<evidence::Block>,
    ids: HashMap<u64, BlockId, foldhash::fast::FixedState>,
}

impl BlockList {
    fn add(&mut self, address: u64, block: &Block) -> BlockId {
        let id = self.blocks.len() as BlockId;
        self.ids.insert(address, id);
        self.blocks.push(build!(evidence::Block {
            bytes: block.bytes,
            site: Site::bits(block.site),
            origin: self.ages.origin(block),
            source: block.stack.map(StackId::number),
            kind: block.line.map(|line| line.kind),
            name: block.line.and_then(Line::name),
        }));
        self.describe(id, block.description);
        id
    }

    fn describe(&mut self, id: BlockId, description: Description) {
        let block = &mut self.blocks[id as usize];
        (block.tensor, block.batch_power) = (description.tensor, description.batch_power);
        block.halves = description.halves;
        block.is_unread = false;
    }

    fn convert(&mut self, event: &Recorded) -> Event {
        match *event {
            Recorded::Allocated(address, block) => Event::Allocate(self.add(address, &block)),
            Recorded::Freed(address) => {
                let id = self.ids[&address];
                self.blocks[id as usize].is_unread = false;
                Event::Free(id)
            }
            Recorded::Marked(address, line) => Event::Mark {
                block: self.ids[&address],
                kind: line.map(|line| line.kind),
                name: line.and_then(Line::name),
            },
            Recorded::Other(event) => event,
        }
    }
}
