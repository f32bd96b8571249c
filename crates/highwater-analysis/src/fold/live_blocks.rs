//! The blocks that are alive at a trace's peak or failure, and when each came and went.

use crate::alike::{common_name, pattern};
use crate::summary::{Part, place_name};
use crate::words::text::{layer, plain};
use highwater_status::evidence::{Block, DeviceEvidence, Event, Evidence, Tensor, Trace};
use std::cmp::Reverse;
use std::collections::HashMap;

/// Blocks that differ at most in the numbers of their layers, or all model data of one kind or name.
#[derive(Clone)]
pub struct BlockGroup {
    /// What they count toward. It is never [`Part::Named`], since `name` says that.
    pub part: Part<'static>,
    pub name: Option<String>,
    /// The size of all of them.
    pub bytes: u64,
    /// How many they are. In a shortened trace, one life stands for several.
    pub count: u64,
    pub tensor: Option<Tensor>,
    /// The phase and the layer, with `*` for numbers that differ.
    pub place: Option<String>,
    pub source: Option<String>,
    /// In the order of allocation.
    pub lives: Vec<BlockLife>,
}

/// One block's positions on its timeline.
#[derive(Clone)]
pub struct BlockLife {
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
    /// Its own layer, in [`Names`](super::Names).
    pub scope: Option<u32>,
}

/// The groups of a trace's moment, largest first. `times` has the position of the trace's start, and
/// then that of each event.
pub(super) fn groups(
    evidence: &Evidence,
    device: &DeviceEvidence,
    trace: &Trace,
    times: &[u64],
) -> Vec<BlockGroup> {
    let mut spans = vec![(times[0], u64::MAX); trace.blocks.len()];
    for (event, &time) in trace.events.iter().zip(&times[1..]) {
        match (
            event,
            event.block().and_then(|id| spans.get_mut(id as usize)),
        ) {
            (Event::Allocate(_), Some(span)) => span.0 = time,
            (Event::Free(_), Some(span)) => span.1 = time,
            _ => {}
        }
    }
    let tensors = tensors_by_site_and_size(device);
    let site =
        |block: &Block| (evidence.sites.get(block.site as usize).copied()).unwrap_or_default();
    let class = |block: &Block| {
        evidence
            .scopes
            .get(site(block).scope? as usize)?
            .class
            .as_deref()
    };
    let mut families = HashMap::<_, Vec<_>>::new();
    for (id, mut block) in trace.live_blocks(trace.moment) {
        let told = || *tensors.get(&(block.site, block.bytes))?;
        block.tensor = block.tensor.or_else(told);
        let details = block.kind.is_none().then(|| {
            let place = (
                site(&block).phase,
                pattern(evidence.path(block.site)),
                class(&block),
            );
            (block.origin, place, block.bytes, block.tensor, block.source)
        });
        let family = families.entry((block.kind, block.name, details));
        family.or_default().push((id as usize, block));
    }
    let mut families: Vec<_> = families.into_values().collect();
    let total = |blocks: &[(usize, Block)]| {
        blocks
            .iter()
            .map(|it| it.1.bytes)
            .fold(0, u64::saturating_add)
    };
    families.sort_by_cached_key(|blocks| (Reverse(total(blocks)), blocks[0].0));

    let entry = |table: &[String], index: Option<u32>| Some(plain(table.get(index? as usize)?));
    let group = |blocks: Vec<(usize, Block)>| {
        let first = blocks[0].1;
        let paths = Vec::from_iter(blocks.iter().map(|it| evidence.path(it.1.site)));
        let path = common_name(&paths).unwrap_or_else(|| format!("{} and its like", paths[0]));
        let life = |&(id, block): &(usize, Block)| BlockLife {
            bytes: block.bytes,
            start: spans[id].0,
            end: spans[id].1,
            scope: site(&block).scope,
        };
        let alike = first.kind.is_none().then_some(first);
        let scope = (!path.is_empty()).then(|| layer(&path, class(&first)));
        BlockGroup {
            part: first.kind.map_or(Part::Origin(first.origin), Part::Model),
            name: entry(&evidence.names, first.name),
            bytes: total(&blocks),
            count: blocks.iter().map(|it| 1 + u64::from(it.1.merged)).sum(),
            tensor: alike.and_then(|it| evidence.tensors.get(it.tensor? as usize).cloned()),
            place: alike.and_then(|it| place_name(Some(site(&it).phase), scope.as_deref())),
            source: alike.and_then(|it| entry(&evidence.sources, it.source)),
            lives: blocks.iter().map(life).collect(),
        }
    };
    families.into_iter().map(group).collect()
}

/// Only a few steps are described. Another step's block has a known tensor if all described blocks of
/// its site and size have the same.
fn tensors_by_site_and_size(device: &DeviceEvidence) -> HashMap<(u32, u64), Option<u32>> {
    let mut tensors = HashMap::new();
    let blocks = device.traces.iter().flat_map(|trace| &trace.blocks);
    for block in blocks.filter(|block| block.tensor.is_some()) {
        let known = tensors.entry((block.site, block.bytes));
        known
            .or_insert(block.tensor)
            .take_if(|it| Some(*it) != block.tensor);
    }
    tensors
}
