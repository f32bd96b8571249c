//! A collective for ranks on the threads of one process.

use super::{Collective, CollectiveError, DEFAULT_TIMEOUT, Operation, Payload};
use crate::{DType, Error};
use highwater_runtime::Uncounted;
use parking_lot::{Condvar, Mutex};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// One rank of a job whose ranks are threads. Values pass through the host, so the ranks may share
/// a GPU, or have none. Sums are taken in `f32`, in the order of the ranks.
///
/// ```
/// use highwater::Kind;
/// use highwater_chunk::{DType, Error, Group, InProcess, Manager, Memory};
///
/// let ranks = InProcess::world(2).into_iter().map(|rank| {
///     std::thread::spawn(move || -> Result<Vec<f32>, Error> {
///         let builder = Manager::builder(Memory::host()).collective(rank);
///         let mut manager = builder.distributed_storage().build()?;
///         let bias = manager.append(&Group::new("param", Kind::Parameters), "bias", DType::F32, 1)?;
///         if manager.chunk(bias.chunk())?.is_owned() {
///             manager.write(bias, &[7.0_f32])?;
///         }
///         manager.access(bias.chunk())?;
///         manager.read(bias)
///     })
/// });
/// for rank in ranks.collect::<Vec<_>>() {
///     assert_eq!(rank.join().unwrap()?, [7.0]);
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct InProcess {
    rank: u32,
    world_size: u32,
    timeout: Duration,
    shared: Arc<(Mutex<Round>, Condvar)>,
}

/// What all ranks of a round must agree on: operation, chunk, type and elements.
type Call = (Operation, usize, DType, usize);

/// The state of the running operation. Its buffers are Highwater's own, so they are uncounted.
#[derive(Debug, Default)]
struct Round {
    number: u64,
    call: Option<Call>,
    inputs: BTreeMap<u32, Vec<u8>>,
    /// The last round's result, for each rank that has yet to take it.
    results: Vec<Arc<Vec<u8>>>,
    failure: Option<CollectiveError>,
}

impl InProcess {
    /// The ranks of a new job, in order: one for each thread.
    pub fn world(world_size: u32) -> Vec<Self> {
        let shared = Arc::default();
        (0..world_size)
            .map(|rank| Self {
                rank,
                world_size,
                timeout: DEFAULT_TIMEOUT,
                shared: Arc::clone(&shared),
            })
            .collect()
    }

    /// How long this rank waits for the others; 10 minutes by default. A rank that is dropped, as
    /// in a panic, is noticed at once.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    fn run(&mut self, operation: Operation, payload: &mut Payload<'_>) -> Result<(), Error> {
        let (sends, receives) = match operation {
            Operation::Broadcast(root) => (self.rank == root, self.rank != root),
            Operation::Reduce(root) => (true, self.rank == root),
            Operation::AllReduce => (true, true),
        };
        let _uncounted = Uncounted::begin();
        let input = if sends { payload.read()? } else { Vec::new() };
        let call = (operation, payload.position, payload.dtype, payload.elements);
        let result = self.exchange(call, input)?;
        if receives {
            payload.write(&result)?;
        }
        Ok(())
    }

    fn exchange(&self, call: Call, input: Vec<u8>) -> Result<Arc<Vec<u8>>, CollectiveError> {
        let (round, changed) = &*self.shared;
        let mut round = round.lock();
        let number = round.number;
        if *round.call.get_or_insert(call) != call {
            round.failure.get_or_insert(CollectiveError::Mismatch);
        }
        if round.failure.is_none() {
            round.inputs.insert(self.rank, input);
        }
        if round.inputs.len() == self.world_size as usize {
            let result = Arc::new(combine(call, std::mem::take(&mut round.inputs)));
            round.results = vec![result; self.world_size as usize];
            round.call = None;
            round.number += 1;
        }
        let waits = |round: &mut Round| round.number == number && round.failure.is_none();
        changed.wait_while_for(&mut round, waits, self.timeout);
        changed.notify_all();
        if round.number != number {
            return Ok(round.results.pop().expect("there is one for each rank"));
        }
        let timeout = CollectiveError::Timeout(self.timeout);
        Err(round.failure.get_or_insert(timeout).clone())
    }
}

fn combine((operation, _, dtype, elements): Call, mut inputs: BTreeMap<u32, Vec<u8>>) -> Vec<u8> {
    if let Operation::Broadcast(root) = operation {
        return inputs.remove(&root).unwrap_or_default();
    }
    // Minus zero is the one number that leaves every other unchanged.
    let mut sums = vec![-0.0_f32; elements];
    for input in inputs.values() {
        for (sum, element) in sums.iter_mut().zip(input.chunks_exact(dtype.size())) {
            *sum += dtype.decode(element);
        }
    }
    let mut result = inputs.remove(&0).unwrap_or_default();
    for (sum, element) in sums.into_iter().zip(result.chunks_exact_mut(dtype.size())) {
        dtype.encode(sum, element);
    }
    result
}

impl Collective for InProcess {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn world_size(&self) -> u32 {
        self.world_size
    }

    fn broadcast(&mut self, payload: &mut Payload<'_>, root: u32) -> Result<(), Error> {
        self.run(Operation::Broadcast(root), payload)
    }

    fn reduce(&mut self, payload: &mut Payload<'_>, root: u32) -> Result<(), Error> {
        self.run(Operation::Reduce(root), payload)
    }

    fn all_reduce(&mut self, payload: &mut Payload<'_>) -> Result<(), Error> {
        self.run(Operation::AllReduce, payload)
    }
}

impl Drop for InProcess {
    fn drop(&mut self) {
        let (round, changed) = &*self.shared;
        let gone = CollectiveError::Gone(self.rank);
        round.lock().failure.get_or_insert(gone);
        changed.notify_all();
    }
}
