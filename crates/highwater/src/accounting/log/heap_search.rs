//! Decides when to look for a leak's root among the heap's small blocks. That slows two steps down,
//! so it is done only for growth that the listed blocks don't explain, and at most three times.

use super::Log;
use crate::source::backtrace::capture;
use crate::source::counting;
use crate::source::small_blocks::Watch;
use highwater_status::Phase;
use std::sync::Arc;

/// Less growth in a step is no leak.
const LEAST_RISE: u64 = 256;
/// A search begins when so many steps have ended higher than all before them.
const RISES: [u64; 3] = [6, 48, 384];

#[derive(Debug, Default)]
pub(super) struct HeapSearch {
    highest: u64,
    rises: u64,
    /// Whether a search is to begin. It waits while that of another device is under way.
    is_due: bool,
    watch: Option<Watch>,
}

impl HeapSearch {
    /// Call this on the training thread, with the device's non-model data.
    #[inline]
    pub fn end_step(&mut self, non_model: u64, log: &Arc<Log>) {
        if let Some(roots) = self.watch.as_ref().and_then(Watch::end_step) {
            self.watch = None;
            log.catch_up().note_small_roots(roots);
        }
        if non_model >= self.highest + LEAST_RISE {
            (self.highest, self.rises) = (non_model, self.rises + 1);
            self.is_due |= RISES.contains(&self.rises) && !log.appending.lock().budget.is_off();
        }
        if self.is_due {
            self.begin(log);
        }
    }

    #[cold]
    fn begin(&mut self, log: &Arc<Log>) {
        let stack = capture();
        let mut fold = log.catch_up();
        fold.note_loop(stack);
        let is_needed = counting::is_installed() && fold.has_unlisted_pile();
        drop(fold);
        // A kept graph also holds the weights' nodes, which a backward pass or an update has made.
        let log = Arc::clone(log);
        let is_likely = move || {
            let phase = log.site_of_thread().0.position().phase;
            !matches!(phase, Phase::Backward | Phase::Optimizer)
        };
        self.watch = is_needed.then(|| Watch::begin(is_likely)).flatten();
        self.is_due = is_needed && self.watch.is_none();
    }
}
