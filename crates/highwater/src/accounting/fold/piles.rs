//! Finds the root of what a loop leaves behind, and the collections that grow in step with it.
//!
//! Each round of the loop leaves blocks with the same stack traces, in the same order. The last of
//! them is the root: a graph keeps only what was made before the tensor that the program keeps.

use super::Fold;
use super::table::{Block, BlockTable, Time};
use crate::source::backtrace::StackId;
use highwater_status::{Origin, OriginBytes, Phase};
use std::collections::BTreeMap;

/// The origins that can pile up: over steps, and over the batches of a loop outside them.
const ORIGINS: [Origin; 4] = [Origin::Earlier, Origin::Eval, Origin::Other, Origin::Setup];
/// Fewer blocks outside steps aren't worth a search.
const LEAST_BLOCKS: u32 = 8;
const MAX_COLLECTIONS: usize = 4096;
/// A collection that has grown only once has outgrown its first room, for four items.
const MOST_ROUNDS_BEFORE_GROWTH: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Root {
    pub stack: StackId,
    /// What one round leaves.
    pub blocks: u64,
    bytes: u64,
}

/// What is known of the largest pile of one origin.
#[derive(Debug)]
pub(crate) struct Pile {
    pub origin: Origin,
    pub root: Option<Root>,
    /// The newest of the small blocks that each step leaves, if the pile is mostly unlisted.
    pub small_roots: Vec<StackId>,
    /// The stack traces at which collections grew in step with it.
    pub collections: Vec<StackId>,
}

#[derive(Debug, Default)]
pub(super) struct Piles {
    /// The size of each pile at its last search. The next comes when it has grown by a quarter.
    searched: OriginBytes,
    roots: BTreeMap<Origin, Root>,
    /// For each collection, the piles' sizes when it last grew, and the time before that.
    collections: BTreeMap<StackId, (OriginBytes, Option<OriginBytes>)>,
    small_roots: Vec<StackId>,
    /// The origins at the last step's end, which may be an estimate.
    at_step_end: OriginBytes,
    /// When that step ended, and how many had then.
    step_ended: Time,
    steps: u64,
    /// Stack traces from the backward pass and from a step's end.
    in_backward: Option<StackId>,
    at_step: Option<StackId>,
}

impl Piles {
    /// Call this after the table has listed a new block.
    #[inline]
    pub fn note_block(&mut self, block: &Block, table: &BlockTable) {
        match block.site.position().phase {
            Phase::Backward => self.in_backward = self.in_backward.or(block.stack),
            phase @ (Phase::Eval | Phase::Other) => self.note_outside_passes(phase, table),
            _ => {}
        }
    }

    fn note_outside_passes(&mut self, phase: Phase, table: &BlockTable) {
        let origin = table.ages.origin_of_new(phase);
        if table.sums.counts[phase as usize] >= LEAST_BLOCKS
            && self.is_due(origin, table.sums.origins[origin])
        {
            // A smaller pile's root may be a layer's output, from before the batches repeated.
            self.roots.remove(&origin);
            let root = find_root(table, origin, 1);
            self.roots.extend(root.map(|root| (origin, root)));
        }
    }

    /// Call this before the table makes the step's blocks old.
    pub fn end_step(&mut self, origins: OriginBytes, table: &BlockTable) {
        let duration = table.now - std::mem::replace(&mut self.step_ended, table.now);
        (self.at_step_end, self.steps) = (origins, self.steps + 1);
        // Only some steps get stack traces, so a root stands until another is found.
        if self.is_due(Origin::Earlier, self.left_by_steps())
            && let Some(root) = find_root(table, Origin::Earlier, duration / 4 * 3)
        {
            self.roots.insert(Origin::Earlier, root);
        }
    }

    fn left_by_steps(&self) -> u64 {
        self.at_step_end[Origin::Earlier] + self.at_step_end[Origin::Unknown]
    }

    fn is_due(&mut self, origin: Origin, bytes: u64) -> bool {
        let searched = &mut self.searched[origin];
        let is_due = bytes.saturating_sub(*searched) > *searched / 4;
        *searched = if is_due { bytes } else { *searched };
        is_due
    }

    /// Stack traces whose outer frames are those of the training loop, the deepest first.
    pub fn loop_stacks(&self) -> Vec<StackId> {
        self.in_backward.into_iter().chain(self.at_step).collect()
    }

    pub fn all(&self) -> Vec<Pile> {
        let pile = |origin| {
            let (most, is_of_steps) = (self.searched[origin], origin == Origin::Earlier);
            let small_roots =
                Vec::from_iter(self.small_roots.iter().filter(|_| is_of_steps).copied());
            let root = self
                .roots
                .get(&origin)
                .copied()
                .filter(|_| small_roots.is_empty());
            let of_steps = is_of_steps.then(|| most / self.steps.max(1));
            let round = root.map(|root| root.bytes).or(of_steps)?.max(1);
            let is_in_step = |(last, before): &(OriginBytes, Option<OriginBytes>)| {
                let gain = last[origin].saturating_sub(before.map_or(0, |it| it[origin]));
                let may_be_first = before.is_some() || gain / round <= MOST_ROUNDS_BEFORE_GROWTH;
                // A collection doubles its room, so it last grew when the pile had half its size.
                gain / round >= 2 && may_be_first && last[origin] >= most / 3
            };
            let collections = self.collections.iter().filter(|it| is_in_step(it.1));
            Some(Pile {
                origin,
                root,
                small_roots,
                collections: collections.map(|it| *it.0).collect(),
            })
        };
        ORIGINS.into_iter().filter_map(pile).collect()
    }
}

impl Fold {
    /// Whether the listed blocks fail to explain what the steps have left.
    pub fn has_unlisted_pile(&self) -> bool {
        let origins = &self.piles.at_step_end;
        !self.piles.roots.contains_key(&Origin::Earlier)
            || origins[Origin::Unknown] > origins[Origin::Earlier]
    }

    /// Takes a stack trace from the end of a step.
    pub fn note_loop(&mut self, stack: Option<StackId>) {
        self.piles.at_step = stack;
    }

    pub fn note_small_roots(&mut self, stacks: Vec<StackId>) {
        self.piles.small_roots = stacks;
    }

    /// Notes that a collection has just grown at this stack trace.
    pub fn note_collection(&mut self, stack: StackId) {
        let (piles, mut sizes) = (&mut self.piles, self.table.sums.origins);
        sizes[Origin::Earlier] = piles.left_by_steps();
        let before = piles.collections.get(&stack).map(|it| it.0);
        if before.is_some() || piles.collections.len() < MAX_COLLECTIONS {
            piles.collections.insert(stack, (sizes, before));
        }
    }
}

/// Finds the root of the live blocks of one origin. A stack trace belongs to the loop if its blocks
/// lie at least `round` apart in time.
fn find_root(table: &BlockTable, origin: Origin, round: Time) -> Option<Root> {
    let origin_of = |block: &Block| block.line.is_none().then(|| table.ages.origin(block));
    let mut spans = BTreeMap::<StackId, (Time, Time)>::new();
    let mut blocks: Vec<Block> = (table.iter().map(|it| it.1))
        .filter(|block| [Some(origin), Some(Origin::Setup)].contains(&origin_of(block)))
        .collect();
    blocks.sort_unstable_by_key(|block| block.allocated_at);
    for (stack, block) in blocks.iter().filter_map(|it| Some((it.stack?, it))) {
        // The first step's batch may be from before that step, and so count as `setup`.
        let span = spans.entry(stack).or_insert((block.allocated_at, 0));
        if origin_of(block) == Some(origin) {
            span.1 = block.allocated_at;
        }
    }
    spans.retain(|_, (first, last)| *last >= *first + round.max(1));
    blocks.retain(|block| match block.stack {
        Some(stack) => spans.contains_key(&stack),
        None => origin_of(block) == Some(origin),
    });

    // What first appears in the newer half comes and goes, and is no part of the pile.
    let is_first = |block: &Block| block.stack.map(|it| spans[&it].0) == Some(block.allocated_at);
    let older = blocks.get(..=blocks.len() / 2)?;
    let (start, end) = (
        older.iter().position(is_first)?,
        older.iter().rposition(is_first)?,
    );
    // Unless the next round is seen to follow, the true root may be a block without a stack trace.
    let end_of_round = |is_root: &dyn Fn(Option<StackId>) -> bool| {
        let is_last = |two: &[Block]| is_root(two[0].stack) && two[1].stack == blocks[start].stack;
        Some(end + blocks[end..].windows(2).position(is_last)?)
    };
    // The last of several alike layers has the stack traces of the first.
    let last = end_of_round(&|it| it == blocks[end].stack).or(end_of_round(&|it| it.is_some()))?;
    let round = &blocks[start..=last];
    Some(Root {
        stack: blocks[last].stack?,
        blocks: round.len() as u64,
        bytes: round.iter().map(|block| block.bytes).sum(),
    })
}
