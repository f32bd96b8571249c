//! The order in which a trainer drives its chunks.

mod forecast;
mod gaps;
mod gradient;
mod limit;
mod residence;

pub use gradient::Gradient;

use crate::{Error, Manager, Place, Placement, Refusal, TensorId, TensorState};
use forecast::Forecast;
use highwater::{Collector, Phase, Profile};
use std::collections::{BTreeMap, HashMap};

/// Drives a [`Manager`] from a trainer's hooks: tensor states, periods, eviction, access, fetching
/// ahead, reduce and release.
///
/// The first step is the warm-up, from which a [`Collector`] learns the order of chunks and the
/// non-model data of each period. Outside a step, as in evaluation, chunks are placed and nothing
/// is learnt.
///
/// ```
/// use highwater::{Kind, Phase};
/// use highwater_chunk::{DType, Group, Intent, Manager, Memory, Placement, Scheduler};
///
/// // Eight layers with a chunk of 4 KiB each, and room on the device for three.
/// let placement = Placement::Budget(3 * 4096);
/// let builder = Manager::builder(Memory::host()).initial_place(placement.initial_place());
/// let mut manager = builder.build()?;
/// let parameters = Group::new("param", Kind::Parameters);
/// let mut layers = Vec::new();
/// for name in (0..8).map(|layer| format!("layers.{layer}")) {
///     layers.push((manager.append(&parameters, &name, DType::F32, 1024)?, name));
/// }
///
/// let mut scheduler = Scheduler::new(manager, placement);
/// for _ in 0..2 {
///     scheduler.begin_step()?;
///     for (weight, name) in &layers {
///         scheduler.before(name, Phase::Forward, &[*weight])?;
///         let lease = scheduler.manager_mut().lend(*weight, Intent::Read)?;
///         // The layer computes on `lease.address()` here.
///         drop(lease);
///         scheduler.after(Phase::Forward, &[*weight])?;
///         assert!(scheduler.manager().totals().device <= 3 * 4096);
///     }
///     scheduler.end_pass()?;
///     scheduler.end_step()?;
/// }
/// assert_eq!(scheduler.collector().profile()?.periods.len(), 8);
/// # Ok::<(), highwater_chunk::Error>(())
/// ```
#[derive(Debug)]
pub struct Scheduler {
    manager: Manager,
    placement: Placement,
    collector: Collector,
    forecast: Forecast,
    /// The capacity that the user gave, and the one that was measured.
    given_capacity: Option<u64>,
    found_capacity: Option<u64>,
    reserve: u64,
    /// The running period's phase, and its non-model data by the profile.
    phase: Phase,
    non_model: Option<u64>,
    /// What the GPU really has for chunks in the running period, if it was asked.
    ceiling: Option<u64>,
    /// The most bytes that are known to be needed on the device at once.
    least_needed: u64,
    /// How many open scopes use each tensor that is in compute.
    users: HashMap<TensorId, u32>,
    /// The chunks that have some of their gradients.
    gathering: BTreeMap<usize, GradientLayout>,
    /// When each chunk was last asked for, by `clock`.
    last_use: Vec<u64>,
    clock: u64,
    /// Steps that have ended since the last eviction.
    steps_since_eviction: u32,
}

/// Where a chunk's gradients are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum GradientLayout {
    /// They overwrite their parameters.
    InPlace,
    /// They have tensors of their own.
    Separate,
}

impl Scheduler {
    /// A scheduler that starts with a warm-up step.
    pub fn new(manager: Manager, placement: Placement) -> Self {
        Self {
            collector: Collector::new(manager.memory.device()),
            manager,
            placement,
            forecast: Forecast::default(),
            given_capacity: None,
            found_capacity: None,
            reserve: 0,
            phase: Phase::Other,
            non_model: None,
            ceiling: None,
            least_needed: 0,
            users: HashMap::new(),
            gathering: BTreeMap::new(),
            last_use: Vec::new(),
            clock: 0,
            steps_since_eviction: 0,
        }
    }

    /// Starts from a saved profile or a dry run's, with no warm-up. The profile names tensors as
    /// [`Manager::append`] does.
    #[must_use]
    pub fn with_profile(mut self, profile: Profile) -> Self {
        self.collector = Collector::new(self.manager.memory.device()).with_profile(profile);
        self.forecast = Forecast::default();
        self
    }

    /// Sets the capacity that [`Placement::Auto`] shares out. By default it is what the GPU's pool
    /// holds plus what is free there, or without a GPU the host's capacity.
    #[must_use]
    pub fn with_capacity(mut self, bytes: u64) -> Self {
        self.given_capacity = Some(bytes);
        self
    }

    /// Makes [`Placement::Auto`] leave room for model data on the device that is in no chunk.
    #[must_use]
    pub fn with_reserve(mut self, bytes: u64) -> Self {
        self.reserve = bytes;
        self
    }

    /// The manager.
    pub fn manager(&self) -> &Manager {
        &self.manager
    }

    /// The manager, to append, write and lend.
    pub fn manager_mut(&mut self) -> &mut Manager {
        &mut self.manager
    }

    /// The collector, with the profile and the count of departures from it.
    pub fn collector(&self) -> &Collector {
        &self.collector
    }

    /// Says that these tensors will be needed together, as a parameter's are in the optimizer.
    /// A budget that is too small for them then fails at the first request, with the right figure.
    pub fn require(&mut self, tensors: &[TensorId]) -> Result<(), Error> {
        let chunks = self.manager.positions_of(tensors)?.into_iter();
        let bytes: u64 = chunks.map(|c| self.manager.chunks[c].bytes()).sum();
        self.least_needed = self
            .least_needed
            .max(bytes + self.manager.static_device_bytes());
        Ok(())
    }

    /// Begins a training step. If the one before never ended, it is [abandoned](Self::abandon).
    pub fn begin_step(&mut self) -> Result<(), Error> {
        if self.collector.is_running() {
            self.abandon()?;
        }
        self.collector.start()?;
        if let (true, Ok(profile)) = (self.forecast.is_empty(), self.collector.profile()) {
            self.forecast = Forecast::new(profile, &self.manager);
        }
        self.forecast.rewind();
        (self.non_model, self.ceiling) = (None, None);
        Ok(())
    }

    /// Before a scope computes: begins a period, and then [includes](Self::include) its tensors.
    pub fn before(&mut self, scope: &str, phase: Phase, tensors: &[TensorId]) -> Result<(), Error> {
        (self.phase, self.ceiling) = (phase, None);
        if self.collector.is_running() {
            self.collector.period(scope, phase)?;
            self.non_model = self.collector.next_non_model(Place::Device).unwrap_or(None);
            self.forecast.next_period();
        }
        self.include(tensors)?;
        self.allow_for_gaps()
    }

    /// Puts tensors in compute within the running period, and their chunks on the device, until
    /// [`after`](Self::after). Queued releases run, the placement evicts, and the chunks that come
    /// next are fetched ahead.
    ///
    /// In the optimizer's phase nothing is broadcast: each rank asks only for chunks that it owns.
    ///
    /// If the placement leaves too little room, the error comes before anything has changed.
    pub fn include(&mut self, tensors: &[TensorId]) -> Result<(), Error> {
        let needed = self.manager.positions_of(tensors)?;
        let updates = self.phase == Phase::Optimizer;
        let mut chunks = needed.iter().map(|&chunk| &self.manager.chunks[chunk]);
        if let Some(chunk) = chunks.find(|chunk| updates && !chunk.owned) {
            return Err(chunk.refuse("update", Refusal::NotOwner));
        }
        let limit = self.limit(&needed)?;
        if updates {
            // A chunk that stayed accessed would never be broadcast with its new values.
            self.release_all();
        }
        let mut taken = 0;
        let outcome = tensors
            .iter()
            .try_for_each(|&tensor| self.put_in_compute(tensor).map(|()| taken += 1))
            .and_then(|()| {
                self.manager.run_releases();
                self.note_use(tensors)?;
                let bring = match updates {
                    true => Manager::fetch,
                    false => Manager::access_at,
                };
                self.make_resident(&needed, limit, bring)
            });
        if outcome.is_err() {
            self.after(Phase::Other, &tensors[..taken])?;
        }
        outcome
    }

    fn put_in_compute(&mut self, tensor: TensorId) -> Result<(), Error> {
        if self.manager.state(tensor)? != TensorState::Compute {
            self.manager.transition(tensor, TensorState::Compute)?;
        }
        *self.users.entry(tensor).or_default() += 1;
        Ok(())
    }

    /// Tells the collector and the forecast that these tensors are used now.
    fn note_use(&mut self, tensors: &[TensorId]) -> Result<(), Error> {
        if self.collector.is_running() && self.forecast.has_begun() {
            for &tensor in tensors {
                self.collector.uses(self.manager.name(tensor)?)?;
                self.forecast.pass(tensor.position as usize);
            }
        }
        Ok(())
    }

    /// After a scope has computed: its tensors go to hold, or after a backward pass to
    /// hold_after_backward unless they are frozen, and are queued for release. A tensor that an
    /// enclosing scope uses too stays in compute.
    pub fn after(&mut self, phase: Phase, tensors: &[TensorId]) -> Result<(), Error> {
        self.manager.queue_release(tensors)?;
        for &tensor in tensors {
            if let Some(users @ 2..) = self.users.remove(&tensor) {
                self.users.insert(tensor, users - 1);
            } else if self.manager.state(tensor)? == TensorState::Compute {
                let waits =
                    phase == Phase::Backward && !self.manager.is_frozen(tensor.position as usize);
                let to = match waits {
                    true => TensorState::HoldAfterBackward,
                    false => TensorState::Hold,
                };
                self.manager.transition(tensor, to)?;
            }
        }
        Ok(())
    }

    /// Ends a whole forward or backward pass. Gradients that never came count as zeros, so that
    /// every chunk with a gradient is reduced; then all chunks at rest are released.
    pub fn end_pass(&mut self) -> Result<(), Error> {
        self.reduce_the_rest()?;
        self.return_to_hold(&[TensorState::HoldAfterBackward])
    }

    /// Ends the step. The warm-up makes the profile, and a step that departed from it renews it.
    pub fn end_step(&mut self) -> Result<(), Error> {
        if self.collector.finish()? {
            self.forecast = Forecast::new(self.collector.profile()?, &self.manager);
            self.found_capacity = None;
        }
        self.forecast.rewind();
        (self.phase, self.non_model, self.ceiling) = (Phase::Other, None, None);
        if self.placement == Placement::Host {
            self.make_resident(&[], 0, Manager::fetch)?;
        }
        self.steps_since_eviction = self.steps_since_eviction.saturating_add(1);
        if self.steps_since_eviction == 2 {
            // A whole step evicted nothing, so the chunks on the device are there to stay.
            self.manager.trim();
        }
        Ok(())
    }

    /// Gives up a step or pass that failed: all tensors go back to hold, and nothing is learnt.
    /// Gradient chunks keep what they have; [`Manager::zero`] clears them.
    pub fn abandon(&mut self) -> Result<(), Error> {
        use TensorState::{Compute, HoldAfterBackward, ReadyForReduce};
        self.collector.abandon();
        self.forecast.rewind();
        self.users.clear();
        self.gathering.clear();
        (self.phase, self.non_model, self.ceiling) = (Phase::Other, None, None);
        self.return_to_hold(&[Compute, HoldAfterBackward, ReadyForReduce])
    }

    /// Brings the tensors that are in these states to hold, and releases all that can be.
    fn return_to_hold(&mut self, states: &[TensorState]) -> Result<(), Error> {
        for position in 0..self.manager.chunks.len() {
            let chunk = &self.manager.chunks[position];
            if !states.iter().any(|&state| chunk.has(state)) {
                continue;
            }
            for tensor in chunk.tensors() {
                let state = self.manager.state(tensor)?;
                if states.contains(&state) {
                    if state == TensorState::HoldAfterBackward {
                        self.manager.transition(tensor, TensorState::Compute)?;
                    }
                    self.manager.transition(tensor, TensorState::Hold)?;
                }
            }
        }
        self.release_all();
        Ok(())
    }

    fn release_all(&mut self) {
        for chunk in &mut self.manager.chunks {
            chunk.queued = chunk.accessed && self.manager.distributed;
        }
        self.manager.run_releases();
    }
}
