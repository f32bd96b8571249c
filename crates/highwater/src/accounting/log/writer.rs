//! An account's end of a log. The meter's lock makes its holder the only writer.

use super::heap_search::HeapSearch;
use super::marks::Marks;
use super::stack_budget::{StackBudget, Stacks};
use super::{CaughtUp, Inside, Log, Refusal, growth};
use crate::accounting::fold::entry::Entry;
use crate::accounting::ledger::Line;
use crate::accounting::position::Site;
use highwater_runtime::BackgroundThread;
use highwater_status::ModelBytes;
use rtrb::{Producer, RingBuffer};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The folding thread is woken for so many entries. With a quarter as many, a tight loop of scopes
/// took up to twice as long.
const BATCH: usize = 4096;
/// The most entries that wait.
const MAX_WAITING: usize = 3 * BATCH;

#[derive(Debug)]
pub(crate) struct LogWriter {
    log: Arc<Log>,
    entries: Producer<(u64, Entry)>,
    until_wake: usize,
    heap_search: HeapSearch,
    folding_thread: Arc<BackgroundThread>,
}

impl Default for LogWriter {
    /// The writer of a log of its own, which gets no block events.
    fn default() -> Self {
        Self::new(Arc::default())
    }
}

impl LogWriter {
    /// Takes over a log, once all that it holds has been folded.
    pub fn new(log: Arc<Log>) -> Self {
        let (entries, consumer) = RingBuffer::new(MAX_WAITING);
        log.catch_up().0.entries = Some(consumer);
        Self {
            log,
            entries,
            until_wake: BATCH,
            heap_search: HeapSearch::default(),
            folding_thread: Arc::default(),
        }
    }

    /// Starts to log for the tracker with this serial, and starts the thread that folds the log.
    pub fn start(&self, tracker: u32, stacks: Stacks) {
        self.log.tracker.store(tracker, Relaxed);
        self.log.pass_boundary(Site::default());
        growth::listen(&self.log);
        let log = Arc::clone(&self.log);
        let spawned = self.folding_thread.spawn("highwater-fold", move |thread| {
            while thread.rest(Duration::from_secs(3600)) {
                log.catch_up();
            }
        });
        let (_inside, mut appending) = (Inside::begin(), self.log.appending.lock());
        (appending.marks, appending.budget) = (Marks::default(), StackBudget::new(stacks));
        // Without the thread, the others fold the log whenever it is full.
        appending.folding_thread = spawned.ok().map(|()| Arc::clone(&self.folding_thread));
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    pub fn catch_up(&self) -> CaughtUp<'_> {
        self.log.catch_up()
    }

    #[inline(always)]
    pub fn append(&mut self, entry: Entry) {
        self.until_wake -= 1;
        if self.until_wake == 0 {
            self.hand_over();
        }
        let pushed = (self.entries).push((self.log.event_count.load(Relaxed), entry));
        debug_assert!(pushed.is_ok());
    }

    /// Makes sure that the ring has room for the entries up to the next call.
    #[cold]
    fn hand_over(&mut self) {
        self.until_wake = BATCH;
        match self.entries.slots() < BATCH {
            true => drop(self.catch_up()),
            false => self.folding_thread.wake(),
        }
    }

    /// Tops up the budget for stack traces. `peak` is the run's so far, and `non_model` the step's end.
    pub fn end_step(&mut self, peak: u64, non_model: u64) {
        self.heap_search.end_step(non_model, &self.log);
        let _inside = Inside::begin();
        let events = self.log.event_count.load(Relaxed);
        let wants_suspects = self.log.appending.lock().budget.end_step(peak, events);
        if wants_suspects {
            let fold = self.catch_up();
            self.log.appending.lock().budget.suspect(fold.sites());
        }
    }

    /// Gives the blocks of the running stretch their stack traces.
    pub fn describe_stretch(&self) {
        self.log.appending.lock().budget.describe_stretch();
    }

    /// As [`Log::mark`].
    pub fn mark(
        &self,
        address: u64,
        bytes: u64,
        line: Option<Line>,
    ) -> Option<Option<(Line, u64)>> {
        self.log.mark(address, bytes, line)
    }

    #[inline]
    pub fn has_freed_marks(&self) -> bool {
        self.log.has_freed_marks.load(Relaxed)
    }

    /// For each line, the marked blocks that have been freed since the last call.
    pub fn take_freed_marks(&self) -> Vec<(Line, u64)> {
        let mut appending = self.log.appending.lock();
        self.log.has_freed_marks.store(false, Relaxed);
        std::mem::take(&mut appending.marks.freed)
    }

    /// The marked blocks that have been freed since the latest peak. Unless the allocator tells of its
    /// peaks, only the fold knows.
    pub fn freed_since_peak(&self) -> ModelBytes {
        let told = self
            .log
            .marks_since_peak(&mut self.log.appending.lock())
            .freed_since_peak;
        told.unwrap_or_else(|| self.catch_up().freed_since_peak())
    }

    /// All that unrelated threads have ever allocated, if the allocator reports blocks.
    #[inline]
    pub fn unrelated_bytes(&self) -> Option<u64> {
        (self.log.has_events()).then(|| self.log.unrelated_bytes.load(Relaxed))
    }

    /// What the allocator has refused since the last boundary.
    pub fn refusal(&self) -> Option<Refusal> {
        let last = self.log.appending.lock().last_refusal;
        last.filter(|refusal| refusal.boundaries == self.log.boundaries())
    }
}

impl Drop for LogWriter {
    fn drop(&mut self) {
        // In a forked child, the thread is gone and may have left its lock taken.
        if self.log.process.is_current() {
            self.folding_thread.stop();
        }
    }
}
