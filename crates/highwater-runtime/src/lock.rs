//! The mutex that guards Highwater's own state.

use crate::uncounted::Uncounted;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A mutex for Highwater's own state. What a thread allocates while it holds one is uncounted.
///
/// It ignores poisoning: inside a trainer, a figure that is off is better than a second panic.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

/// Access to the value in a [`Lock`].
#[derive(Debug)]
pub struct LockGuard<'a, T> {
    value: MutexGuard<'a, T>,
    _uncounted: Uncounted,
}

impl<T> Lock<T> {
    /// Wraps `value`.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> LockGuard<'_, T> {
        LockGuard {
            _uncounted: Uncounted::begin(),
            value: self.0.lock().unwrap_or_else(PoisonError::into_inner),
        }
    }
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
