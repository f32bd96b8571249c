//! A trainer that only pretends to allocate, on a device of its own.

use highwater::adapter::{self, BlockEvents, Framework};
use highwater::probe::{Details, Probe, ProbeError, Reading};
use highwater::status::{DeviceStatus, Finding, FindingKind};
use highwater::{DeviceId, Kind, ModelData, Phase, Tracker};
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

pub struct Block {
    address: u64,
    bytes: u64,
}

/// What the simulated allocator tells.
#[derive(Clone, Copy, PartialEq)]
pub enum Reports {
    Blocks,
    Totals,
    /// Totals that include other processes' memory.
    WholeDevice,
}

#[derive(Default)]
struct Memory {
    allocated: u64,
    high: u64,
    details: Details,
}

struct Allocator(Arc<Mutex<Memory>>, Reports);

impl Probe for Allocator {
    fn name(&self) -> &str {
        "simulation"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        let Memory {
            allocated, high, ..
        } = &mut *self.0.lock().unwrap();
        Ok(Reading::new(*allocated).peak(std::mem::replace(high, *allocated)))
    }

    fn details(&mut self) -> Result<Details, ProbeError> {
        Ok(self.0.lock().unwrap().details)
    }

    fn sees_whole_device(&self) -> bool {
        self.1 == Reports::WholeDevice
    }
}

pub struct Run {
    pub framework: Framework,
    pub device: DeviceId,
    tracker: Tracker,
    is_attached: bool,
    memory: Arc<Mutex<Memory>>,
    events: Option<BlockEvents>,
    next_address: u64,
    /// Model data by its block's address, where the allocator reports no blocks.
    counted_by_size: HashMap<u64, ModelData>,
}

impl Run {
    /// A run with 20 MiB of tracked weights.
    pub fn new() -> Self {
        Self::with_weights(Reports::Blocks)
    }

    pub fn without_events() -> Self {
        Self::with_weights(Reports::Totals)
    }

    pub fn with_weights(reports: Reports) -> Self {
        let mut run = Self::empty(reports);
        let weights = run.allocate(20 * MIB);
        run.count(&[weights], Kind::Parameters);
        run
    }

    pub fn empty(reports: Reports) -> Self {
        static DEVICES: AtomicU32 = AtomicU32::new(0);
        let device = DeviceId::Cuda(DEVICES.fetch_add(1, Relaxed));
        let memory = Arc::<Mutex<Memory>>::default();
        let events = adapter::register_probe(device, Allocator(memory.clone(), reports));
        Self {
            framework: Framework::Other,
            device,
            tracker: Tracker::builder().device(device).publish(false).build(),
            is_attached: false,
            memory,
            events: (reports == Reports::Blocks).then_some(events),
            next_address: 0,
            counted_by_size: HashMap::new(),
        }
    }

    /// Several runs take turns on a test's thread.
    fn attached<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let was_attached = std::mem::replace(&mut self.is_attached, true);
        let _attached = (!was_attached).then(|| self.tracker.attach());
        let result = work(self);
        self.is_attached = was_attached;
        result
    }

    pub fn set_details(&self, details: Details) {
        self.memory.lock().unwrap().details = details;
    }

    pub fn allocate(&mut self, bytes: u64) -> Block {
        self.allocate_at(bytes, "model.rs:1")
    }

    pub fn allocate_at(&mut self, bytes: u64, source: &str) -> Block {
        self.attached(|run| {
            let block = run.allocate_unlisted(bytes);
            if let Some(events) = &run.events {
                events.allocated_at(block.address, bytes, || Some(source.into()));
                events.describe(
                    block.address,
                    adapter::Description::tensor(None, [bytes], "u8"),
                );
            }
            block
        })
    }

    pub fn allocate_unlisted(&mut self, bytes: u64) -> Block {
        let mut memory = self.memory.lock().unwrap();
        memory.allocated += bytes;
        memory.high = memory.high.max(memory.allocated);
        self.next_address += 256;
        let address = self.next_address;
        Block { address, bytes }
    }

    pub fn allocate_many(&mut self, count: u64, bytes: u64) -> Vec<Block> {
        (0..count).map(|_| self.allocate(bytes)).collect()
    }

    pub fn free(&mut self, blocks: impl IntoIterator<Item = Block>) {
        for Block { address, bytes } in blocks {
            self.events.iter().for_each(|events| events.freed(address));
            let free = || self.memory.lock().unwrap().allocated -= bytes;
            match self.counted_by_size.remove(&address) {
                Some(mut counted) => counted.free(bytes, free),
                None => free(),
            }
        }
    }

    /// Counts blocks as model data until they are freed.
    pub fn count(&mut self, blocks: &[Block], kind: Kind) {
        self.attached(|run| {
            for &Block { address, bytes } in blocks {
                if run.events.is_some() {
                    assert!(adapter::Block::new(run.device, address, bytes).mark(kind));
                } else {
                    let counted = ModelData::new(run.device, kind);
                    run.counted_by_size
                        .entry(address)
                        .or_insert(counted)
                        .add(bytes);
                }
            }
        })
    }

    pub fn note_gradient(&mut self, name: &str, has_gradient: bool) {
        self.attached(|run| adapter::note_gradient(run.device, name, MIB, has_gradient));
    }

    pub fn step<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.attached(|run| highwater::step(|| Ok::<_, Infallible>(work(run))).unwrap())
    }

    pub fn phase<T>(&mut self, phase: Phase, work: impl FnOnce(&mut Self) -> T) -> T {
        self.attached(|run| highwater::phase(phase, || Ok::<_, Infallible>(work(run))).unwrap())
    }

    pub fn scope<T>(&mut self, path: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        self.attached(|run| highwater::scope(path, || Ok::<_, Infallible>(work(run))).unwrap())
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
            run.count(&gradients, Kind::Gradients);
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
        self.free(gradients);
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
        let events = self.events.as_ref().unwrap();
        events.refused_at(bytes, || Some("refused.rs:1".into()));
        self.verdict().0
    }

    fn status(&self) -> DeviceStatus {
        /// A process has one framework, and the tests run side by side.
        static FRAMEWORK: Mutex<()> = Mutex::new(());
        let _alone = FRAMEWORK.lock().unwrap();
        adapter::set_framework(self.framework);
        self.tracker.status().devices.remove(0)
    }

    pub fn peak(&self) -> u64 {
        self.status().lifetime_peak.unwrap()
    }

    pub fn verdict(&self) -> (Vec<Finding>, Vec<String>) {
        let status = self.status();
        (status.findings, status.notes)
    }

    pub fn finding(&self, kind: FindingKind) -> Option<Finding> {
        of_kind(self.verdict().0, kind)
    }
}

pub fn of_kind(findings: Vec<Finding>, kind: FindingKind) -> Option<Finding> {
    findings.into_iter().find(|finding| finding.kind == kind)
}
