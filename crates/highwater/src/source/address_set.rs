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
/// An address may go to so many neighbouring buckets in each part of the set.
const REACH: usize = 2;
/// The usual alignment of a block.
const UNIT: usize = 16;
/// 2⁶⁴ over the golden ratio. Its multiples spread out evenly.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

/// One cache line.
#[derive(Default)]
#[repr(align(64))]
struct Bucket([AtomicUsize; 8]);

/// Holds up to eight addresses for each bucket. It is all zeros at first, so a `static` one takes
/// memory only where it is used.
pub(crate) struct AddressSet<const BUCKETS: usize, const KEYS: usize = { 1 << 18 }> {
    /// How many addresses have each key. Every free asks the set, and most are answered from these
    /// bytes. Addresses with one key compete for the same slots, so a count can't overflow.
    counts: [AtomicU8; KEYS],
    buckets: [Bucket; BUCKETS],
}

impl<const BUCKETS: usize, const KEYS: usize> AddressSet<BUCKETS, KEYS> {
    /// Where each part begins and ends. They don't overlap, or a full part would fill the next too.
    const PARTS: [(usize, usize); 3] = [
        (0, BUCKETS / 256),
        (BUCKETS / 256, BUCKETS / 8),
        (BUCKETS / 8, BUCKETS),
    ];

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
            counts: [const { AtomicU8::new(0) }; KEYS],
            buckets: [const { Bucket([const { AtomicUsize::new(VACANT) }; 8]) }; BUCKETS],
        }
    }

    /// Neighbours in the heap get neighbouring keys, so their counts share a cache line. Each
    /// stretch of `KEYS` units starts at another key, since an allocator's arenas are all aligned.
    #[inline]
    fn key(address: usize) -> usize {
        let unit = address / UNIT;
        let start = (unit / KEYS).wrapping_mul((SPREAD >> 46) as usize);
        unit.wrapping_add(start) % KEYS
    }

    /// The first of this key's slots that `is_wanted`. The search begins in a small part of the set,
    /// which has room for a usual program's addresses and stays in the processor's cache. A chain of
    /// iterators took several times as long as these loops.
    #[inline(always)]
    fn find(&self, key: usize, is_wanted: impl Fn(&AtomicUsize) -> bool) -> Option<&AtomicUsize> {
        let fraction = (key as u64).wrapping_mul(SPREAD) >> 32;
        for (start, end) in Self::PARTS {
            let first = start + ((fraction * (end - start) as u64) >> 32) as usize;
            for index in first..first + REACH {
                let slots = &self.buckets[index % BUCKETS].0;
                if let Some(slot) = slots.iter().find(|slot| is_wanted(slot)) {
                    return Some(slot);
                }
            }
        }
        None
    }

    /// Returns false if there is no room for `address`.
    pub fn insert(&self, address: usize) -> bool {
        let key = Self::key(address);
        let taken = self.find(key, |slot| {
            slot.load(Relaxed) == VACANT
                && (slot.compare_exchange(VACANT, address, Relaxed, Relaxed)).is_ok()
        });
        if taken.is_some() {
            self.counts[key].fetch_add(1, Relaxed);
        }
        taken.is_some()
    }

    /// Returns whether `address` was in the set.
    #[inline]
    pub fn remove(&self, address: usize) -> bool {
        let key = Self::key(address);
        self.counts[key].load(Relaxed) > 0 && self.search_and_remove(key, address)
    }

    #[inline(never)]
    fn search_and_remove(&self, key: usize, address: usize) -> bool {
        let found = self.find(key, |slot| slot.load(Relaxed) == address);
        if let Some(slot) = found {
            slot.store(VACANT, Relaxed);
            self.counts[key].fetch_sub(1, Relaxed);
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
        let (set, mut plain) = (AddressSet::<8, 64>::new(), BTreeSet::new());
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

    #[test]
    fn a_set_that_is_half_full_takes_the_layouts_of_real_heaps() {
        static SET: AddressSet<{ 1 << 18 }> = AddressSet::new();
        // Small blocks side by side, a size class, whole pages, and 64 arenas with like contents.
        let layouts: [fn(usize) -> usize; 5] = [
            |nth| nth * 32,
            |nth| nth * 80,
            |nth| nth * 1024,
            |nth| nth * 4096 + 16,
            |nth| (nth % 64) * (64 << 20) + nth / 64 * 48,
        ];
        for (number, layout) in layouts.into_iter().enumerate() {
            let addresses = (0..1 << 20).map(|nth| 0x7f00_0000_0000 + layout(nth));
            let taken: Vec<_> =
                (addresses.clone().filter(|&address| SET.insert(address))).collect();
            let first_quarter = addresses.take(1 << 18);
            assert!(
                first_quarter.eq(taken[..1 << 18].iter().copied()),
                "layout {number}"
            );
            let refused = (1 << 20) - taken.len();
            assert!(refused < 1000, "layout {number} has {refused} refusals");
            assert!(taken.into_iter().all(|address| SET.remove(address)));
        }
    }
}
