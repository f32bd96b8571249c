//! A list that only grows, and that any thread reads without a lock.

#[cfg(model_check)]
use highwater_models::{AtomicU32, AtomicUsize, OnceLock};
#[cfg(not(model_check))]
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
#[cfg(not(model_check))]
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// Up to 32 devices, of which one is the main one. A thread that learns an index from
/// [`present`](Self::present) or [`main`](Self::main) finds the device there.
pub(super) struct DeviceList<T, const CAPACITY: usize> {
    slots: [OnceLock<T>; CAPACITY],
    present: AtomicU32,
    main: AtomicUsize,
}

impl<T, const CAPACITY: usize> DeviceList<T, CAPACITY> {
    pub fn new() -> Self {
        const { assert!(CAPACITY <= u32::BITS as usize) };
        Self {
            slots: std::array::from_fn(|_| OnceLock::new()),
            present: AtomicU32::default(),
            main: AtomicUsize::default(),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.slots.get(index)?.get()
    }

    /// A bit for the index of each device.
    #[inline]
    pub fn present(&self) -> u32 {
        self.present.load(Acquire)
    }

    /// The main device's index, which is 0 at first.
    #[inline]
    pub fn main(&self) -> usize {
        self.main.load(Acquire)
    }

    pub fn set_main(&self, index: usize) {
        self.main.store(index, Release);
    }

    /// The index that the next device gets.
    pub fn next_index(&self) -> usize {
        self.present.load(Relaxed).count_ones() as usize
    }

    /// Adds a device. The list must have room, and only one thread may add at a time.
    pub fn push(&self, device: T) {
        let index = self.next_index();
        self.slots[index].get_or_init(|| device);
        self.present.fetch_or(1 << index, Release);
    }
}
