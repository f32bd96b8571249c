//! Stores each distinct stack once, for the life of the process.
//!
//! The table takes no lock, so that an allocator can use it on any thread at any time.
#![allow(unsafe_code)]

use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

/// The most memory that the stored stacks may take. That is room for about 30,000 usual ones.
const MAX_BYTES: usize = 8 << 20;
/// More room for the few stacks of a leak's roots, which come after autotuning may have filled the rest.
const RESERVE: usize = 256 << 10;
const SLOTS: usize = 1 << 16;
/// Each stack is charged at least this much, so that the slots are never much more than half full.
const MIN_CHARGE: usize = MAX_BYTES / (SLOTS / 2);

/// Identifies a stored stack. Equal stacks have equal identifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(NonZeroU32);

impl StackId {
    pub fn number(self) -> u32 {
        self.0.get()
    }

    /// The inverse of [`number`](Self::number).
    pub fn from_number(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(Self)
    }
}

/// What a [`StackId`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stack<'a> {
    /// Return addresses, with the innermost first.
    Frames(&'a [usize]),
    /// A place that needs no resolving.
    Place(&'a str),
}

enum Entry {
    Frames(Box<[usize]>),
    Place(Box<str>),
}

impl Entry {
    fn as_stack(&self) -> Stack<'_> {
        match self {
            Self::Frames(frames) => Stack::Frames(frames),
            Self::Place(place) => Stack::Place(place),
        }
    }
}

/// A hash set with linear probing. A slot is filled once, and its entry is never freed.
pub(super) struct Table {
    slots: [AtomicPtr<Entry>; SLOTS],
    charged_bytes: AtomicUsize,
}

impl Table {
    pub const fn new() -> Self {
        Self {
            slots: [const { AtomicPtr::new(null_mut()) }; SLOTS],
            charged_bytes: AtomicUsize::new(0),
        }
    }

    /// Returns the stack's identifier, or `None` if the stack is new and the table is full.
    pub fn intern(&self, stack: Stack<'_>) -> Option<StackId> {
        self.intern_within(stack, MAX_BYTES)
    }

    /// Like [`intern`](Self::intern), but it may use the reserve.
    pub fn intern_root(&self, stack: Stack<'_>) -> Option<StackId> {
        self.intern_within(stack, MAX_BYTES + RESERVE)
    }

    #[inline]
    fn intern_within(&self, stack: Stack<'_>, limit: usize) -> Option<StackId> {
        let mut index = foldhash::fast::FixedState::default().hash_one(stack) as usize % SLOTS;
        loop {
            match self.stack_at(index) {
                Some(stored) if stored == stack => {
                    return NonZeroU32::new(index as u32 + 1).map(StackId);
                }
                Some(_) => index = (index + 1) % SLOTS,
                // Another thread may fill the slot first, so the loop looks at it again.
                None => self.fill(index, stack, limit)?,
            }
        }
    }

    pub fn get(&self, id: StackId) -> Option<Stack<'_>> {
        self.stack_at(id.0.get() as usize - 1)
    }

    fn stack_at(&self, index: usize) -> Option<Stack<'_>> {
        // SAFETY: a slot is null, or points to an entry that is never changed or freed.
        unsafe { self.slots[index].load(Acquire).as_ref() }.map(Entry::as_stack)
    }

    /// Stores `stack` in the slot if that is still empty. Returns `None` if the table is full.
    #[cold]
    fn fill(&self, index: usize, stack: Stack<'_>, limit: usize) -> Option<()> {
        let bytes = match stack {
            Stack::Frames(frames) => size_of_val(frames),
            Stack::Place(place) => place.len(),
        };
        let charge = (size_of::<Entry>() + bytes).max(MIN_CHARGE);
        let add = |charged: usize| Some(charged + charge).filter(|total| *total <= limit);
        (self.charged_bytes.fetch_update(Relaxed, Relaxed, add)).ok()?;
        let entry = Box::into_raw(Box::new(match stack {
            Stack::Frames(frames) => Entry::Frames(frames.into()),
            Stack::Place(place) => Entry::Place(place.into()),
        }));
        let stored = self.slots[index].compare_exchange(null_mut(), entry, AcqRel, Acquire);
        if stored.is_err() {
            // SAFETY: the entry came from `Box::into_raw`, and no other thread has seen it.
            drop(unsafe { Box::from_raw(entry) });
            self.charged_bytes.fetch_sub(charge, Relaxed);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_refuses_new_stacks_and_keeps_the_old_ones() {
        static TABLE: Table = Table::new();
        let intern = |number| TABLE.intern(Stack::Frames(&[number]));
        let ids: Vec<StackId> = (0..).map_while(intern).collect();
        assert_eq!(ids.len(), SLOTS / 2);
        assert!(TABLE.intern_root(Stack::Frames(&[1, 2])).is_some());
        for (number, id) in ids.into_iter().enumerate() {
            assert_eq!(intern(number), Some(id));
            assert_eq!(TABLE.get(id), Some(Stack::Frames(&[number])));
        }
    }

    #[test]
    fn threads_that_store_the_same_stacks_get_the_same_identifiers() {
        static TABLE: Table = Table::new();
        let intern_all = || -> Vec<StackId> {
            (0..10_000)
                .map(|number| TABLE.intern(Stack::Frames(&[number, 7])).unwrap())
                .collect()
        };
        let threads = [(); 4].map(|()| std::thread::spawn(intern_all));
        let ids = intern_all();
        for thread in threads {
            assert_eq!(thread.join().unwrap(), ids);
        }
    }
}
