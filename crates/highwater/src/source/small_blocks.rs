//! Follows the heap's unlisted blocks for a few steps, to learn which of them stay.
//!
//! A tensor's header and a graph's nodes are such blocks, wherever the tensor's elements lie.

use super::backtrace::{StackId, capture_with, intern_root};
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use highwater_runtime::{Lock, ProcessLocal, Uncounted};
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The tables never grow, since nothing may be freed under their lock.
const MAX_BLOCKS: usize = 1 << 16;
const MAX_FRAMES: usize = 1 << 21;
/// So many steps' new blocks are noted, and then they must outlive as many more.
const STEPS: u8 = 2;
const MAX_ROOTS: usize = 16;

static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static TABLE: ProcessLocal<Lock<Option<Table>>> = ProcessLocal::new();

thread_local! {
    /// Whether this is the training thread of a watch.
    static IS_NOTING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

#[derive(Clone, Copy)]
struct Block {
    step: u8,
    is_likely: bool,
    order: u64,
    stack: u64,
}

struct Table {
    step: u8,
    noted: u64,
    is_full: bool,
    is_likely: Box<dyn Fn() -> bool + Send>,
    blocks: HashMap<usize, Block, FixedState>,
    /// The part of `frames` for each hash. Most of these stacks are never needed, so they stay out
    /// of the process's table of stacks.
    stacks: HashMap<u64, Range<usize>, FixedState>,
    frames: Vec<usize>,
}

impl Table {
    fn note(&mut self, address: usize, frames: &[usize]) {
        self.is_full |= self.blocks.len().max(self.stacks.len()) == MAX_BLOCKS
            || self.frames.len() + frames.len() > MAX_FRAMES;
        if self.is_full {
            return;
        }
        let stack = FixedState::default().hash_one(frames);
        self.stacks.entry(stack).or_insert_with(|| {
            self.frames.extend_from_slice(frames);
            self.frames.len() - frames.len()..self.frames.len()
        });
        self.noted += 1;
        let (step, is_likely, order) = (self.step, (self.is_likely)(), self.noted);
        self.blocks.insert(
            address,
            Block {
                step,
                is_likely,
                order,
                stack,
            },
        );
    }

    /// The stacks that have left a block in both steps: the likely roots first, and of those the newest.
    fn roots(&self) -> Vec<StackId> {
        let (mut first, second): (Vec<Block>, Vec<Block>) =
            self.blocks.values().partition(|block| block.step == 0);
        let mut repeated: hashbrown::HashSet<_, FixedState> =
            second.iter().map(|it| it.stack).collect();
        first.sort_unstable_by_key(|block| Reverse((block.is_likely, block.order)));
        first.retain(|block| !self.is_full && repeated.remove(&block.stack));
        let intern = |block: &Block| intern_root(&self.frames[self.stacks[&block.stack].clone()]);
        first.iter().take(MAX_ROOTS).filter_map(intern).collect()
    }
}

/// The process's one watch. Use it where the thread's new blocks are uncounted.
#[derive(Debug)]
pub(crate) struct Watch(());

impl Watch {
    /// Begins to note this thread's new blocks, unless another watch is under way. `is_likely` tells
    /// whether a block that is allocated now is likely to be a root. It must not allocate or lock.
    pub fn begin(is_likely: impl Fn() -> bool + Send + 'static) -> Option<Self> {
        if IS_WATCHING.swap(true, Relaxed) {
            return None;
        }
        // A table that is at most half full makes room without growing.
        let table = Table {
            step: 0,
            noted: 0,
            is_full: false,
            is_likely: Box::new(is_likely),
            blocks: HashMap::with_capacity_and_hasher(2 * MAX_BLOCKS, FixedState::default()),
            stacks: HashMap::with_capacity_and_hasher(MAX_BLOCKS, FixedState::default()),
            frames: Vec::with_capacity(MAX_FRAMES),
        };
        *TABLE.lock() = Some(table);
        IS_NOTING.set(true);
        Some(Self(()))
    }

    /// After the last step, returns the stacks of the newest blocks that each step has left.
    pub fn end_step(&self) -> Option<Vec<StackId>> {
        let is_done = |table: &mut Table| {
            table.step += 1;
            IS_NOTING.set(IS_NOTING.get() && table.step < STEPS);
            table.step == 2 * STEPS
        };
        let table = TABLE.lock().take_if(is_done);
        table.map(|table| table.roots())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _table = TABLE.lock().take();
        IS_WATCHING.store(false, Relaxed);
    }
}

/// Call this for a counted block that isn't listed.
#[inline]
pub(super) fn allocated(block: *mut u8) {
    #[cold]
    fn note(address: usize) {
        let _uncounted = Uncounted::begin();
        capture_with(|frames| {
            let mut table = TABLE.get()?.lock();
            (table.as_mut().filter(|table| table.step < STEPS))?.note(address, frames);
            Some(())
        });
    }
    if IS_WATCHING.load(Relaxed) && IS_NOTING.get() {
        note(block.addr());
    }
}

#[inline]
pub(super) fn freed(block: *mut u8) {
    #[cold]
    fn forget(address: usize) -> Option<Block> {
        TABLE.get()?.lock().as_mut()?.blocks.remove(&address)
    }
    if IS_WATCHING.load(Relaxed) {
        forget(block.addr());
    }
}
