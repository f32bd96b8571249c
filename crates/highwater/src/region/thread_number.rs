//! Small numbers for threads, by which recordings and failures tell them apart.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A number that no thread has, for an asynchronous task.
pub(crate) fn fresh() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// This thread's number. It can still be had while the thread is ending.
pub(crate) fn current() -> u32 {
    thread_local! {
        static NUMBER: Cell<Option<u32>> = const { Cell::new(None) };
    }
    let number = NUMBER.get().unwrap_or_else(fresh);
    NUMBER.set(Some(number));
    number
}
