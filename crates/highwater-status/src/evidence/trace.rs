//! A trace: every block and every boundary of one step, or of the time between two steps.

use crate::breakdown::{Kind, ModelBytes, Origin};
use crate::macros::{is_false, is_zero, named_enum, records};
use crate::recording::Region;
use serde::{Deserialize, Serialize};

/// A block's index in [`Trace::blocks`].
pub type BlockId = u32;

named_enum! {
    /// Why a trace was kept.
    TraceKind {
        /// The stretch failed, or the allocator refused a request in it.
        Failed = "failed",
        /// The stretch holds the run's peak.
        Worst = "worst",
        /// The adapter has described the step's blocks.
        Described = "described",
        /// The step is the highest one, in a run whose peak lies outside steps.
        WorstStep = "worst_step",
        /// The stretch is a finished step that is like the others.
        #[default]
        Typical = "typical",
    }
}

records! {
    /// One stretch of a run: a step, or the time between two steps.
    ///
    /// The probe's readings are the authority for totals. They exceed the sum of the live blocks by
    /// whatever the allocator doesn't report.
    pub struct Trace {
        /// Why it was kept.
        pub kind: TraceKind,
        /// The step, or `None` outside steps.
        pub step: Option<u64>,
        /// How many steps had begun before the stretch.
        pub steps_before: u64,
        /// The batch size of its passes, if the adapter could tell.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub batch: Option<u64>,
        /// Whether the stretch had too many events for one trace. The trace is then the part that
        /// holds its peak or its failure, and may leave regions that it doesn't enter.
        #[serde(skip_serializing_if = "is_false")]
        pub is_partial: bool,
        /// Whether the step repeats a pass, and some have lost their scopes and the blocks that live
        /// only in them. The first, the highest and the latest pass are whole.
        #[serde(skip_serializing_if = "is_false")]
        pub is_shortened: bool,
        /// What was allocated at the start.
        pub allocated: u64,
        /// The model data at the start, including any that was counted without an address.
        pub model: ModelBytes,
        /// Every block of the trace, in the order of allocation.
        pub blocks: Vec<Block>,
        /// How many of `blocks`, from the first on, were alive at the start.
        pub alive_at_start: u32,
        /// How many events come before the stretch's peak, or in a failed stretch before the highest
        /// instant since the last boundary. [`live_blocks`](Self::live_blocks) gives its blocks.
        pub moment: usize,
        /// The request that the allocator refused, after the last event.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub refused: Option<Block>,
        /// What happened, in order.
        #[serde(skip)]
        pub events: Vec<Event>,
    }

    /// One allocation.
    #[derive(Copy)]
    pub struct Block {
        /// Its size.
        pub bytes: u64,
        /// Where it was allocated, in [`Evidence::sites`](super::Evidence::sites).
        pub site: u32,
        /// When it was allocated, as seen from this stretch.
        pub origin: Origin,
        /// The user's code that allocated it, in [`Evidence::sources`](super::Evidence::sources).
        #[serde(skip_serializing_if = "Option::is_none")]
        pub source: Option<u32>,
        /// Its kind, if it is model data when it first appears in the trace.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub kind: Option<Kind>,
        /// The user's name for it, in [`Evidence::names`](super::Evidence::names).
        #[serde(skip_serializing_if = "Option::is_none")]
        pub name: Option<u32>,
        /// What it holds, in [`Evidence::tensors`](super::Evidence::tensors).
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tensor: Option<u32>,
        /// The power of the batch size with which it grows, if the adapter could tell: 0 for a
        /// weight's gradient, 1 for an activation, and 2 for a score of each pair of samples.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub batch_power: Option<u8>,
        /// For a float32 block: its size under bf16 autocast, with its casts, and its size with bf16
        /// weights. Both are in halves of `bytes`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub halves: Option<[u8; 2]>,
        /// Whether it was alive all through a described step, in which no operation read it.
        #[serde(skip_serializing_if = "is_false")]
        pub is_unread: bool,
        /// How many more blocks this entry stands for, whose sizes `bytes` includes. Only a trace
        /// that is too large for its file merges blocks, and only those that no event touches.
        #[serde(skip_serializing_if = "is_zero")]
        pub merged: u32,
    }

    /// What the probe told.
    #[derive(Copy)]
    pub struct Reading {
        /// What was allocated.
        pub allocated: u64,
        /// The most that was allocated since the reading before.
        pub peak: u64,
    }

    /// The start or the end of a step, phase or scope.
    #[derive(Copy)]
    pub struct Boundary {
        /// What began or ended.
        pub region: Region,
        /// Its scope and phase, in [`Evidence::sites`](super::Evidence::sites).
        pub site: u32,
        /// A number for the thread. Regions nest within each thread.
        pub thread: u32,
        /// The memory there. It is absent while the probe sees no peaks.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reading: Option<Reading>,
        /// Whether the region ended in an error or a panic.
        #[serde(skip_serializing_if = "is_false")]
        pub failed: bool,
    }
}

/// One event of a [`Trace`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A block was allocated.
    Allocate(BlockId),
    /// A block was freed.
    Free(BlockId),
    /// A block became model data of a kind, or with no kind non-model data.
    Mark {
        /// The block.
        block: BlockId,
        /// As [`Block::kind`].
        #[serde(default, skip_serializing_if = "Option::is_none")]
        kind: Option<Kind>,
        /// As [`Block::name`].
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<u32>,
    },
    /// A region began.
    Enter(Boundary),
    /// A region ended.
    Leave(Boundary),
    /// All model data, as in [`Trace::model`]. It stands before a reading at which it has changed.
    Model(ModelBytes),
    /// The last reading of a trace that doesn't end at a boundary.
    Read(Reading),
}

impl Trace {
    /// The most bytes that were in live blocks at once, and the number of events up to the first
    /// such moment.
    pub fn peak(&self) -> (u64, usize) {
        let bytes = |id: BlockId| self.blocks.get(id as usize).map_or(0, |block| block.bytes);
        let mut live = (0..self.alive_at_start)
            .map(bytes)
            .fold(0, u64::saturating_add);
        let mut peak = (live, 0);
        for (index, event) in self.events.iter().enumerate() {
            match *event {
                Event::Allocate(id) => live = live.saturating_add(bytes(id)),
                Event::Free(id) => live = live.saturating_sub(bytes(id)),
                _ => continue,
            }
            if live > peak.0 {
                peak = (live, index + 1);
            }
        }
        peak
    }

    /// The blocks that are alive after so many events, each with the kind that it has then.
    pub fn live_blocks(&self, events: usize) -> impl Iterator<Item = (BlockId, Block)> + use<> {
        let is_at_start = |id| id < self.alive_at_start as usize;
        let mut blocks: Vec<_> = (self.blocks.iter().enumerate())
            .map(|(id, &block)| (is_at_start(id), block))
            .collect();
        for event in self.events.iter().take(events) {
            let entry = event.block().and_then(|id| blocks.get_mut(id as usize));
            match (*event, entry) {
                (Event::Mark { kind, name, .. }, Some((_, block))) => {
                    (block.kind, block.name) = (kind, name);
                }
                (_, Some((is_alive, _))) => *is_alive = matches!(event, Event::Allocate(_)),
                (_, None) => {}
            }
        }
        ((0..).zip(blocks)).filter_map(|(id, (is_alive, block))| is_alive.then_some((id, block)))
    }
}

impl Event {
    /// The block that the event is about.
    pub fn block(&self) -> Option<BlockId> {
        match *self {
            Self::Allocate(block) | Self::Free(block) | Self::Mark { block, .. } => Some(block),
            _ => None,
        }
    }
}
