//! A whole adapter for a toy framework, whose tensors live in an arena and whose backward pass runs
//! on a thread of its own. It uses nothing but Highwater's public API.

use highwater::adapter::{Block, BlockEvents, Context, Tape, register_probe};
use highwater::probe::{Probe, ProbeError, Reading};
use highwater::{DeviceId, Kind, Phase, Tracker};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const DEVICE: DeviceId = DeviceId::Cuda(7);
static USED: AtomicU64 = AtomicU64::new(0);
static HIGH: AtomicU64 = AtomicU64::new(0);
/// The framework's counter. A tensor's number is its address too.
static NEXT: AtomicU64 = AtomicU64::new(1);
static EVENTS: LazyLock<BlockEvents> = LazyLock::new(|| register_probe(DEVICE, Arena));

struct Arena;

impl Probe for Arena {
    fn name(&self) -> &str {
        "arena"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        Ok(Reading::new(USED.load(SeqCst)).peak(HIGH.swap(0, SeqCst)))
    }
}

/// A number and a size.
struct Tensor(u64, u64);

impl Tensor {
    fn new(bytes: u64) -> Self {
        let number = NEXT.fetch_add(1, SeqCst);
        EVENTS.allocated(number, bytes);
        HIGH.fetch_max(USED.fetch_add(bytes, SeqCst) + bytes, SeqCst);
        Self(number, bytes)
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        EVENTS.freed(self.0);
        USED.fetch_sub(self.1, SeqCst);
    }
}

fn track(weight: &Tensor) {
    Block::new(DEVICE, weight.0, weight.1).mark(Kind::Parameters);
}

#[track_caller]
fn scope<T>(tape: &mut Tape, name: &str, work: impl FnOnce() -> T) -> T {
    highwater::imply_phase(Phase::Forward);
    let guard = highwater::enter_scope(name);
    let call = tape.open(NEXT.load(SeqCst), guard.scope_id(), ());
    let result = work();
    call.inspect(|&call| tape.close(call, NEXT.load(SeqCst)));
    result
}

/// Each activation's gradient takes twice its size, in the scope that made the activation.
fn backward(tape: &Tape, graph: Vec<Tensor>) {
    let _phase = highwater::enter_phase(Phase::Backward);
    let context = Context::current();
    let engine = || {
        let _entered = context.enter();
        for activation in graph.into_iter().rev() {
            let scope = tape.owner(activation.0).and_then(|call| tape.scope(call));
            let _open = scope.map(|scope| scope.enter());
            drop(Tensor::new(2 * activation.1));
        }
    };
    std::thread::scope(|threads| drop(threads.spawn(engine)));
}

fn main() {
    let tracker = Tracker::builder().publish(false).build();
    let (_attached, mut tape) = (tracker.attach(), Tape::default());
    let weight = Tensor::new(1000);
    track(&weight);
    for _ in 0..3 {
        let _step = highwater::enter_step();
        let layers = [("attn", 300), ("mlp", 500)];
        let graph = layers.map(|(name, bytes)| scope(&mut tape, name, || Tensor::new(bytes)));
        backward(&tape, graph.into());
        tape.forget_ended();
    }
    let peak = tracker
        .status()
        .devices
        .remove(0)
        .worst
        .expect("the arena is measured");
    let (at, origins) = (peak.location, peak.origins.unwrap_or_default());
    println!("{} bytes in {} {}", peak.allocated, at.phase, at.scope);
    println!("{:?}\n{origins:?}", peak.model);
}
