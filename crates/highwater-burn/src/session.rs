//! The step or evaluation that a thread is in.

use crate::booking::Booking;
use crate::device::Memory;
use crate::error::StepError;
use crate::gpu::Gpu;
use crate::graph::Graph;
use crate::layers::{Layers, OpenScopes, Path};
use crate::names::name_workspaces;
use crate::primitive::{Extent, Loss};
use crate::route::Route;
use crate::ticks::{self, Listener};
use crate::timeline::{Timeline, Trained};
use crate::watch::{Reach, Watch};
use burn::backend::DispatchTensor;
use burn::backend::autodiff::grads::Gradients;
use highwater::adapter::{Framework, Observation, note_likely_batch, set_framework, uncounted};
use highwater::{Guard, Kind, Phase};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::rc::Rc;

thread_local! {
    /// Innermost last.
    static SESSIONS: RefCell<Vec<Session>> = RefCell::default();
}

/// What a session measures, and what ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A step that ends with a closure.
    Step,
    /// A step of burn's `Learner`, which spans several calls.
    #[cfg(feature = "train")]
    LearnerStep {
        is_updated: bool,
    },
    Evaluation,
    /// A backward pass or an update outside steps.
    Phase,
}

type Action = Box<dyn FnOnce(&mut Session)>;

pub(crate) struct Session {
    pub purpose: Purpose,
    layers: Layers,
    /// What waits for the GPUs to come to a border, oldest first.
    waiting: VecDeque<Action>,
    // The next four are dropped in this order.
    scopes: OpenScopes,
    phase: Option<(Phase, Guard)>,
    region: Option<Guard>,
    pub watch: Watch,
    pub timeline: Timeline,
    /// That of the latest backward pass.
    route: Option<Rc<Route>>,
    /// The gradients of the step's earlier backward passes, and those of the latest.
    pub gradients: Booking,
    new_gradients: Booking,
    /// Tensors that hold the error if the GPU has failed to do some of the step's work.
    pub witnesses: Vec<DispatchTensor>,
    pub backward_passes: u32,
    has_layers: bool,
}

/// Runs `work` on this thread's innermost session. It must not call the user's code.
pub(crate) fn with<T>(work: impl FnOnce(&mut Session) -> T) -> Option<T> {
    let open = |sessions: &RefCell<Vec<_>>| Some(work(sessions.try_borrow_mut().ok()?.last_mut()?));
    uncounted(|| SESSIONS.try_with(open).ok()?)
}

/// Like [`with`], if the session follows layers.
pub(crate) fn with_detail<T>(work: impl FnOnce(&mut Session) -> T) -> Option<T> {
    with(|session| session.follows_layers().then(|| work(session)))?
}

pub(crate) fn purpose() -> Option<Purpose> {
    with(|session| session.purpose)
}

/// Begins a session on `devices`, if the thread has a tracker.
pub(crate) fn begin(purpose: Purpose, devices: impl FnOnce() -> Vec<Memory>) -> Option<Running> {
    if !highwater::is_active() {
        return None;
    }
    set_framework(Framework::Burn);
    name_workspaces();
    let outer = with(|outer| {
        outer.settle(Reach::Observed);
        outer.watch.nested()
    });
    let devices = outer.is_none().then(devices).unwrap_or_default();
    uncounted(|| {
        let watch = outer.unwrap_or_else(|| match purpose {
            Purpose::Evaluation => Watch::begin(&devices, Observation::of_evaluation),
            Purpose::Phase => Watch::begin(&devices, |_| None),
            _ => Watch::begin(&devices, Observation::of_step),
        });
        let session = Session::new(purpose, watch);
        SESSIONS.with_borrow_mut(|sessions| sessions.push(session));
    });
    Some(Running(()))
}

/// The innermost session, which is abandoned if a panic drops this.
#[must_use]
pub(crate) struct Running(());

impl Running {
    /// The session that an earlier call has left open.
    #[cfg(feature = "train")]
    pub fn resume() -> Self {
        Self(())
    }

    /// Leaves the session open for a later call.
    #[cfg(feature = "train")]
    pub fn suspend(self) {
        std::mem::forget(self);
    }

    pub fn end(self) -> Result<(), StepError> {
        std::mem::forget(self);
        uncounted(|| pop().map_or(Ok(()), Session::end))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(session) = pop() {
            session.watch.each(Reach::All, Gpu::read);
            session.watch.each(Reach::All, Gpu::show_all);
        }
    }
}

fn pop() -> Option<Session> {
    SESSIONS
        .try_with(|it| it.try_borrow_mut().ok()?.pop())
        .ok()?
}

impl Session {
    fn new(purpose: Purpose, watch: Watch) -> Self {
        let region = match purpose {
            Purpose::Phase => None,
            Purpose::Evaluation => Some(highwater::enter_phase(Phase::Eval)),
            _ => Some(highwater::enter_step()),
        };
        let mut session = Self {
            purpose,
            layers: Layers::default(),
            waiting: VecDeque::new(),
            scopes: OpenScopes::default(),
            phase: None,
            region,
            watch,
            timeline: Timeline::default(),
            route: None,
            gradients: Booking::new(Kind::Gradients),
            new_gradients: Booking::new(Kind::Gradients),
            witnesses: Vec::new(),
            backward_passes: 0,
            has_layers: false,
        };
        if session.is_step() {
            note_likely_batch(None);
        }
        session.go_forward();
        session
    }

    pub fn is_step(&self) -> bool {
        !matches!(self.purpose, Purpose::Evaluation | Purpose::Phase)
    }

    fn phase(&self) -> Option<Phase> {
        self.phase.as_ref().map(|(phase, _)| *phase)
    }

    /// An optimizer of the user's may use weights too, but runs no layer.
    fn follows_layers(&self) -> bool {
        self.watch.is_detailed() && matches!(self.phase(), None | Some(Phase::Forward))
    }

    /// Does `action` when the operations so far have run. On the host that is now.
    pub fn at_border(&mut self, action: impl FnOnce(&mut Self) + 'static) {
        if !self.watch.has_gpu() {
            return action(self);
        }
        self.waiting.push_back(Box::new(action));
        self.watch.each(Reach::Observed, Gpu::add_border);
        self.catch_up();
    }

    fn catch_up(&mut self) {
        while let Some(action) = self.waiting.pop_front_if(|_| self.watch.has_cut()) {
            self.watch.each(Reach::Observed, Gpu::show_cut);
            action(self);
        }
    }

    /// Brings the probes and the scopes up to date, as a phase's boundary needs.
    pub fn settle(&mut self, reach: Reach) {
        self.watch.each(reach, Gpu::read);
        self.show(reach);
    }

    fn show(&mut self, reach: Reach) {
        self.catch_up();
        self.waiting.clear();
        self.watch.each(reach, Gpu::show_all);
    }

    /// Like [`settle`](Self::settle), after the operations that wait to be fused.
    pub fn settle_fully(&mut self, reach: Reach) {
        let _ = self.watch.finish(reach, &[]);
        self.show(reach);
    }

    fn go_to(&mut self, path: Path) {
        if path != self.layers.path {
            if self.phase() == Some(Phase::Forward) {
                self.timeline.begin_leg(path.clone());
            }
            self.layers.path.clone_from(&path);
            self.at_border(move |session| session.scopes.go_to(&path));
        }
    }

    /// Ends the open phase, and begins `phase`. The session must be settled.
    pub fn switch_to(&mut self, phase: Option<Phase>) {
        name_workspaces();
        if !std::mem::take(&mut self.layers.path).is_empty() {
            self.timeline.begin_leg(Path::default());
        }
        self.scopes.go_to(&[]);
        self.phase = None;
        self.phase = phase.map(|phase| (phase, highwater::enter_phase(phase)));
    }

    /// Begins the forward phase, unless it is running.
    pub fn go_forward(&mut self) {
        if self.is_step() && self.phase.is_none() {
            self.settle(Reach::Observed);
            self.gradients.absorb(&mut self.new_gradients);
            self.switch_to(Some(Phase::Forward));
        }
    }

    /// Begins a layer of the module tree.
    pub fn enter_layer(&mut self, name: &str) {
        self.go_forward();
        self.has_layers = true;
        self.go_to(self.layers.path_of_layer(name));
    }

    /// Begins a scope of the user's.
    pub fn enter_scope(&mut self, name: &str, source: &dyn Display) {
        self.go_forward();
        let path = self.layers.enter_by_hand(name, source);
        self.go_to(path);
    }

    pub fn leave_scope(&mut self) {
        let path = self.layers.leave_by_hand();
        if self.phase().is_some() || !self.is_step() {
            self.go_to(path);
        }
    }

    /// Begins the backward phase, and returns whether it should be [`followed`].
    pub fn begin_backward(&mut self, loss: impl FnOnce() -> DispatchTensor) -> bool {
        self.settle(Reach::All);
        self.gradients.absorb(&mut self.new_gradients);
        self.switch_to(Some(Phase::Backward));
        self.backward_passes += 1;
        if self.watch.has_gpu() {
            self.witnesses.push(loss());
        }
        self.watch.is_detailed()
    }

    /// Ends the open phase, since other work follows.
    pub fn end_phase(&mut self) {
        self.settle(Reach::Observed);
        self.switch_to(None);
    }

    /// Ends the passes, and lets go of their weights, which the optimizer may update in place.
    pub fn prepare_update(&mut self) {
        self.end_phase();
        self.timeline = Timeline::default();
        self.gradients.absorb(&mut self.new_gradients);
    }

    fn end(mut self) -> Result<(), StepError> {
        self.timeline = Timeline::default();
        let mut outcome = Ok(());
        if self.watch.is_nested() {
            self.settle(Reach::Observed);
        } else {
            outcome = self.watch.finish(Reach::All, &self.witnesses);
            self.show(Reach::All);
        }
        self.switch_to(None);
        if self.is_step() && self.has_layers && self.backward_passes == 0 && outcome.is_ok() {
            highwater::warn(
                "backward_unhooked",
                "a step ran layers but not `highwater_burn::backward`, so its backward pass counts \
                 as part of the last layer, and no gradient is counted: call it in place of \
                 `loss.backward()`, or put work that has no backward pass in `evaluate`",
            );
        }
        if let (Err(error), Some(region)) = (&outcome, self.region.take()) {
            region.fail(error);
        }
        outcome
    }
}

/// A tensor whose backward pass is that of `loss`, and is followed through the layers.
pub(crate) fn followed(mut tensor: DispatchTensor) -> DispatchTensor {
    const LISTENER: Listener = Listener {
        begin: |loss, graph| _ = with(|session| session.begin_route(loss, graph)),
        tick: |depth, gradients| _ = with(|session| session.pass_depth(depth, gradients)),
    };
    with(|session| {
        let loss = Loss::of(&tensor)?;
        session.route = Route::known(&session.timeline, loss);
        let ladder = session.route.as_deref().map(Route::ladder);
        ticks::attach(&mut tensor, loss, LISTENER, ladder);
        Some(())
    });
    tensor
}

impl Session {
    fn begin_route(&mut self, loss: Loss, graph: &dyn Fn() -> Graph) {
        let route =
            (self.route).get_or_insert_with(|| Route::learn(&self.timeline, loss, &graph()));
        let start = route.start.clone();
        self.go_to(start);
    }

    /// A weight that was reshaped for its use gets its gradient only at the end of the pass. Until
    /// then the gradient has the reshape's node, and counts by the weight's size.
    fn pass_depth(&mut self, depth: usize, gradients: &Gradients) {
        let stop = self.route.as_ref().and_then(|route| route.stop_at(depth));
        let uses = self.timeline.uses.iter().rev().map(|(_, weight)| weight);
        let real = |it: &Trained| Extent::of_gradient(&it.tensor, gradients);
        let found: Vec<_> = match depth {
            1 => (uses.filter_map(|it| Some((it.device, it.id, real(it)?)))).collect(),
            _ => (stop.iter().flat_map(|stop| &stop.uses))
                .filter_map(|&back| self.timeline.used_before(back))
                .map(|it| {
                    let extent = real(it).unwrap_or_else(|| Extent::by_shape(&it.tensor));
                    (it.device, it.id, extent)
                })
                .collect(),
        };
        let path = stop.map(|stop| stop.path.clone());
        if !found.is_empty() {
            self.at_border(|session| {
                for (device, id, extent) in found {
                    session.new_gradients.count(device, id, extent);
                }
            });
        }
        if let Some(path) = path {
            self.go_to(path);
        }
    }
}
