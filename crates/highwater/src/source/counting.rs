//! The exact probe for the host: a global allocator that counts.
#![allow(unsafe_code)]

use super::address_set::AddressSet;
use super::byte_count::ByteCount;
use super::probe::{Probe, ProbeError, Reading};
use super::{collections, host_events, workspaces};
use highwater_runtime::Uncounted;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

static COUNT: ByteCount = ByteCount::new();
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
static PINNED: AtomicI64 = AtomicI64::new(0);
static HAS_PINNED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The widest alignment that is being tallied, and the sum so far.
    static TALLY: Cell<(usize, i64)> = const { Cell::new((0, 0)) };
}

/// A global allocator that makes the host's figures exact. Without it they are the process's
/// resident memory, sampled.
///
/// It adds one atomic operation to each allocation and each free. Once a tracker has started, it
/// also lists each block of 512 bytes or more, which tells where memory came from. Highwater's own
/// memory isn't counted, and neither is what a thread allocates while it panics.
///
/// [`count_allocations!`](crate::count_allocations) installs it.
#[derive(Debug, Default)]
pub struct CountingAllocator<A = System>(A);

impl CountingAllocator {
    /// Counts for the system's allocator.
    pub const fn new() -> Self {
        Self(System)
    }
}

impl<A> CountingAllocator<A> {
    /// Counts for another allocator, such as jemalloc.
    pub const fn wrap(allocator: A) -> Self {
        Self(allocator)
    }
}

/// Highwater's own blocks, of which a million find room. One that doesn't is counted until its free.
static OWN_BLOCKS: AddressSet<{ 1 << 18 }> = AddressSet::new();

#[inline]
fn count(bytes: i64, align: usize) {
    if COUNT.add(bytes) && !IS_INSTALLED.load(Relaxed) {
        IS_INSTALLED.store(true, Relaxed);
    }
    let (widest, sum) = TALLY.get();
    if align <= widest {
        TALLY.set((widest, sum + bytes));
    }
}

/// Whether this thread's new blocks are the program's. During a panic they aren't: to print a
/// backtrace, Rust loads tens of megabytes of symbols, and never frees them.
#[inline]
fn is_counted() -> bool {
    !Uncounted::is_active() && !std::thread::panicking()
}

#[inline]
fn note_new(block: *mut u8, layout: Layout) -> *mut u8 {
    if block.is_null() {
        note_refused(layout.size());
    } else if is_counted() {
        count(layout.size() as i64, layout.align());
        host_events::allocated(block, layout.size(), layout.align());
        workspaces::allocated(block, layout);
    } else if !OWN_BLOCKS.insert(block.addr()) {
        count(layout.size() as i64, layout.align());
    }
    block
}

/// Inside Highwater this thread may hold a lock that the listener takes.
#[cold]
fn note_refused(bytes: usize) {
    if !Uncounted::is_active() {
        host_events::refused(bytes);
    }
}

// SAFETY: each call goes unchanged to `A`, and the counting doesn't unwind. What it allocates
// itself is uncounted, and so causes no further counting.
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingAllocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `A` needs.
        note_new(unsafe { self.0.alloc(layout) }, layout)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        note_new(unsafe { self.0.alloc_zeroed(layout) }, layout)
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let was_own = OWN_BLOCKS.remove(old.addr());
        if !was_own {
            workspaces::freed(old, layout);
            host_events::freed(old, layout);
        }
        // SAFETY: as above.
        let new = unsafe { self.0.realloc(old, layout, size) };
        let (block, bytes) = match new.is_null() {
            true => (old, layout.size()),
            false => (new, size),
        };
        if !was_own {
            count(bytes as i64 - layout.size() as i64, layout.align());
            if !Uncounted::is_active() {
                host_events::allocated(block, bytes, layout.align());
                // SAFETY: the block is ours until it is returned, and has the old one's contents.
                if unsafe { collections::has_grown(block, layout, bytes) } {
                    host_events::grown();
                }
            }
        } else if !OWN_BLOCKS.insert(block.addr()) {
            count(bytes as i64, layout.align());
        }
        if new.is_null() {
            note_refused(size);
        }
        new
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !OWN_BLOCKS.remove(block.addr()) {
            workspaces::freed(block, layout);
            host_events::freed(block, layout);
            count(-(layout.size() as i64), layout.align());
        }
        // SAFETY: as above.
        unsafe { self.0.dealloc(block, layout) }
    }
}

/// Host memory that doesn't come from the global allocator, such as CUDA's pinned buffers. It
/// counts as allocated, and as pinned, while this lives.
///
/// ```
/// let pinned = highwater::probe::PinnedBytes::new(64 << 20); // beside `cuMemHostAlloc`
/// drop(pinned); // beside `cuMemFreeHost`
/// ```
#[derive(Debug)]
#[must_use = "the bytes stop counting when this is dropped"]
pub struct PinnedBytes(i64);

impl PinnedBytes {
    /// Counts `bytes`.
    pub fn new(bytes: u64) -> Self {
        let bytes = bytes.min(1 << 56) as i64;
        COUNT.add(bytes);
        PINNED.fetch_add(bytes, Relaxed);
        HAS_PINNED.store(true, Relaxed);
        Self(bytes)
    }
}

impl Drop for PinnedBytes {
    fn drop(&mut self) {
        COUNT.add(-self.0);
        PINNED.fetch_sub(self.0, Relaxed);
    }
}

/// The sum of all live [`PinnedBytes`], if there has ever been one.
pub(super) fn pinned() -> Option<u64> {
    (HAS_PINNED.load(Relaxed)).then(|| PINNED.load(Relaxed).cast_unsigned())
}

/// Any program has allocated something by the time that it builds a tracker.
pub(crate) fn is_installed() -> bool {
    IS_INSTALLED.load(Relaxed)
}

/// Runs `work`, and sums the blocks up to an alignment of `widest` that this thread keeps.
pub(crate) fn tally<T>(widest: usize, work: impl FnOnce() -> T) -> (T, u64) {
    struct Restore((usize, i64));
    impl Drop for Restore {
        fn drop(&mut self) {
            let (widest, sum) = self.0;
            TALLY.set((widest, if widest > 0 { sum + TALLY.get().1 } else { 0 }));
        }
    }
    let _outer = Restore(TALLY.replace((widest, 0)));
    let result = work();
    (result, TALLY.get().1.max(0) as u64)
}

/// Reads the counts.
pub(super) struct HeapProbe;

impl Probe for HeapProbe {
    fn name(&self) -> &str {
        "allocator"
    }

    #[inline]
    fn read(&mut self) -> Result<Reading, ProbeError> {
        let (now, peak) = COUNT.read();
        Ok(Reading::new(now).peak(peak))
    }
}
