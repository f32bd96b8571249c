//! The blocks that are alive at a trace's peak or failure, and when each came and went.

use crate::alike::{common_name, pattern};
use crate::summary::{Part, place_name};
use crate::words::text::{layer, plain};
use highwater_status::evidence::{
    Block, DeviceEvidence, Event, Evidence, Tensor, Trace, TraceKind,
};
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
    let counterparts = counterparts(device, trace);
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
        if let Some(other) = counterparts.get(&(id as usize)) {
            block.tensor = block.tensor.or(other.tensor);
            block.source = block.source.or(other.source);
        }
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
            tensor: alike.and_then(|it| evidence.tensor(&it).cloned()),
            place: alike.and_then(|it| place_name(Some(site(&it).phase), scope.as_deref())),
            source: alike.and_then(|it| entry(&evidence.sources, it.source)),
            lives: blocks.iter().map(life).collect(),
        }
    };
    families.into_iter().map(group).collect()
}

/// Only a few steps have every block's tensor and source. Where this trace allocates as many blocks of
/// one site and size as such a step did, each gets what its counterpart in that step has.
fn counterparts<'a>(device: &'a DeviceEvidence, trace: &Trace) -> HashMap<usize, &'a Block> {
    let by_site_and_size = |trace: &Trace| {
        let mut ids = HashMap::<_, Vec<usize>>::new();
        for (id, block) in (trace.blocks.iter().enumerate()).skip(trace.alive_at_start as usize) {
            ids.entry((block.site, block.bytes)).or_default().push(id);
        }
        ids
    };
    let Some(model) = (device.trace(TraceKind::Described)).or(device.trace(TraceKind::Typical))
    else {
        return HashMap::new();
    };
    let theirs = by_site_and_size(model);
    let pairs = by_site_and_size(trace)
        .into_iter()
        .filter_map(|(key, own)| {
            let theirs = theirs.get(&key)?;
            let is_start = trace.kind == TraceKind::Failed && own.len() < theirs.len();
            let theirs = (own.len() == theirs.len() || is_start).then_some(theirs)?;
            Some(
                own.into_iter()
                    .zip(theirs.iter().map(|&id| &model.blocks[id])),
            )
        });
    // The place of an older block among its like is unknown, so they must all agree.
    let older = (trace.blocks.iter().enumerate()).take(trace.alive_at_start as usize);
    let told = |&id: &usize| (model.blocks[id].tensor, model.blocks[id].source);
    let agreed: HashMap<_, _> = (theirs.iter())
        .filter(|(_, ids)| ids.iter().all(|id| told(id) == told(&ids[0])))
        .map(|(key, ids)| (key, &model.blocks[ids[0]]))
        .collect();
    let older = older.filter_map(|(id, it)| Some((id, *agreed.get(&(it.site, it.bytes))?)));
    pairs.flatten().chain(older).collect()
}
