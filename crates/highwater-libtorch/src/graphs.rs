//! Counts autograd graphs that outlive their step by far, as `total += loss` makes them do.
//!
//! The backward pass frees a graph's tensors, so what piles up is only its nodes, on the C++ heap,
//! where no allocator reports them. Such a graph is reported as one block of the host, and the
//! core then finds the leak as it does any other.

use crate::allocators::Allocator;
use crate::ffi::{Device, SHIM};
use crate::sync::lock;
use highwater::adapter::{AUTOGRAD_GRAPH, enter_scope_at};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A loop's variables hold a graph until they are assigned again, which can take a few updates.
const STEPS_OF_GRACE: u64 = 4;

/// A graph is known by the address of its witness: an object that the shim has hung on one of its
/// nodes, and that reports its own destruction.
struct Graph {
    witness: u64,
    bytes: u64,
    step: u64,
}

struct Graphs {
    step: u64,
    recent: Vec<Graph>,
    /// The sizes of those that have been reported, by their witnesses.
    counted: BTreeMap<u64, u64>,
}

static GRAPHS: Mutex<Graphs> = Mutex::new(Graphs {
    step: 0,
    recent: Vec::new(),
    counted: BTreeMap::new(),
});
/// The running pass's witness, or 0, and the operations that it has run.
static WITNESS: AtomicU64 = AtomicU64::new(0);
static OPERATIONS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn note_operations(count: u64) {
    OPERATIONS.fetch_add(count, Relaxed);
}

/// Call it on the engine's thread, in each operation.
pub(crate) fn find_witness() {
    if WITNESS.load(Relaxed) == 0
        && let Some(witness) = SHIM.get().and_then(|shim| (shim.add_witness)())
    {
        WITNESS.store(witness.get(), Relaxed);
        let graphs = &mut *lock(&GRAPHS);
        graphs.recent.push(Graph {
            witness: witness.get(),
            bytes: 0,
            step: graphs.step,
        });
    }
}

pub(crate) fn end_pass() {
    let (witness, operations) = (WITNESS.swap(0, Relaxed), OPERATIONS.swap(0, Relaxed));
    let recent = &mut lock(&GRAPHS).recent;
    if let Some(graph) = recent.last_mut().filter(|graph| graph.witness == witness) {
        graph.bytes = SHIM.get().map_or(0, |shim| operations * shim.node_bytes);
    }
}

pub(crate) fn freed(witness: u64) {
    let graphs = &mut *lock(&GRAPHS);
    match graphs.counted.remove(&witness) {
        Some(bytes) => Allocator::freed(Device::HOST, witness, bytes),
        None => graphs.recent.retain(|graph| graph.witness != witness),
    }
}

/// Reports the graphs that are overdue. Call it as a step begins, inside that step.
pub(crate) fn begin_step() {
    let mut graphs = lock(&GRAPHS);
    graphs.step += 1;
    let step = graphs.step;
    let is_overdue = |graph: &Graph| graph.step + STEPS_OF_GRACE < step;
    if !graphs.recent.first().is_some_and(is_overdue) {
        return;
    }
    // Entering a scope reads the allocators, so it is done outside this lock.
    drop(graphs);
    let _scope = enter_scope_at(AUTOGRAD_GRAPH, &"");
    let Graphs {
        recent, counted, ..
    } = &mut *lock(&GRAPHS);
    for graph in recent.extract_if(.., |graph| is_overdue(graph)) {
        counted.insert(graph.witness, graph.bytes);
        Allocator::allocated(Device::HOST, graph.witness, graph.bytes);
    }
}
