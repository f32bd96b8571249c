//! loom's atomics, with a switch that breaks them.
//!
//! The tests include Highwater's own source files, which use these types under `cfg(model_check)`.
//! Each test runs once as the code is written, and once with a [`Fault`] that it must notice.

use loom::sync::atomic;
use std::cell::Cell;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

/// A mistake that the code under test might have made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Every operation on an integer is `Relaxed`.
    NoOrdering,
    /// Fences are left out.
    NoFences,
    /// Each read-modify-write is a load and then a store.
    SplitUpdates,
}

thread_local! {
    /// loom runs all threads of a model on the thread that calls it.
    static FAULT: Cell<Option<Fault>> = const { Cell::new(None) };
}

/// Runs `model` in every interleaving, and with every stale value, that loom can produce.
pub fn check(fault: Option<Fault>, model: fn()) {
    FAULT.set(fault);
    loom::model(model);
}

fn has(fault: Fault) -> bool {
    FAULT.get() == Some(fault)
}

fn weakened(order: Ordering) -> Ordering {
    if has(Fault::NoOrdering) {
        Relaxed
    } else {
        order
    }
}

/// As in `std`.
pub fn fence(order: Ordering) {
    if !has(Fault::NoFences) {
        atomic::fence(order);
    }
}

macro_rules! atomics {
    ($($name:ident($int:ty)),*) => {$(
        /// As in `std`.
        #[derive(Default)]
        pub struct $name(atomic::$name);

        impl $name {
            pub fn load(&self, order: Ordering) -> $int {
                self.0.load(weakened(order))
            }

            pub fn store(&self, value: $int, order: Ordering) {
                self.0.store(value, weakened(order));
            }

            pub fn compare_exchange(
                &self,
                old: $int,
                new: $int,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$int, $int> {
                if !has(Fault::SplitUpdates) {
                    return self.0.compare_exchange(old, new, weakened(success), weakened(failure));
                }
                let found = self.split(|value| if value == old { new } else { value });
                if found == old { Ok(found) } else { Err(found) }
            }

            fn split(&self, change: impl FnOnce($int) -> $int) -> $int {
                let old = self.0.load(Acquire);
                self.0.store(change(old), Release);
                old
            }

            updates! {
                $int:
                swap = |_, new| new,
                fetch_add = <$int>::wrapping_add,
                fetch_sub = <$int>::wrapping_sub,
                fetch_max = <$int>::max,
                fetch_or = std::ops::BitOr::bitor
            }
        }
    )*};
}

macro_rules! updates {
    ($int:ty: $($method:ident = $change:expr),*) => {$(
        pub fn $method(&self, value: $int, order: Ordering) -> $int {
            let change: fn($int, $int) -> $int = $change;
            match has(Fault::SplitUpdates) {
                true => self.split(|old| change(old, value)),
                false => self.0.$method(value, weakened(order)),
            }
        }
    )*};
}

atomics!(
    AtomicI64(i64),
    AtomicU8(u8),
    AtomicU32(u32),
    AtomicU64(u64),
    AtomicUsize(usize)
);

/// `std`'s `OnceLock`, which loom lacks. As there, a thread that isn't ordered after the
/// initialization may still find it empty.
pub struct OnceLock<T> {
    is_set: atomic::AtomicBool,
    value: std::sync::OnceLock<T>,
}

impl<T> OnceLock<T> {
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self {
            is_set: atomic::AtomicBool::new(false),
            value: std::sync::OnceLock::new(),
        }
    }

    pub fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| self.value.get())?
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let value = self.value.get_or_init(make);
        self.is_set.store(true, Release);
        value
    }
}
