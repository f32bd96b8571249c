//! Bookkeeping that stays out of the host's figure.

use highwater_runtime::Uncounted;
use std::ops::Deref;

/// A value whose memory is made, changed and freed unseen by the counting allocator.
#[derive(Default)]
pub(crate) struct Own<T: Default>(T);

impl<T: Default> Own<T> {
    pub(crate) fn new(make: impl FnOnce() -> T) -> Self {
        let _uncounted = Uncounted::begin();
        Self(make())
    }

    pub(crate) fn change<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        let _uncounted = Uncounted::begin();
        change(&mut self.0)
    }
}

impl<T: Default> Deref for Own<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Default> Drop for Own<T> {
    fn drop(&mut self) {
        self.change(|value| drop(std::mem::take(value)));
    }
}
