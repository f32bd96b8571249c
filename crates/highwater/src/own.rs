//! Highwater's own state: kept out of the host's figures, and usable after a panic.

use highwater_runtime::Uncounted;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A value that grows while [`Uncounted`], and so is dropped that way too.
#[derive(Debug, Default)]
pub(crate) struct Own<T: Default>(T);

impl<T: Default> Deref for Own<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Default> DerefMut for Own<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Default> Drop for Own<T> {
    fn drop(&mut self) {
        let _own = Uncounted::begin();
        self.0 = T::default();
    }
}

/// Locks, whether or not a holder has panicked: a figure that is off beats a second panic.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
