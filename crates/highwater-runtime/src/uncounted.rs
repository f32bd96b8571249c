//! Keeps Highwater's own memory out of the trainer's figures.

use std::cell::Cell;
use std::marker::PhantomData;

thread_local! {
    static IS_UNCOUNTED: Cell<bool> = const { Cell::new(false) };
}

/// While this guard lives, the blocks that this thread allocates are Highwater's own.
///
/// The counting allocator remembers such a block by its address, so the block stays uncounted when
/// it grows, and may be freed anywhere. Most code needs no guard, because a [`Lock`](crate::Lock)
/// and a background thread each hold one.
#[derive(Debug)]
pub struct Uncounted {
    was_uncounted: bool,
    _this_thread: PhantomData<*const ()>,
}

impl Uncounted {
    /// Stops counting this thread's new blocks.
    #[inline]
    pub fn begin() -> Self {
        Self {
            was_uncounted: IS_UNCOUNTED.replace(true),
            _this_thread: PhantomData,
        }
    }

    /// Whether this thread is running Highwater's own code.
    #[inline]
    pub fn is_active() -> bool {
        IS_UNCOUNTED.get()
    }
}

impl Drop for Uncounted {
    #[inline]
    fn drop(&mut self) {
        IS_UNCOUNTED.set(self.was_uncounted);
    }
}

/// Runs `work`, and leaves what it allocates on this thread out of the host's figures.
///
/// The memory stays uncounted when it grows later, and may be freed anywhere.
#[inline]
pub fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    let _uncounted = Uncounted::begin();
    work()
}
