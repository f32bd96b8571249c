//! Runs the steps of a settled loop without Highwater's Python, which costs more than a small model.
//!
//! Python decides what each call means for the loop. A routine only repeats those decisions, for
//! calls that are just like the ones that Python has seen. Any other call goes to Python, which first
//! stops the routine and takes over its counts.

use crate::modules::{enter_outermost, is_named};
use crate::objects::{as_plain_tensor, field, place_of_call};
use crate::regions::{self, is_in_call, last_token, leave_region};
use highwater::Phase;
use highwater_libtorch::{KeptBlocks, flow, has_replaced, is_grad_enabled, unseen_gradients};
use highwater_runtime::ShortLock;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList};
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const MAX_KNOWN_CALLS: usize = 32;

/// A routine may go on only while this stays as it was at its start.
static GENERATION: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static OWN: RefCell<Option<Arc<ShortLock<State>>>> = const { RefCell::new(None) };
}

/// All that Python's decision about a module's call depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Situation {
    module: usize,
    class: usize,
    is_model: bool,
    is_in_training_mode: bool,
    has_gradients: bool,
    is_in_step: bool,
}

impl Situation {
    fn of(module: &Bound<'_, PyAny>) -> Option<Self> {
        let mode = field(module, intern!(module.py(), "training"))?;
        Some(Self {
            module: module.as_ptr().addr(),
            class: module.get_type_ptr().addr(),
            is_model: is_named(module.as_ptr().addr()),
            is_in_training_mode: mode.cast_exact::<PyBool>().ok()?.is_true(),
            has_gradients: is_grad_enabled(),
            is_in_step: false,
        })
    }
}

struct KnownCall {
    situation: Situation,
    /// The name of its scope, if the module has none.
    class_name: Arc<str>,
}

#[derive(Default)]
struct State {
    known: Vec<KnownCall>,
    running: Option<Running>,
}

struct Running {
    generation: u64,
    /// The token of the open step.
    step: Option<u64>,
    now: Counts,
    most: Counts,
    all_calls: u64,
    deadline: Instant,
    /// The optimizer whose update ends a step. Without one, the call that begins a step ends it.
    optimizer: Option<Optimizer>,
    /// Where the first of those calls was made. One from elsewhere may belong to the same iteration.
    place: Option<u64>,
}

#[derive(Clone, Copy)]
struct Counts {
    steps: u64,
    /// The open step's calls of models, and its backward passes.
    calls: u64,
    passes: u64,
    /// The calls with gradients since the last backward pass.
    graphs: u64,
}

/// The fields of [`Counts`], as Python passes them.
type Numbers = [u64; 4];

impl From<Numbers> for Counts {
    fn from([steps, calls, passes, graphs]: Numbers) -> Self {
        Self {
            steps,
            calls,
            passes,
            graphs,
        }
    }
}

/// All that Python's work for an update depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Optimizer {
    key: usize,
    groups: usize,
    unseen_gradients: u64,
}

impl Optimizer {
    fn of(optimizer: &Bound<'_, PyAny>) -> Option<Self> {
        let groups = field(optimizer, intern!(optimizer.py(), "param_groups"))?;
        Some(Self {
            key: optimizer.as_ptr().addr(),
            groups: groups.cast::<PyList>().ok()?.len(),
            unseen_gradients: unseen_gradients(),
        })
    }
}

/// The routine of the thread that makes it. `_native.pyi` describes the methods.
#[pyclass(frozen)]
pub struct Routine(Arc<ShortLock<State>>);

#[pymethods]
impl Routine {
    #[new]
    fn new() -> Self {
        let state = Arc::default();
        OWN.set(Some(Arc::clone(&state)));
        Self(state)
    }

    fn know(&self, module: &Bound<'_, PyAny>, class_name: &str, is_in_step: bool) {
        let situation = Situation::of(module).map(|it| Situation { is_in_step, ..it });
        let known = &mut self.0.lock().known;
        if !is_in_step || known.len() == MAX_KNOWN_CALLS {
            known.clear();
        }
        let is_new = |new: &Situation| known.iter().all(|call| call.situation != *new);
        if let Some(situation) = situation.filter(is_new) {
            known.push(KnownCall {
                situation,
                class_name: class_name.into(),
            });
        }
    }

    fn start(
        &self,
        step: Option<u64>,
        now: Numbers,
        most: Numbers,
        seconds: f64,
        optimizer: Option<&Bound<'_, PyAny>>,
    ) {
        let running = optimizer.map_or(Some(None), |it| Optimizer::of(it).map(Some));
        self.0.lock().running = running.map(|optimizer| Running {
            generation: GENERATION.load(Relaxed),
            step,
            now: now.into(),
            most: most.into(),
            all_calls: 0,
            deadline: Instant::now() + Duration::try_from_secs_f64(seconds).unwrap_or_default(),
            optimizer,
            place: None,
        });
    }

    fn progress(&self) -> Option<(Option<u64>, Numbers, u64)> {
        let state = self.0.lock();
        let Running {
            step,
            now,
            all_calls,
            ..
        } = *state.running.as_ref()?;
        Some((
            step,
            [now.steps, now.calls, now.passes, now.graphs],
            all_calls,
        ))
    }

    fn stop(&self) {
        self.0.lock().running = None;
    }

    fn is_in_step(&self) -> bool {
        (self.0.lock().running.as_ref()).is_some_and(|running| running.step.is_some())
    }
}

#[pyfunction]
pub fn halt_routines() {
    GENERATION.fetch_add(1, Relaxed);
}

/// A call that the routine has begun.
#[derive(Clone, Copy)]
pub struct Act {
    /// The token before those of its regions.
    pub since: u64,
    pub ends_step: bool,
}

fn with_own<T>(then: impl FnOnce(&mut Running, &[KnownCall]) -> Option<T>) -> Option<T> {
    let open = |own: &RefCell<Option<Arc<ShortLock<State>>>>| {
        let own = own.borrow();
        let State { known, running } = &mut *own.as_ref()?.lock();
        then(running.as_mut()?, known)
    };
    OWN.try_with(open).ok()?
}

/// Whether the routine may take a call that begins now.
fn may_act() -> bool {
    with_own(|running, _| Some(running.generation == GENERATION.load(Relaxed))) == Some(true)
        && !is_in_call()
        && !has_replaced()
        && highwater::is_active()
}

/// Begins an outermost module's call, unless Python has to see it.
pub fn begin_call(module: &Bound<'_, PyAny>, first_input: &Bound<'_, PyAny>) -> Option<Act> {
    may_act().then_some(())?;
    let (mut situation, input) = (Situation::of(module)?, as_plain_tensor(first_input)?);
    let is_graph = situation.is_model && situation.has_gradients;
    let (class_name, ends_step) = with_own(|running, known| {
        situation.is_in_step = running.step.is_some();
        let call = known.iter().find(|call| call.situation == situation)?;
        let (now, most) = (running.now, running.most);
        let is_in_time = || now.steps < most.steps && Instant::now() < running.deadline;
        let is_usual = (situation.is_in_step || is_in_time())
            && now.calls + u64::from(situation.is_model) <= most.calls
            && now.graphs + u64::from(is_graph) <= most.graphs;
        let ends_step = !situation.is_in_step && running.optimizer.is_none();
        is_usual.then(|| (Arc::clone(&call.class_name), ends_step))
    })?;
    if ends_step {
        let place = place_of_call(module.py());
        with_own(|running, _| (*running.place.get_or_insert(place) == place).then_some(()))?;
    }
    // A subscriber may run at a boundary, so the routine is unlocked meanwhile.
    let step = (!situation.is_in_step).then(regions::enter_step);
    with_own(|running, _| {
        running.step = running.step.or(step);
        // Python tells the core about the inputs of a described step.
        (!flow::is_following()).then(|| {
            running.now.calls += u64::from(situation.is_model);
            running.all_calls += u64::from(situation.is_model);
            running.now.graphs += u64::from(is_graph);
        })
    })?;
    let since = last_token();
    if situation.is_model {
        if !situation.has_gradients {
            regions::open_phase(Phase::Eval);
        }
        flow::begin_pass(situation.module, Some(input));
    }
    enter_outermost(situation.module, &class_name);
    Some(Act { since, ends_step })
}

/// Begins a backward pass that stores gradients and keeps no graph, unless Python has to see it.
pub fn begin_backward() -> Option<Act> {
    may_act().then_some(())?;
    with_own(
        |Running {
             step, now, most, ..
         },
         _| {
            (step.is_some() && now.passes < most.passes).then(|| {
                (now.passes, now.graphs) = (now.passes + 1, 0);
            })
        },
    )?;
    Some(Act {
        since: regions::open_phase(Phase::Backward) - 1,
        ends_step: false,
    })
}

/// Begins an update that has no closure, unless Python has to see it.
pub fn begin_update(optimizer: &Bound<'_, PyAny>) -> Option<Act> {
    may_act().then_some(())?;
    let optimizer = Some(Optimizer::of(optimizer)?);
    with_own(|running, _| {
        (running.optimizer == optimizer && running.now.passes > 0).then_some(())
    })?;
    Some(Act {
        since: regions::enter_update(true) - 1,
        ends_step: true,
    })
}

/// Ends a call that has succeeded. Returns false, and leaves all open, if Python has to end it.
pub fn end(act: Act) -> bool {
    let count_step = |running: &mut Running, _: &[KnownCall]| {
        let has_new_state = running.optimizer.is_some() && KeptBlocks::any();
        (!has_new_state && !has_replaced()).then_some(())?;
        let now = &mut running.now;
        (now.steps, now.calls, now.passes) = (now.steps + 1, 0, 0);
        running.step.take()
    };
    let step = act.ends_step.then(|| with_own(count_step));
    if step == Some(None) {
        return false;
    }
    regions::leave_newer(act.since, None);
    step.flatten().inspect(|&step| leave_region(step, None));
    true
}
