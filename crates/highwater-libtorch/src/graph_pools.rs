//! Counts the private pools of CUDA graphs.
//!
//! A replay allocates nothing: its temporaries lie in a pool that the capture has set aside, and
//! that nothing else may use. So once a graph is replayed, the part of its pool that holds no
//! tensor counts as one block of that GPU.

use crate::allocators::{Allocator, unsigned};
use crate::ffi::{Device, Pool};
use crate::sync::lock;
use highwater::adapter::{Block, GRAPH_POOLS};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
struct Usage {
    reserved: i64,
    live: i64,
    /// How many live graphs have been replayed in the pool.
    graphs: usize,
    /// The address and the size under which the rest of the pool is reported.
    reported: Option<(u64, u64)>,
}

impl Usage {
    fn withdraw(&mut self, device: Device) {
        if let Some((address, bytes)) = self.reported.take() {
            Allocator::freed(device, address, bytes);
        }
    }

    /// Reports the rest of the pool if its size has changed, and returns the new block.
    fn report(&mut self, device: Device) -> Option<Block> {
        // No real block has so low an address.
        static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(1);
        let bytes = unsigned(self.reserved - self.live);
        if self.reported.map_or(0, |(_, bytes)| bytes) == bytes {
            return None;
        }
        let known = self.reported.map(|(address, _)| address);
        let address = known.unwrap_or_else(|| NEXT_ADDRESS.fetch_add(1, Relaxed));
        self.withdraw(device);
        self.reported = Some((address, bytes));
        Allocator::allocated(device, address, bytes);
        Some(Block::new(device.id(), address, bytes))
    }
}

/// libtorch's allocator takes this lock under its own.
static POOLS: Mutex<BTreeMap<(Pool, Device), Usage>> = Mutex::new(BTreeMap::new());

#[inline(always)]
pub(crate) fn note_use(device: Device, pool: Pool, change: i64) {
    change_usage(device, pool, |usage| {
        usage.live += change;
        // A new tensor takes memory that is reported already.
        change > 0
    });
}

pub(crate) fn note_reserve(device: Device, pool: Pool, change: i64) {
    change_usage(device, pool, |usage| {
        usage.reserved += change;
        change < 0
    });
}

/// `change` returns whether the reported block has become too large. The next replay renews it.
#[inline(always)]
fn change_usage(device: Device, pool: Pool, change: impl FnOnce(&mut Usage) -> bool) {
    if pool != Pool::default() {
        change_private_usage(device, pool, change);
    }
}

#[cold]
fn change_private_usage(device: Device, pool: Pool, change: impl FnOnce(&mut Usage) -> bool) {
    let mut pools = lock(&POOLS);
    let usage = pools.entry((pool, device)).or_default();
    if change(usage) {
        usage.withdraw(device);
    }
    if usage.reserved <= 0 && usage.graphs == 0 {
        pools.remove(&(pool, device));
    }
}

/// A graph's hold on its pool. Without any, PyTorch is free to give the pool's memory back.
#[derive(Debug)]
pub struct GraphPool(Vec<(Pool, Device)>);

impl GraphPool {
    /// `id` is what `CUDAGraph.pool()` returns.
    pub fn new(id: (u64, u64)) -> Self {
        let pool = Pool(id.0, id.1);
        let mut pools = lock(&POOLS);
        let parts = pools.range_mut((pool, Device::HOST)..=(pool, Device(i32::MAX)));
        Self(Vec::from_iter(parts.map(|(key, usage)| {
            usage.graphs += 1;
            *key
        })))
    }

    /// Counts the pool as in use. Call this before each replay.
    pub fn note_replay(&self) {
        for key in &self.0 {
            let block = (lock(&POOLS).get_mut(key)).and_then(|usage| usage.report(key.1));
            // Marking reads the allocator, so it is done outside the lock.
            block.map(|block| block.mark_named(GRAPH_POOLS));
        }
    }
}

impl Drop for GraphPool {
    fn drop(&mut self) {
        // A forked child has no tracker, and must take none of its parent's locks.
        for &(pool, device) in self.0.iter().filter(|_| highwater::is_active()) {
            change_usage(device, pool, |usage| {
                usage.graphs -= 1;
                usage.graphs == 0
            });
        }
    }
}
