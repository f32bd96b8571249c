//! Remembers which GPU's pool has given out which addresses.
//!
//! A pool keeps its range of addresses, and hands out the same pages again and again. A block on
//! a known page therefore needs no questions to the driver, which cost more than the rest of a hook.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The driver maps memory in pages of 2 MiB.
const PAGE_BITS: u32 = 21;
const ORDINAL_MASK: u64 = (1 << PAGE_BITS) - 1;

/// Each entry holds a page's address, with its GPU's ordinal in the low bits.
static PAGES: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

/// The GPU whose pool has this address. `ask` runs for a page that isn't known.
#[inline]
pub(super) fn owner(address: u64, ask: impl FnOnce() -> Option<u32>) -> Option<u32> {
    let page = address & !ORDINAL_MASK;
    let entry = &PAGES[(page >> PAGE_BITS) as usize % PAGES.len()];
    match entry.load(Relaxed) {
        known if page != 0 && known & !ORDINAL_MASK == page => Some((known & ORDINAL_MASK) as u32),
        _ => ask().inspect(|&ordinal| entry.store(page | u64::from(ordinal), Relaxed)),
    }
}
