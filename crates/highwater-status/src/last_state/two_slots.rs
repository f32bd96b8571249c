//! A record that is never seen half written, whenever its writer is killed.
//!
//! The record has two slots and a counter. The one writer fills the slot that the counter doesn't
//! point to, and then advances the counter.

#[cfg(model_check)]
use highwater_models::{AtomicU64, fence};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(model_check))]
use std::sync::atomic::{AtomicU64, fence};

/// How often a reader tries before it gives up on a writer that keeps overtaking it.
const ATTEMPTS: usize = 16;

/// Writes the next version. `fill` stores it into the slot, 0 or 1, that it is given.
#[inline]
pub(super) fn write(counter: &AtomicU64, fill: impl FnOnce(usize)) {
    let next = counter.load(Relaxed).wrapping_add(1);
    // The counter must be seen to have left this slot before the slot is seen to change.
    fence(Release);
    fill((next % 2) as usize);
    counter.store(next, Release);
}

/// Returns the counter, and what `copy` has loaded from the slot that it is given.
pub(super) fn read<T>(counter: &AtomicU64, copy: impl Fn(usize) -> T) -> Option<(u64, T)> {
    (0..ATTEMPTS).find_map(|_| {
        let count = counter.load(Acquire);
        let value = copy((count % 2) as usize);
        fence(Acquire);
        (counter.load(Relaxed) == count).then_some((count, value))
    })
}
