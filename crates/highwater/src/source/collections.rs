//! Notices when a `Vec` or a `VecDeque` that may hold tensors doubles its room.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// An item that holds a tensor has a pointer among its first words.
const WORDS_READ: usize = 32;
/// Counts lie below these addresses, and floats above them.
const ADDRESSES: Range<u64> = 1 << 32..1 << 48;

/// One bit for each hash of a place in the code and a size. A temporary collection grows through
/// the same sizes in each step, so only its first growth is reported.
static SEEN: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

/// Has each growth reported once more, for a new tracker.
pub(crate) fn forget_growth() {
    SEEN.iter().for_each(|word| word.store(0, Relaxed));
}

/// Whether a block that has been reallocated is a full collection of pointers, which has grown to
/// `size` for the first time at this place in the code.
///
/// # Safety
///
/// `block` must be the caller's own, with the alignment of `old` and at least its size.
#[inline]
pub(super) unsafe fn has_grown(block: *mut u8, old: Layout, size: usize) -> bool {
    if size != old.size() * 2 || old.align() < align_of::<u64>() {
        return false;
    }
    // The depth of the stack tells most places apart, and needs no stack trace.
    let depth = std::ptr::from_ref(&size).addr();
    let hash = foldhash::fast::FixedState::default().hash_one((depth, size)) as usize;
    let (word, bit) = (&SEEN[hash / 64 % SEEN.len()], 1 << (hash % 64));
    // SAFETY: the caller's promise is the one that is needed.
    let holds_pointers = || unsafe { holds_pointers(block.cast(), old.size() / 8) };
    word.load(Relaxed) & bit == 0 && holds_pointers() && word.fetch_or(bit, Relaxed) & bit == 0
}

/// # Safety
///
/// `block` must be the caller's own, and have so many words.
unsafe fn holds_pointers(block: *mut u64, words: usize) -> bool {
    // SAFETY: the empty assembly counts as writing to the block, so its padding has values afterwards.
    let words = unsafe {
        std::arch::asm!("/* {0} */", in(reg) block, options(nostack, preserves_flags));
        std::slice::from_raw_parts(block, words.min(WORDS_READ))
    };
    // The line tables tell a list of strings only if the crate that compiled its `push` has them.
    let is_string = |&[capacity, start, length]: &[u64; 3]| {
        length <= capacity && capacity < ADDRESSES.start && ADDRESSES.contains(&start)
    };
    let strings = words.as_chunks().0;
    (strings.len() < 2 || !strings.iter().all(is_string))
        && (words.iter()).any(|word| ADDRESSES.contains(word) && word.is_multiple_of(8))
}
