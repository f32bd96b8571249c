//! Block events from the counting allocator.

use super::address_set::AddressSet;
use super::small_blocks;
use std::alloc::Layout;
use std::sync::OnceLock;

/// Smaller blocks are many, and most hold a tensor's header, not its elements.
const MIN_LISTED_BYTES: usize = 512;

/// What the counting allocator reports to. The functions run inside the allocator.
pub(crate) struct Listener {
    pub allocated: fn(address: u64, bytes: u64),
    pub freed: fn(address: u64),
    pub refused: fn(bytes: u64),
    /// A [collection](super::collections) has grown on this thread.
    pub grown: fn(),
}

static LISTENER: OnceLock<Listener> = OnceLock::new();
/// Small blocks whose free is reported all the same, because they hold model data.
static FOLLOWED: AddressSet<{ 1 << 10 }> = AddressSet::new();

/// Starts the events, for the rest of the process's life. Only the first listener counts.
pub(crate) fn listen(listener: Listener) {
    let _ = LISTENER.set(listener);
}

/// Makes sure that the free of a live block is reported. Returns false if it can't be.
pub(crate) fn follow(address: u64, bytes: u64) -> bool {
    let address = address as usize;
    bytes >= MIN_LISTED_BYTES as u64 || {
        FOLLOWED.remove(address);
        FOLLOWED.insert(address)
    }
}

/// A single number is listed too, since a sum of losses is often the root of a kept graph.
#[inline]
fn is_listed(bytes: usize, align: usize) -> bool {
    bytes >= MIN_LISTED_BYTES || (bytes == align && matches!(bytes, 2 | 4))
}

#[inline]
pub(super) fn allocated(block: *mut u8, bytes: usize, align: usize) {
    if !is_listed(bytes, align) {
        small_blocks::allocated(block);
    } else if let Some(listener) = LISTENER.get() {
        (listener.allocated)(block.addr() as u64, bytes as u64);
    }
}

/// Call this before the real free, after which another thread may get the same address.
#[inline]
pub(super) fn freed(block: *mut u8, layout: Layout) {
    let is_small = layout.size() < MIN_LISTED_BYTES;
    if is_small {
        small_blocks::freed(block);
    }
    let was_followed = is_small && FOLLOWED.remove(block.addr());
    if (was_followed || is_listed(layout.size(), layout.align()))
        && let Some(listener) = LISTENER.get()
    {
        (listener.freed)(block.addr() as u64);
    }
}

#[cold]
pub(super) fn grown() {
    if let Some(listener) = LISTENER.get() {
        (listener.grown)();
    }
}

#[cold]
pub(super) fn refused(bytes: usize) {
    if let Some(listener) = LISTENER.get() {
        (listener.refused)(bytes as u64);
    }
}
