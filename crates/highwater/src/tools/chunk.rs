//! One chunk, as its manager reports it.

use crate::accounting::chunks::{ChunkRecord, OperationDetail};
use crate::output::chunk_spans;
use crate::output::spans::mark_failed;
use crate::region::job::Job;
use crate::region::thread::current_job;
use highwater_runtime::uncounted;
use highwater_status::recording::ChunkOp;
use highwater_status::{ChunkState, Place, TensorState};
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use tracing::span::EnteredSpan;

/// A chunk's number, which rises in the order in which a process makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChunkId(u64);

impl Display for ChunkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a release does with a chunk's storage on this rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Storage {
    /// It stays, as on the chunk's owner.
    Kept,
    /// It goes, and the tensors become free.
    Dropped,
}

/// Why [`Chunk::transition`] changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejected {
    /// The change isn't one that [`TensorState::can_become`] allows.
    #[error("a tensor can't go from {from} to {to}")]
    NotAllowed {
        /// The state that the tensor stays in.
        from: TensorState,
        /// The state that was asked for.
        to: TensorState,
    },
    /// The chunk has no tensor with this index.
    #[error("the chunk has no tensor {0}")]
    NoSuchTensor(usize),
}

/// One chunk, as spans, gauges and recordings show it. See the [module](crate::chunk) for an example.
///
/// An operation runs your closure in a span, and takes effect if that returns `Ok`. Whether the
/// operation is allowed is for the manager to say.
pub struct Chunk {
    job: Option<Arc<Job>>,
    record: Arc<ChunkRecord>,
    place: Place,
    tensors: Vec<TensorState>,
    counts: [usize; TensorState::ALL.len()],
}

impl Chunk {
    /// Reports a chunk of `bytes`, padding included, to the current tracker until it is dropped.
    pub fn new(group: &str, bytes: u64, place: Place) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let record = Arc::new(ChunkRecord::new(
            IDS.fetch_add(1, Ordering::Relaxed),
            group,
            bytes,
        ));
        let job = current_job();
        let chunk = Self {
            job,
            record,
            place,
            tensors: Vec::new(),
            counts: Default::default(),
        };
        chunk.announce(ChunkOp::Present, Duration::ZERO, None);
        if let Some(job) = chunk.job() {
            job.books.chunks.add(&chunk.record);
        }
        chunk
    }

    /// Adds a tensor and returns its index. It starts in hold, or free if there is no storage.
    pub fn add_tensor(&mut self, bytes: u64) -> usize {
        let state = if self.place == Place::Nowhere {
            TensorState::Free
        } else {
            TensorState::Hold
        };
        self.tensors.push(state);
        self.counts[state as usize] += 1;
        self.record.add_used(bytes);
        self.tensors.len() - 1
    }

    /// The `chunk.id` of its spans.
    pub fn id(&self) -> ChunkId {
        ChunkId(self.record.id)
    }

    /// Where its storage is.
    #[inline]
    pub fn place(&self) -> Place {
        self.place
    }

    /// Its state, which follows from its place and its tensors.
    #[inline]
    pub fn state(&self) -> ChunkState {
        match () {
            () if self.place == Place::Nowhere => ChunkState::Released,
            () if self.count(TensorState::Compute) > 0 => ChunkState::Compute,
            () if self.count(TensorState::ReadyForReduce) > 0 => ChunkState::ReadyForReduce,
            () if self.count(TensorState::HoldAfterBackward) > 0 => ChunkState::HoldAfterBackward,
            () => ChunkState::Hold,
        }
    }

    /// The state of one tensor.
    #[inline]
    pub fn tensor_state(&self, tensor: usize) -> Option<TensorState> {
        self.tensors.get(tensor).copied()
    }

    /// How many of its tensors are in `state`.
    #[inline]
    pub fn count(&self, state: TensorState) -> usize {
        self.counts[state as usize]
    }

    /// Changes one tensor's state. A change that isn't allowed is counted, and does nothing else.
    pub fn transition(&mut self, tensor: usize, to: TensorState) -> Result<(), Rejected> {
        let from = self
            .tensor_state(tensor)
            .ok_or(Rejected::NoSuchTensor(tensor))?;
        if !from.can_become(to) {
            if let Some(job) = self.job() {
                job.books.chunks.count_rejected(from, to);
            }
            return Err(Rejected::NotAllowed { from, to });
        }
        self.set(tensor, from, to);
        Ok(())
    }

    /// Reports an access: the chunk is on the device after it, and free tensors are in hold. Report
    /// a copy from the host as a move of its own, before this.
    pub fn access<T, E: Display>(&mut self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let change = Some((TensorState::Free, TensorState::Hold));
        self.operate(ChunkOp::Access, Place::Device, change, work, |_| 0)
    }

    /// Reports a release.
    pub fn release<T, E: Display>(
        &mut self,
        storage: Storage,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let (place, change) = match storage {
            Storage::Kept => (self.place, None),
            Storage::Dropped => (Place::Nowhere, Some((TensorState::Hold, TensorState::Free))),
        };
        self.operate(ChunkOp::Release, place, change, work, |_| 0)
    }

    /// Reports a reduce: tensors that were ready for it are in hold after it.
    pub fn reduce<T, E: Display>(&mut self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let change = Some((TensorState::ReadyForReduce, TensorState::Hold));
        self.operate(ChunkOp::Reduce, self.place, change, work, |_| 0)
    }

    /// Reports a move that copies the whole chunk.
    pub fn move_to<T, E: Display>(
        &mut self,
        place: Place,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let bytes = self.record.bytes;
        self.operate(ChunkOp::Move, place, None, work, |_| bytes)
    }

    /// Reports a move that may copy less than the whole chunk: `work` returns how many bytes.
    pub fn move_counting<E: Display>(
        &mut self,
        place: Place,
        work: impl FnOnce() -> Result<u64, E>,
    ) -> Result<u64, E> {
        self.operate(ChunkOp::Move, place, None, work, |&copied| copied)
    }

    fn operate<T, E: Display>(
        &mut self,
        op: ChunkOp,
        place: Place,
        change: Option<(TensorState, TensorState)>,
        work: impl FnOnce() -> Result<T, E>,
        copied: impl FnOnce(&T) -> u64,
    ) -> Result<T, E> {
        let span = self.span(op, self.place.as_str(), place.as_str());
        let began = Instant::now();
        let done = work().inspect_err(|error| {
            if let Some(span) = &span.0 {
                uncounted(|| mark_failed(span, &error.to_string()));
            }
        })?;
        let took = began.elapsed();
        let copied = (op == ChunkOp::Move && place != self.place).then(|| copied(&done));
        if let (Some(job), Some(bytes)) = (self.job(), copied) {
            job.books.chunks.count_move(place, bytes, took);
        }
        self.place = place;
        if let Some((from, to)) = change.filter(|&(from, _)| self.count(from) > 0) {
            for tensor in 0..self.tensors.len() {
                if self.tensors[tensor] == from {
                    self.set(tensor, from, to);
                }
            }
        }
        self.announce(op, took, copied.map(OperationDetail::Copied));
        Ok(done)
    }

    #[inline]
    fn set(&mut self, tensor: usize, from: TensorState, to: TensorState) {
        self.tensors[tensor] = to;
        self.counts[from as usize] -= 1;
        self.counts[to as usize] += 1;
        if let Some(job) = self.job() {
            job.books.chunks.count_made(from, to);
            if chunk_spans::are_transitions_wanted() {
                self.span(ChunkOp::Transition, from.as_str(), to.as_str());
            }
        }
        self.announce(
            ChunkOp::Transition,
            Duration::ZERO,
            Some(OperationDetail::Change(from, to)),
        );
    }

    #[inline]
    fn announce(&self, op: ChunkOp, took: Duration, detail: Option<OperationDetail>) {
        self.record.set_state_and_place(self.state(), self.place);
        if let Some(recorder) = self.job().and_then(|job| job.outputs.recorder.as_ref()) {
            recorder.push_chunk(|| self.record.event(op, took, detail));
        }
    }

    fn span(&self, op: ChunkOp, from: &str, to: &str) -> OperationSpan {
        OperationSpan(self.job().and_then(|job| {
            let device = job.books.devices.get(job.books.devices.main());
            uncounted(|| {
                let span = chunk_spans::new_span(
                    &job.outputs.identity,
                    device,
                    &self.record,
                    op,
                    (from, to),
                );
                (!span.is_disabled()).then(|| span.entered())
            })
        }))
    }

    #[inline]
    fn job(&self) -> Option<&Job> {
        self.job.as_deref().filter(|job| job.is_live())
    }
}

/// Closes its span uncounted, since a subscriber may allocate then.
struct OperationSpan(Option<EnteredSpan>);

impl Drop for OperationSpan {
    fn drop(&mut self) {
        uncounted(|| self.0 = None);
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.place = Place::Nowhere;
        self.announce(ChunkOp::Remove, Duration::ZERO, None);
        if let Some(job) = self.job() {
            job.books.chunks.remove(&self.record);
        }
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk")
            .field("id", &self.record.id)
            .field("group", &self.record.group)
            .field("place", &self.place)
            .field("tensors", &self.tensors)
            .finish_non_exhaustive()
    }
}
