//! Holds spans from their end until the sending thread takes them.
//!
//! The SDK's `BatchSpanProcessor` doesn't reveal how many spans it dropped. When it is full it drops
//! the newest span, which is the step's own, because a step ends after its scopes.
//!
//! The queue has one lock, and no other lock is taken while it is held.

use highwater_runtime::warn_process;
use opentelemetry_sdk::trace::SpanData;
use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;

/// Keeps a request under the 20 MiB that the OpenTelemetry Collector takes by default.
const MAX_BATCH_SIZE: usize = 8192;

#[derive(Debug)]
pub(crate) struct Queue {
    size: usize,
    batch_size: usize,
    /// How long a batch waits to fill.
    delay: Duration,
    state: Mutex<State>,
    /// Wakes the sending thread.
    work: Notify,
    /// Wakes the threads that wait for a flush.
    progress: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// The spans are boxed, so that a step copies little when the deque grows.
    waiting: VecDeque<Box<SpanData>>,
    /// How many spans have ever entered the queue.
    admitted: u64,
    /// How many of those have been sent or given up.
    finished: u64,
    /// A thread is waiting until `finished` reaches this number.
    flush_target: u64,
    is_closed: bool,
    /// Whether the last request failed as a whole.
    is_failing: bool,
    /// How many spans have found no room since the last warning about that.
    overflowed: u64,
    counts: Counts,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub exported: u64,
    pub dropped: u64,
}

impl State {
    fn is_flushing(&self) -> bool {
        self.finished < self.flush_target
    }
}

impl Queue {
    pub fn new(size: usize, batch_size: usize, delay: Duration) -> Self {
        Self {
            size,
            batch_size: batch_size.min(size.div_ceil(2)).clamp(1, MAX_BATCH_SIZE),
            delay: delay.max(Duration::from_millis(1)),
            state: Mutex::default(),
            work: Notify::new(),
            progress: Condvar::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a span, or counts it as dropped. It never waits for room.
    pub fn push(&self, span: SpanData) {
        // The last eighth of the queue is kept for steps and phases.
        let is_detail = |key: &str| key == "scope" || key == "chunk.id";
        let room = match (span.attributes.iter()).any(|pair| is_detail(pair.key.as_str())) {
            true => self.size - self.size / 8,
            false => self.size,
        };
        let span = Box::new(span);
        let mut state = self.lock();
        if state.is_closed {
            state.counts.dropped += 1;
            drop(state);
            warn_process(
                "otlp_export",
                "spans are lost, because the `FlushGuard` has been dropped: keep it in a named \
                 variable, such as `_flush`, to the end of `main`",
            );
        } else if state.waiting.len() < room {
            state.waiting.push_back(span);
            state.admitted += 1;
            if state.waiting.len() == self.batch_size {
                drop(state);
                self.work.notify_waiters();
            }
        } else {
            state.counts.dropped += 1;
            state.overflowed += 1;
        }
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        loop {
            // This comes before the check, so that no notification between the two is missed.
            let changed = self.work.notified();
            if condition(&self.lock()) {
                return;
            }
            changed.await;
        }
    }

    /// Whether a thread is waiting for a flush.
    pub fn is_flushing(&self) -> bool {
        self.lock().is_flushing()
    }

    pub async fn until_flushing(&self) {
        self.until(State::is_flushing).await;
    }

    pub async fn until_closed(&self) {
        self.until(|state| state.is_closed).await;
    }

    /// Waits for a full batch, a flush or the end of the delay. The batch may be empty.
    pub async fn next_batch(&self) -> Vec<SpanData> {
        let is_due = |state: &State| state.waiting.len() >= self.batch_size || state.is_flushing();
        let _ = tokio::time::timeout(self.delay, self.until(is_due)).await;
        let mut state = self.lock();
        let count = state.waiting.len().min(self.batch_size);
        let boxes: VecDeque<_> = state.waiting.drain(..count).collect();
        drop(state);
        boxes.into_iter().map(|span| *span).collect()
    }

    /// Records what became of the spans of one request.
    pub fn finish(&self, counts: Counts) {
        let mut state = self.lock();
        // `close` has already counted these spans as dropped.
        if !state.is_closed {
            state.finished += counts.exported + counts.dropped;
            state.counts.exported += counts.exported;
            state.counts.dropped += counts.dropped;
            state.is_failing = counts.exported == 0;
            self.progress.notify_all();
        }
    }

    /// Waits until every span that is queued now has been sent or given up. Returns false if the
    /// time ran out first.
    pub fn flush(&self, limit: Duration) -> bool {
        let target = {
            let mut state = self.lock();
            state.flush_target = state.admitted;
            state.flush_target
        };
        self.work.notify_waiters();
        let waited =
            (self.progress).wait_timeout_while(self.lock(), limit, |state| state.finished < target);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        if state.flush_target == target {
            state.flush_target = 0;
        }
        state.finished >= target
    }

    /// Ends the export, and returns how many spans that leaves unsent.
    pub fn close(&self) -> u64 {
        let mut state = self.lock();
        let unsent = state.admitted - state.finished;
        state.counts.dropped += unsent;
        state.is_closed = true;
        state.waiting = VecDeque::new();
        drop(state);
        self.work.notify_waiters();
        unsent
    }

    /// Warns if spans have found the queue full. `push` doesn't, because it runs inside a step.
    pub fn report_overflow(&self) {
        let mut state = self.lock();
        let spans = std::mem::take(&mut state.overflowed);
        let cure = match state.is_failing {
            true => "the export is failing, as an earlier warning explains",
            false => {
                "raise OTEL_BSP_MAX_QUEUE_SIZE or HIGHWATER_TRACE_EVERY, or use a faster collector"
            }
        };
        drop(state);
        if spans > 0 {
            warn_process(
                "otlp_queue",
                format_args!(
                    "{spans} spans were dropped, because {} were waiting for the collector: {cure}",
                    self.size
                ),
            );
        }
    }

    pub fn counts(&self) -> Counts {
        self.lock().counts
    }
}
