//! A lock and a way to append, for the code that runs at each block and each scope.
//!
//! That code finds the processor's caches cold. A mutex is released with an atomic instruction, which
//! waits until the stores before it have fetched their cache lines. That wait was two thirds of the
//! cost of a block's event.

use crate::uncounted::Uncounted;
use spin::mutex::{SpinMutex, SpinMutexGuard};
use spin::relax::Yield;
use std::ops::{Deref, DerefMut};

/// Like [`Lock`](crate::Lock), for work that never waits. It is released with a plain store, and a
/// thread that finds it taken yields in a loop.
#[derive(Debug, Default)]
pub struct ShortLock<T>(SpinMutex<T, Yield>);

/// Access to the value in a [`ShortLock`].
#[derive(Debug)]
pub struct ShortGuard<'a, T> {
    value: SpinMutexGuard<'a, T, Yield>,
    _uncounted: Uncounted,
}

impl<T> ShortLock<T> {
    /// Wraps `value`.
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    /// Waits for the lock.
    #[inline(always)]
    pub fn lock(&self) -> ShortGuard<'_, T> {
        ShortGuard {
            _uncounted: Uncounted::begin(),
            value: self.0.lock(),
        }
    }
}

impl<T> Deref for ShortGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for ShortGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// Appends `item`, and has the processor fetch the place of a later item meanwhile.
#[inline(always)]
pub fn push_and_prefetch<T>(list: &mut Vec<T>, item: T) {
    list.push(item);
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: a prefetch has no effect but on the caches, whatever the address.
    unsafe {
        let end = list.as_ptr_range().end.addr();
        std::arch::asm!("prefetchw [{} + 192]", in(reg) end, options(nomem, nostack, preserves_flags));
    }
}
