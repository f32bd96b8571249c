//! Gives the numbers in traces their entries in the evidence's tables.

use super::places::Lookup;
use crate::accounting::description;
use crate::accounting::log::Refusal;
use crate::accounting::names::ScopeNames;
use crate::accounting::position::Site;
use crate::accounting::summary::Summary;
use crate::source::backtrace::StackId;
use foldhash::fast::FixedState;
use highwater_status::build;
use highwater_status::evidence::{self, Block, DeviceEvidence, Event, Evidence, Trace, TraceKind};
use std::collections::BTreeSet;

type Indices<K> = hashbrown::HashMap<K, u32, FixedState>;

/// Builds one trainer's evidence. The tables get only the entries that are referred to.
pub(super) struct EvidenceBuilder<'a> {
    pub evidence: Evidence,
    scope_names: &'a ScopeNames,
    lookup: &'a Lookup<'a>,
    scopes: Indices<u32>,
    sites: Indices<u32>,
    sources: Indices<String>,
    tensors: Indices<u32>,
    stacks: hashbrown::HashMap<u32, Option<u32>, FixedState>,
}

impl<'a> EvidenceBuilder<'a> {
    pub fn new(trainer: &str, scope_names: &'a ScopeNames, lookup: &'a Lookup<'a>) -> Self {
        let trainer = trainer.to_owned();
        Self {
            evidence: build!(Evidence { trainer }),
            scope_names,
            lookup,
            scopes: Indices::default(),
            sites: Indices::default(),
            sources: Indices::default(),
            tensors: Indices::default(),
            stacks: Default::default(),
        }
    }

    /// Gives one device its traces.
    pub fn add_traces(&mut self, device: &mut DeviceEvidence, summary: &Summary) {
        let failed = summary.failure().map(|failure| &*failure.snapshot);
        let worst = summary.worst.as_ref();
        let is_worst_a_step = worst.is_some_and(|it| it.step.is_some());
        let worst_step = summary.blocks.worst_step.as_ref();
        let traces = [
            (
                TraceKind::Failed,
                failed.and_then(|it| it.blocks.trace.as_ref()),
            ),
            (
                TraceKind::Worst,
                worst.and_then(|it| it.blocks.trace.as_ref()),
            ),
            (TraceKind::Described, summary.blocks.described.as_ref()),
            (
                TraceKind::WorstStep,
                worst_step.filter(|_| !is_worst_a_step),
            ),
            (TraceKind::Typical, summary.blocks.typical.as_ref()),
        ];
        let mut traces: Vec<Trace> = (traces.into_iter())
            .filter_map(|(kind, trace)| {
                let mut trace = Trace::clone(trace?);
                let refusal = failed
                    .filter(|_| kind == TraceKind::Failed)
                    .and_then(|it| it.refusal);
                (trace.kind, trace.refused) = (kind, refusal.map(refused_block));
                Some(trace)
            })
            .collect();
        let blocks = traces
            .iter()
            .flat_map(|it| it.blocks.iter().chain(&it.refused));
        let stacks = blocks.filter_map(|block| StackId::from_number(block.source?));
        self.lookup
            .resolve_for_evidence(stacks.collect::<BTreeSet<_>>());

        let first_name = self.evidence.names.len() as u32;
        self.evidence.names.extend_from_slice(&summary.names);
        (traces.iter_mut()).for_each(|trace| self.number(trace, first_name));
        (device.has_blocks, device.blocks_omitted) =
            (summary.blocks.has_blocks, summary.blocks.omitted);
        device.traces = traces;
    }

    /// Replaces the numbers in a trace by indices. The device's names begin at `first_name`.
    fn number(&mut self, trace: &mut Trace, first_name: u32) {
        let move_name = |name: &mut Option<u32>| *name = name.map(|name| first_name + name);
        for block in trace.blocks.iter_mut().chain(&mut trace.refused) {
            block.site = self.site(block.site);
            block.source = block.source.and_then(|stack| self.stack(stack));
            block.tensor = block.tensor.and_then(|number| self.tensor(number));
            move_name(&mut block.name);
        }
        for event in &mut trace.events {
            match event {
                Event::Enter(it) | Event::Leave(it) => it.site = self.site(it.site),
                Event::Mark { name, .. } => move_name(name),
                _ => {}
            }
        }
    }

    fn site(&mut self, bits: u32) -> u32 {
        if let Some(&index) = self.sites.get(&bits) {
            return index;
        }
        let site = Site::from_bits(bits);
        let site = build!(evidence::Site {
            scope: self.scope(site.position().scope),
            phase: site.position().phase,
            outside_steps: !site.is_in_step(),
        });
        *(self.sites.entry(bits)).or_insert(push(&mut self.evidence.sites, site))
    }

    fn scope(&mut self, id: u32) -> Option<u32> {
        if let Some(&index) = self.scopes.get(&id) {
            return Some(index);
        }
        let name = self.scope_names.get(id)?;
        let scope = build!(evidence::Scope {
            path: name.path.clone(),
            class: self.scope_names.class(&name.path),
            parent: self.scope(name.parent),
            source: name.source.clone().map(|source| self.source(source)),
        });
        Some(*(self.scopes.entry(id)).or_insert(push(&mut self.evidence.scopes, scope)))
    }

    fn stack(&mut self, number: u32) -> Option<u32> {
        if let Some(&index) = self.stacks.get(&number) {
            return index;
        }
        let source = StackId::from_number(number).and_then(|id| self.lookup.known_source(id));
        let index = source.map(|source| self.source(source));
        *self.stacks.entry(number).or_insert(index)
    }

    fn tensor(&mut self, number: u32) -> Option<u32> {
        if let Some(&index) = self.tensors.get(&number) {
            return Some(index);
        }
        let index = push(&mut self.evidence.tensors, description::tensor(number)?);
        Some(*self.tensors.entry(number).or_insert(index))
    }

    fn source(&mut self, source: String) -> u32 {
        let add = |source: &String| push(&mut self.evidence.sources, source.clone());
        *self.sources.entry(source).or_insert_with_key(add)
    }
}

/// Returns the new entry's index.
fn push<T>(table: &mut Vec<T>, entry: T) -> u32 {
    table.push(entry);
    table.len() as u32 - 1
}

fn refused_block(refusal: Refusal) -> Block {
    build!(Block {
        bytes: refusal.bytes,
        site: refusal.site.bits(),
        source: refusal.stack.map(StackId::number),
        tensor: refusal.description.tensor,
        batch_power: refusal.description.batch_power,
    })
}
