//! A set of addresses that the global allocator can use: it takes no lock and never allocates.
//!
//! Two facts keep it simple. An address is inserted only while its block is live, so it is never
//! in the set twice. And only the thread that frees the block removes it.

#[cfg(model_check)]
use highwater_models::{AtomicU8, AtomicUsize};
use std::sync::atomic::Ordering::Relaxed;
#[cfg(not(model_check))]
use std::sync::atomic::{AtomicU8, AtomicUsize};

const VACANT: usize = 0;
/// How many neighbouring buckets an address may go to.
const REACH: usize = 2;

/// One cache line.
#[derive(Default)]
#[repr(align(64))]
struct Bucket([AtomicUsize; 8]);

/// Holds up to eight addresses for each bucket. It is all zeros at first, so a `static` one takes
/// memory only where it is used.
pub(crate) struct AddressSet<const BUCKETS: usize> {
    /// For each bucket, how many addresses have it as their first choice. Every free asks the set,
    /// and most are answered from these bytes, which stay in the processor's cache.
    counts: [AtomicU8; BUCKETS],
    buckets: [Bucket; BUCKETS],
}

impl<const BUCKETS: usize> AddressSet<BUCKETS> {
    /// The model checker's atomics can't be constants.
    #[cfg(model_check)]
    pub fn new() -> Self {
        Self {
            counts: std::array::from_fn(|_| AtomicU8::default()),
            buckets: std::array::from_fn(|_| Bucket::default()),
        }
    }

    #[cfg(not(model_check))]
    pub const fn new() -> Self {
        Self {
            counts: [const { AtomicU8::new(0) }; BUCKETS],
            buckets: [const { Bucket([const { AtomicUsize::new(VACANT) }; 8]) }; BUCKETS],
        }
    }

    #[inline]
    fn first_choice(address: usize) -> usize {
        ((address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % BUCKETS
    }

    /// The slots that an address with this first choice may take.
    fn slots(&self, first: usize) -> impl Iterator<Item = &AtomicUsize> {
        (first..first + REACH).flat_map(|index| &self.buckets[index % BUCKETS].0)
    }

    /// Returns false if there is no room for `address`.
    pub fn insert(&self, address: usize) -> bool {
        let first = Self::first_choice(address);
        let has_room = self.slots(first).any(|slot| {
            slot.load(Relaxed) == VACANT
                && (slot.compare_exchange(VACANT, address, Relaxed, Relaxed)).is_ok()
        });
        if has_room {
            self.counts[first].fetch_add(1, Relaxed);
        }
        has_room
    }

    /// Returns whether `address` was in the set.
    #[inline]
    pub fn remove(&self, address: usize) -> bool {
        let first = Self::first_choice(address);
        self.counts[first].load(Relaxed) > 0 && self.search_and_remove(first, address)
    }

    #[inline(never)]
    fn search_and_remove(&self, first: usize, address: usize) -> bool {
        let found = self.slots(first).find(|slot| slot.load(Relaxed) == address);
        if let Some(slot) = found {
            slot.store(VACANT, Relaxed);
            self.counts[first].fetch_sub(1, Relaxed);
        }
        found.is_some()
    }
}

#[cfg(test)]
#[cfg(not(model_check))]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn it_agrees_with_a_plain_set_also_when_it_is_full() {
        let (set, mut plain) = (AddressSet::<8>::new(), BTreeSet::new());
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..100_000 {
            let address = random.usize(1..140) * 16;
            let was_there = plain.remove(&address);
            assert_eq!(set.remove(address), was_there);
            if !was_there && set.insert(address) {
                plain.insert(address);
            } else {
                refused += u32::from(!was_there);
            }
        }
        assert!(refused > 0 && plain.len() > 30);
    }
}
