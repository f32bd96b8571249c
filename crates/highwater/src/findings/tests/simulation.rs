//! A trainer that only pretends to allocate, and drives a real account.

use crate::accounting::account::Account;
use crate::accounting::blocks::shared::Blocks;
use crate::accounting::blocks::stack_budget::Stacks;
use crate::accounting::meter::ProbeInfo;
use crate::accounting::position::Position;
use crate::accounting::region_info::{RegionInfo, Role};
use crate::accounting::summary::Summary;
use crate::accounting::tensors::Weights;
use crate::findings::evidence::{Evidence, Places};
use crate::findings::find_all;
use crate::findings::framework::Framework;
use crate::source::backtrace::{StackId, intern_source, source_of};
use crate::source::built_in::BuiltIn;
use crate::source::probe::{Details, Reading};
use highwater_status::recording::Region;
use highwater_status::{DeviceId, Finding, FindingKind, Kind, Phase};
use std::sync::Arc;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

pub struct Block {
    address: u64,
    bytes: u64,
}

#[derive(Default)]
pub struct Run {
    pub account: Account,
    pub weights: Weights,
    pub details: Details,
    pub built_in: Option<BuiltIn>,
    pub framework: Framework,
    blocks: Arc<Blocks>,
    allocated: u64,
    high: u64,
    next_key: u64,
    steps: u64,
    open: Vec<RegionInfo>,
    paths: Vec<String>,
}

impl Run {
    /// A run with 20 MiB of tracked weights.
    pub fn new() -> Self {
        Self::start(true)
    }

    pub fn without_events() -> Self {
        Self::start(false)
    }

    fn start(has_events: bool) -> Self {
        let mut run = Self::default();
        run.blocks.restart(0, Stacks::Auto);
        run.account
            .restart(0, has_events.then(|| Arc::clone(&run.blocks)));
        run.allocate(20 * MIB);
        run.book(Kind::Parameters, 20 * MIB as i64);
        run
    }

    pub fn allocate(&mut self, bytes: u64) -> Block {
        self.allocate_at(bytes, "model.rs:1")
    }

    pub fn allocate_at(&mut self, bytes: u64, source: &str) -> Block {
        let block = self.allocate_unlisted(bytes);
        self.blocks
            .allocated(block.address, bytes, || intern_source(source));
        block
    }

    pub fn allocate_unlisted(&mut self, bytes: u64) -> Block {
        self.next_key += 1;
        self.allocated += bytes;
        self.high = self.high.max(self.allocated);
        Block {
            address: self.next_key,
            bytes,
        }
    }

    pub fn allocate_many(&mut self, count: u64, bytes: u64) -> Vec<Block> {
        (0..count).map(|_| self.allocate(bytes)).collect()
    }

    pub fn free(&mut self, blocks: impl IntoIterator<Item = Block>) {
        for block in blocks {
            self.blocks.freed(block.address);
            self.allocated -= block.bytes;
        }
    }

    pub fn book(&mut self, kind: Kind, bytes: i64) {
        self.read();
        self.account.reclassify(kind.into(), bytes);
    }

    fn read(&mut self) {
        let peak = std::mem::replace(&mut self.high, self.allocated);
        self.account
            .observe(Reading::new(self.allocated).peak(peak));
    }

    fn region<T>(
        &mut self,
        kind: Region,
        position: Position,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.next_key += 1;
        let parent = self.open.last();
        let info = RegionInfo {
            key: self.next_key,
            parent: parent.map_or(0, |parent| parent.key),
            kind,
            position,
            step: (kind == Region::Step)
                .then_some(self.steps)
                .or(parent.and_then(|parent| parent.step)),
            role: Role::Leader,
            team: 0,
        };
        self.read();
        self.account.enter(info);
        self.open.push(info);
        let result = work(self);
        self.open.pop();
        self.read();
        self.account.leave(info.key, true);
        result
    }

    pub fn step<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let result = self.region(Region::Step, Position::default(), work);
        self.steps += 1;
        result
    }

    pub fn phase<T>(&mut self, phase: Phase, work: impl FnOnce(&mut Self) -> T) -> T {
        self.region(Region::Phase, Position { scope: 0, phase }, work)
    }

    pub fn scope<T>(&mut self, path: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        if !self.paths.iter().any(|known| known == path) {
            self.paths.push(path.to_owned());
        }
        let scope = 1 + self.paths.iter().position(|known| known == path).unwrap() as u32;
        let phase = self
            .open
            .last()
            .map(|open| open.position.phase)
            .unwrap_or_default();
        self.region(Region::Scope, Position { scope, phase }, work)
    }

    /// Eight layers, each of which keeps two blocks of `bytes` in `attn` and one in `mlp`.
    pub fn layers(&mut self, bytes: u64) -> Vec<Block> {
        let mut kept = Vec::new();
        for layer in 0..8 {
            for (part, count) in [("attn", 2), ("mlp", 1)] {
                let path = format!("blocks.{layer}.{part}");
                kept.extend(self.scope(&path, |run| run.allocate_many(count, bytes)));
            }
        }
        kept
    }

    pub fn forward(&mut self, bytes: u64) -> Vec<Block> {
        self.phase(Phase::Forward, |run| run.layers(bytes))
    }

    /// Makes 20 MiB of counted gradients, and frees `graph`.
    pub fn backward(&mut self, graph: Vec<Block>) -> Vec<Block> {
        self.phase(Phase::Backward, |run| {
            let gradients = run.allocate_many(20, MIB);
            run.book(Kind::Gradients, 20 * MIB as i64);
            run.free(graph);
            gradients
        })
    }

    /// Needs so many MiB of temporaries, and frees the gradients.
    pub fn optimize(&mut self, gradients: Vec<Block>, temporaries: u64) {
        self.phase(Phase::Optimizer, |run| {
            let temporaries = run.allocate_many(temporaries, MIB);
            run.free(temporaries);
        });
        self.read();
        self.free(gradients);
        self.book(Kind::Gradients, -20 * MIB as i64);
    }

    /// The phases of a healthy step, whose activations are 24 blocks of `bytes`.
    pub fn train(&mut self, bytes: u64) {
        let graph = self.forward(bytes);
        let gradients = self.backward(graph);
        self.optimize(gradients, 1);
    }

    pub fn healthy_steps(&mut self, count: u64) {
        (0..count).for_each(|_| self.step(|run| run.train(MIB)));
    }

    /// Has the allocator refuse `bytes`, and returns the findings of that moment.
    pub fn refuse(&mut self, bytes: u64) -> Vec<Finding> {
        self.blocks.refused(bytes, || intern_source("refused.rs:1"));
        self.verdict().0
    }

    pub fn verdict(&mut self) -> (Vec<Finding>, Vec<String>) {
        self.read();
        let probe = Arc::new(ProbeInfo {
            built_in: self.built_in,
            ..ProbeInfo::default()
        });
        find_all(&Evidence {
            summary: &Summary::of(&mut self.account, probe, self.details),
            places: &self.paths,
            weights: &self.weights.on(DeviceId::Cuda(0)),
            framework: self.framework,
            is_gpu: true,
            is_last: false,
        })
    }

    pub fn finding(&mut self, kind: FindingKind) -> Option<Finding> {
        of_kind(self.verdict().0, kind)
    }
}

pub fn of_kind(findings: Vec<Finding>, kind: FindingKind) -> Option<Finding> {
    findings.into_iter().find(|finding| finding.kind == kind)
}

impl Places for Vec<String> {
    fn path(&self, scope: u32) -> Option<String> {
        self.get((scope as usize).checked_sub(1)?).cloned()
    }

    fn scope_source(&self, scope: u32) -> Option<String> {
        self.path(scope).map(|_| format!("scopes.rs:{scope}"))
    }

    fn source(&self, stack: StackId) -> Option<String> {
        Some(source_of(stack)?.place)
    }

    fn tensor(&self, bytes: u64) -> Option<String> {
        Some(format!("u8 [{bytes}]"))
    }
}
