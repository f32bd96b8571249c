//! The warning about scopes that ran forward and that no backward pass reached.
//!
//! A frozen layer or a detached target network is never reached, and nothing is wrong. So where an
//! optimizer's updates are seen, the warning waits until one of its weights lacks a gradient.

use highwater::ScopeId;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static WATCHED_OPTIMIZERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many scopes were missed, and the last of them, until that has been reported.
    static MISSED: Cell<Option<(usize, ScopeId)>> = const { Cell::new(None) };
    /// Whether an update since the last check has met a weight without a gradient.
    static LACKED_GRADIENT: Cell<bool> = const { Cell::new(false) };
}

/// Stands for an optimizer whose updates are seen, for as long as it lives.
pub(crate) struct WatchedOptimizer(());

impl WatchedOptimizer {
    pub(crate) fn new() -> Self {
        WATCHED_OPTIMIZERS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for WatchedOptimizer {
    fn drop(&mut self) {
        WATCHED_OPTIMIZERS.fetch_sub(1, Relaxed);
    }
}

/// Takes the scopes that a step, or a backward pass outside steps, has missed for the first time.
pub(crate) fn check(missed: &[ScopeId]) {
    let lacked_gradient = LACKED_GRADIENT.replace(false);
    if let Some(&last) = missed.last() {
        MISSED.set(Some((missed.len(), last)));
        if lacked_gradient || WATCHED_OPTIMIZERS.load(Relaxed) == 0 {
            warn();
        }
    }
}

/// Notes that an optimizer has updated while one of its weights has never had a gradient.
pub(crate) fn note_missing_gradient() {
    LACKED_GRADIENT.set(true);
    warn();
}

fn warn() {
    // A scope of an earlier tracker has no path.
    let missed = MISSED
        .take()
        .and_then(|(count, last)| Some((count, last.path()?)));
    if let Some((count, last)) = missed {
        highwater::warn(
            "backward_unreached",
            format_args!(
                "the backward pass didn't reach {count} scope(s) that ran forward, the last of \
                 them {last:?}, so their weights get no gradient. If that is intended, as for a \
                 target network, run them in `evaluate`. Otherwise look for `detach` or one of \
                 candle's fused operations (LayerNorm, RmsNorm, softmax_last_dim, rope), which \
                 have no backward pass: use their `_slow` functions, or `softmax`"
            ),
        );
    }
}
