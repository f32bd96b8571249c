//! A set of addresses that the global allocator can use: it takes no lock and never allocates.
//!
//! Two facts keep it simple. An address is inserted only while its block is live, so it is never
//! in the set twice. And only the thread that frees the block removes it.

#[cfg(model_check)]
use highwater_models::AtomicUsize;
#[cfg(not(model_check))]
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const VACANT: usize = 0;
/// How many neighbouring buckets an address may go to.
const REACH: usize = 4;

/// One cache line.
#[derive(Default)]
#[repr(align(64))]
struct Bucket {
    addresses: [AtomicUsize; 7],
    /// How many addresses found this bucket full and went on to a later one.
    overflow: AtomicUsize,
}

/// Holds up to seven addresses for each bucket. It is all zeros at first, so a `static` one takes
/// memory only where it is used.
pub(crate) struct AddressSet<const BUCKETS: usize>([Bucket; BUCKETS]);

impl<const BUCKETS: usize> AddressSet<BUCKETS> {
    /// The model checker's atomics can't be constants.
    #[cfg(model_check)]
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Bucket::default()))
    }

    #[cfg(not(model_check))]
    pub const fn new() -> Self {
        Self(
            [const {
                Bucket {
                    addresses: [const { AtomicUsize::new(VACANT) }; 7],
                    overflow: AtomicUsize::new(0),
                }
            }; BUCKETS],
        )
    }

    #[inline]
    fn bucket(&self, address: usize, distance: usize) -> &Bucket {
        let hash = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        &self.0[(hash as usize + distance) % BUCKETS]
    }

    /// Returns false if there is no room for `address`.
    pub fn insert(&self, address: usize) -> bool {
        let claim = |slot: &AtomicUsize| {
            slot.load(Relaxed) == VACANT
                && (slot.compare_exchange(VACANT, address, Relaxed, Relaxed)).is_ok()
        };
        let has_room =
            |&distance: &usize| self.bucket(address, distance).addresses.iter().any(claim);
        let distance = (0..REACH).find(has_room);
        for passed in 0..distance.unwrap_or(0) {
            self.bucket(address, passed).overflow.fetch_add(1, Relaxed);
        }
        distance.is_some()
    }

    /// Returns whether `address` was in the set.
    #[inline]
    pub fn remove(&self, address: usize) -> bool {
        for distance in 0..REACH {
            let bucket = self.bucket(address, distance);
            let mut slots = bucket.addresses.iter();
            if let Some(slot) = slots.find(|slot| slot.load(Relaxed) == address) {
                slot.store(VACANT, Relaxed);
                for passed in 0..distance {
                    self.bucket(address, passed).overflow.fetch_sub(1, Relaxed);
                }
                return true;
            }
            if bucket.overflow.load(Relaxed) == 0 {
                break;
            }
        }
        false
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
            let address = random.usize(1..120) * 16;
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
