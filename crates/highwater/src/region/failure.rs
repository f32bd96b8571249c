//! Follows an error or a panic from the region where it arose to the end of the job.

use super::error_text::ErrorText;
use super::frame::Context;
use super::thread_number;
use crate::accounting::books::Books;
use crate::accounting::device::Device;
use crate::accounting::history::OutOfMemoryRecord;
use crate::accounting::position::Position;
use crate::accounting::snapshot::{FailureRecord, Snapshot};
use crate::source::probe::Details;
use highwater_runtime::Lock;
use highwater_status::{ChunkStatus, DeviceId, ExitReason, unix_now};
use std::sync::Arc;
use std::time::Instant;

/// An error, and how things stood where it arose.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub text: ErrorText,
    /// `None` outside all regions, and where the place is unknown.
    pub position: Option<Position>,
    pub step: Option<u64>,
    /// The thread whose stack knows whether the error was handled, while there is one.
    pub thread: Option<u32>,
    /// For each device's index.
    pub snapshots: Vec<(usize, Arc<Snapshot>)>,
    pub chunks: Option<Arc<ChunkStatus>>,
    /// The index of the device that ran out, or else of the thread's main device.
    device: Option<usize>,
    details: Details,
    at: Instant,
    /// For a panic whose message isn't known yet: the error before it, which it may have unwrapped.
    error_before: Option<Arc<Self>>,
}

impl Failure {
    /// Reads how things stand, for an error that arises in `context`.
    pub fn arising(books: &Books, context: Option<Context>, device: usize) -> Self {
        let snapshots = books.devices.iter().filter_map(|(index, device)| {
            let mut snapshot = device.read(|account, _| account.snapshot_of_failure())?;
            if let Some(context) = context {
                snapshot.position = context.position();
            }
            Some((index, Arc::new(snapshot)))
        });
        Self {
            text: ErrorText::default(),
            position: context.map(|context| context.position()),
            step: context.and_then(|context| context.step),
            thread: Some(thread_number::current()),
            snapshots: snapshots.collect(),
            chunks: books.chunks.status().map(Arc::new),
            device: Some(device),
            details: Details::default(),
            at: Instant::now(),
            error_before: None,
        }
    }

    fn device<'a>(&self, books: &'a Books) -> Option<&'a Device> {
        books.devices.get(self.device?)
    }

    /// How the device at fault stood.
    pub fn snapshot(&self) -> Option<&Arc<Snapshot>> {
        let (_, snapshot) = self
            .snapshots
            .iter()
            .find(|(index, _)| Some(*index) == self.device)?;
        Some(snapshot)
    }

    /// The size that the allocator refused: by its own word, or else by the error's.
    pub fn requested_bytes(&self) -> Option<u64> {
        let refused = self
            .snapshot()
            .and_then(|snapshot| Some(snapshot.refusal?.bytes));
        let bytes = refused.or(self.text.refusal.and_then(|refusal| refusal.bytes));
        bytes.filter(|_| self.text.reason == ExitReason::OutOfMemory)
    }

    /// Makes this the failure that the status shows.
    pub fn show(&self, books: &Books) {
        let (Some(device), Some(snapshot)) = (self.device(books), self.snapshot()) else {
            return;
        };
        let record = FailureRecord {
            reason: self.text.reason,
            at: unix_now() - self.at.elapsed().as_secs_f64(),
            message: self.text.message.clone(),
            requested_bytes: self.requested_bytes(),
            snapshot: Arc::clone(snapshot),
            details: self.details,
        };
        device.with(|account| account.history.failure = Some(record));
    }

    /// Whether this was a lack of memory, and the allocator has refused another request since. The
    /// program has then handled this error, however alike the next one's text is.
    fn has_later_refusal(&self, books: &Books) -> bool {
        let own = self.snapshot().and_then(|snapshot| snapshot.refusal);
        let latest = || self.device(books)?.with(|account| account.refusal())?;
        self.text.reason == ExitReason::OutOfMemory
            && latest().is_some_and(|latest| own.is_none_or(|own| own.number < latest.number))
    }

    fn count_out_of_memory(&mut self, books: &Books) {
        let is_on_host = self.text.refusal.is_some_and(|refusal| refusal.on_host);
        let host = books.devices.index_of(DeviceId::Cpu).filter(|_| is_on_host);
        let refusing = self.snapshots.iter().find(|(_, at)| at.refusal.is_some());
        self.device = host.or(refusing.map(|(index, _)| *index)).or(self.device);
        let Some(device) = self.device(books) else {
            return;
        };
        if device.id() != DeviceId::Cpu {
            crate::source::refresh_gpus();
        } else if self.text.is_refusal_of_cuda() {
            // A full GPU has refused the process its context, and the host is not to blame.
            self.device = None;
            return;
        }
        self.details = device.details();
        if device.probe().observation_point.is_some() {
            // Whatever is open now has only found out about it.
            self.position = None;
            for (_, snapshot) in &mut self.snapshots {
                let snapshot = Arc::make_mut(snapshot);
                snapshot.position = Position::default();
                snapshot.rows.iter_mut().for_each(|row| row.is_open = false);
            }
        }
        let record = OutOfMemoryRecord {
            at: unix_now(),
            position: self.position.unwrap_or_default(),
            requested_bytes: self.requested_bytes(),
        };
        device.with(|account| {
            account.history.ooms += 1;
            account.history.last_oom = Some(record);
        });
    }
}

/// What one job's threads know of each other's failures.
#[derive(Default)]
pub(crate) struct Failures {
    /// The latest failure of any thread, for an error that reaches another through a `join`.
    latest: Lock<Option<Arc<Failure>>>,
    /// The last thread that ended inside a region, and where. `process::exit` ends its thread
    /// before it runs the exit handlers.
    left_open: Lock<Option<(u32, Context)>>,
    /// The last thread that ended just after an error, and that error.
    left_unresolved: Lock<Option<(u32, Arc<Failure>)>>,
}

impl Failures {
    /// The failure that `text` tells of: the one `before` with what is now known, or a new one.
    /// Each out-of-memory error is counted once, however many regions it passes through.
    pub fn follow(
        &self,
        books: &Books,
        before: Option<Arc<Failure>>,
        mut text: ErrorText,
        new: impl FnOnce() -> Failure,
    ) -> Arc<Failure> {
        let is_cause = |failure: &Arc<Failure>| {
            failure.text.leads_to(&text) && !failure.has_later_refusal(books)
        };
        let mut failure = match before {
            Some(cause) if is_cause(&cause) => {
                let unwrapped = cause.error_before.clone().filter(is_cause);
                Arc::unwrap_or_clone(unwrapped.unwrap_or(cause))
            }
            other => Failure {
                // Only one level is kept, or a loop of caught panics would build a chain.
                error_before: other.filter(|other| text.is_panic && !other.text.is_panic),
                ..new()
            },
        };
        let was_out_of_memory = failure.text.reason == ExitReason::OutOfMemory;
        if was_out_of_memory {
            (text.reason, text.refusal) = (ExitReason::OutOfMemory, failure.text.refusal);
        }
        failure.text = text;
        if failure.text.reason == ExitReason::OutOfMemory && !was_out_of_memory {
            failure.count_out_of_memory(books);
            failure.show(books);
        }
        let failure = Arc::new(failure);
        *self.latest.lock() = Some(Arc::clone(&failure));
        failure
    }

    /// The latest failure, if it is another thread's.
    pub fn of_another_thread(&self) -> Option<Arc<Failure>> {
        let this_thread = Some(thread_number::current());
        self.latest
            .lock()
            .clone()
            .filter(|latest| latest.thread != this_thread)
    }

    /// A failure of a worker thread since `step` began, as one of this thread's.
    pub fn of_worker(&self, step: u64, began: Instant) -> Option<Arc<Failure>> {
        let is_in_step =
            |latest: &Arc<Failure>| latest.step.is_none_or(|own| own == step) && latest.at >= began;
        let mut failure = self.of_another_thread().filter(is_in_step)?;
        let own = Arc::make_mut(&mut failure);
        (own.thread, own.step) = (Some(thread_number::current()), Some(step));
        Some(failure)
    }

    /// Keeps a failure whose thread has turned to another tracker. It may yet end the job.
    pub fn adopt(&self, mut failure: Arc<Failure>) {
        Arc::make_mut(&mut failure).thread = None;
        *self.latest.lock() = Some(failure);
    }

    pub fn note_left_open(&self, context: Context) {
        *self.left_open.lock() = Some((thread_number::current(), context));
    }

    pub fn note_left_unresolved(&self, failure: Arc<Failure>) {
        *self.left_unresolved.lock() = Some((thread_number::current(), failure));
    }

    /// The error that came just before this thread ended.
    pub fn left_unresolved_here(&self) -> Option<Arc<Failure>> {
        let (thread, failure) = self.left_unresolved.lock().clone()?;
        (thread == thread_number::current()).then_some(failure)
    }

    /// What this thread had open when it ended.
    pub fn left_open_here(&self) -> Option<Context> {
        let (thread, context) = (*self.left_open.lock())?;
        (thread == thread_number::current()).then_some(context)
    }
}
