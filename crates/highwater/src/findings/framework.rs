//! The framework whose words the cures use.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// A training framework: see [`set_framework`](crate::adapter::set_framework).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Framework {
    /// Any other framework. Cures use neutral words.
    #[default]
    Other,
    /// candle, through `highwater-candle`.
    Candle,
    /// PyTorch in Python.
    PyTorch,
    /// libtorch in Rust.
    Tch,
    /// burn.
    Burn,
}

static CURRENT: AtomicU8 = AtomicU8::new(Framework::Other as u8);

impl Framework {
    #[inline]
    pub(crate) fn make_current(self) {
        CURRENT.store(self as u8, Relaxed);
    }

    pub(crate) fn current() -> Self {
        let current = CURRENT.load(Relaxed);
        let mut known = [Self::Candle, Self::PyTorch, Self::Tch, Self::Burn].into_iter();
        known
            .find(|&known| known as u8 == current)
            .unwrap_or_default()
    }

    /// Whether its first step allocates workspaces on a GPU that then stay, as cuBLAS's do.
    pub(crate) fn has_workspaces(self) -> bool {
        matches!(self, Self::PyTorch | Self::Tch | Self::Burn)
    }
}
