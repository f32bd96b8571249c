//! Spans between their end and their request. The SDK's own queue keeps its count of drops to
//! itself, and has one resource for all ranks.

use opentelemetry::Context;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Keeps a request under the 20 MiB that OTLP recommends.
const MAX_BATCH: usize = 8192;

#[derive(Debug)]
pub(crate) struct Queue {
    size: usize,
    batch: usize,
    delay: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// Boxed, so that growing it costs a step little.
    waiting: VecDeque<Box<SpanData>>,
    /// How many spans have ever been let in, and how many of those have been sent or given up.
    admitted: u64,
    settled: u64,
    /// Until this many are settled, someone is waiting, and nothing is put off.
    urgent: u64,
    closed: bool,
    /// Spans that found no room, and that no warning has counted yet.
    overflowed: u64,
    counts: Counts,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub exported: u64,
    pub dropped: u64,
}

impl State {
    fn is_urgent(&self) -> bool {
        self.closed || self.settled < self.urgent
    }
}

impl Queue {
    pub fn new(size: usize, batch: usize, delay: Duration) -> Self {
        Self {
            size,
            batch: batch.min(size.div_ceil(2)).clamp(1, MAX_BATCH),
            delay: delay.max(Duration::from_millis(1)),
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait(&self, limit: Duration, until: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = (self.changed).wait_timeout_while(self.lock(), limit, |state| !until(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn push(&self, span: SpanData) {
        // A step ends after its scopes, so the last eighth is kept for steps and phases.
        let is_detail = |key: &str| key == "scope" || key == "chunk.id";
        let room = match (span.attributes.iter()).any(|pair| is_detail(pair.key.as_str())) {
            true => self.size - self.size / 8,
            false => self.size,
        };
        let span = Box::new(span);
        let mut state = self.lock();
        if state.closed {
            state.counts.dropped += 1;
            drop(state);
            highwater_runtime::warn_process(
                "otlp_export",
                "spans are lost, because the `FlushGuard` has been dropped: keep it in a named \
                 variable, such as `_flush`, to the end of `main`",
            );
        } else if state.waiting.len() < room {
            state.waiting.push_back(span);
            state.admitted += 1;
            if state.waiting.len() == self.batch {
                self.changed.notify_all();
            }
        } else {
            state.counts.dropped += 1;
            state.overflowed += 1;
        }
    }

    /// Waits for a full batch or the delay's end, and takes what there is. `None` once closed.
    pub fn take(&self) -> Option<Vec<SpanData>> {
        let is_due = |state: &State| state.waiting.len() >= self.batch || state.is_urgent();
        let mut state = self.wait(self.delay, is_due);
        let count = state.waiting.len().min(self.batch);
        let boxes: VecDeque<_> = state.waiting.drain(..count).collect();
        let is_open = !state.closed;
        drop(state);
        is_open.then(|| boxes.into_iter().map(|span| *span).collect())
    }

    /// Books the fate of a batch.
    pub fn settle(&self, exported: u64, dropped: u64) {
        let mut state = self.lock();
        // Closing has counted this batch as dropped.
        if !state.closed {
            state.settled += exported + dropped;
            state.counts.exported += exported;
            state.counts.dropped += dropped;
            self.changed.notify_all();
        }
    }

    /// Sleeps, unless someone is waiting for a flush.
    pub fn pause(&self, time: Duration) {
        drop(self.wait(time, State::is_urgent));
    }

    pub fn is_urgent(&self) -> bool {
        self.lock().is_urgent()
    }

    /// Waits until all that is queued now has been sent or given up. False if time ran out.
    pub fn flush(&self, limit: Duration) -> bool {
        let goal = {
            let mut state = self.lock();
            state.urgent = state.admitted;
            state.urgent
        };
        self.changed.notify_all();
        let mut state = self.wait(limit, |state| state.settled >= goal);
        if state.urgent == goal {
            state.urgent = 0;
        }
        state.settled >= goal
    }

    /// Ends the export, and returns how many spans that leaves unsent.
    pub fn close(&self) -> u64 {
        let mut state = self.lock();
        let unsent = state.admitted - state.settled;
        state.counts.dropped += unsent;
        state.closed = true;
        state.waiting = VecDeque::new();
        self.changed.notify_all();
        unsent
    }

    /// Warns if spans have found the queue full. This is for threads that aren't in a step.
    pub fn report_overflow(&self) {
        let spans = std::mem::take(&mut self.lock().overflowed);
        if spans > 0 {
            highwater_runtime::warn_process(
                "otlp_queue",
                format_args!(
                    "{spans} spans were dropped, because {} were waiting for the collector: raise \
                     OTEL_BSP_MAX_QUEUE_SIZE or HIGHWATER_TRACE_EVERY, or use a faster collector",
                    self.size
                ),
            );
        }
    }

    pub fn counts(&self) -> Counts {
        self.lock().counts
    }
}

/// The queue, as the SDK sees it. Flushing is the guard's.
#[derive(Debug)]
pub(crate) struct Intake(pub Arc<Queue>);

impl SpanProcessor for Intake {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.push(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
