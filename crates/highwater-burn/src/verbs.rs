//! The calls of a training loop.

use crate::error::StepError;
use crate::facts;
use crate::session::{self, Purpose, Running, Session};
use crate::tracked::{Tracked, devices_in_use};
use crate::update::Update;
use burn::module::Module;
use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLearningRate;
use burn::optim::{GradientsParams, ModuleOptimizer};
use burn::tensor::{Gradients, Tensor};
use highwater::adapter::facts::Call;
use highwater::adapter::{note_call, uncounted};
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

/// Runs `work` as one training step. It is in the forward phase until it calls [`backward`], and
/// again when it next uses the model. See the [crate's example](crate).
///
/// # Errors
///
/// A GPU refuses an allocation in silence, so the step ends with a check. It fails if its loss or
/// its new weights couldn't be computed. Without a tracker nothing is checked.
pub fn step<T>(work: impl FnOnce() -> T) -> Result<T, StepError> {
    let step = enter_step();
    let result = work();
    step.finish().map(|()| result)
}

/// Begins a [`step`], which lasts until the [`Step`] is dropped. No model then has to move through
/// a closure.
///
/// ```
/// use burn::optim::{GradientsParams, SgdConfig};
/// use burn::prelude::*;
/// use highwater_burn as hw;
///
/// let device = Device::flex().autodiff();
/// let mut model = hw::track(nn::LinearConfig::new(8, 1).init(&device));
/// let mut optimizer = SgdConfig::new().init();
/// for _ in 0..3 {
///     let step = hw::enter_step();
///     let loss = model.forward(Tensor::<2>::ones([4, 8], &device)).mean();
///     let gradients = GradientsParams::from_grads(hw::backward(&loss), &model);
///     model = hw::optimize(&mut optimizer, 1e-3, model, gradients);
///     step.finish()?;
/// }
/// # Ok::<(), hw::StepError>(())
/// ```
pub fn enter_step() -> Step {
    let is_outermost = session::purpose().is_none();
    let running = is_outermost.then(|| session::begin(Purpose::Step, devices_in_use));
    Step {
        running: running.flatten(),
        _this_thread: PhantomData,
    }
}

/// An open step: see [`enter_step`].
#[must_use = "the step ends when this is dropped"]
pub struct Step {
    running: Option<Running>,
    _this_thread: PhantomData<*const ()>,
}

impl Step {
    /// Ends the step, as dropping it does.
    ///
    /// # Errors
    ///
    /// It returns the error of [`step`]. A step that is dropped only records it.
    pub fn finish(mut self) -> Result<(), StepError> {
        self.running.take().map_or(Ok(()), Running::end)
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            within(self.running.take(), || ());
        }
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").finish_non_exhaustive()
    }
}

/// Measures `work` as evaluation, inside a step or between steps. On a GPU, call it for each batch:
/// a call that is observed runs slower.
///
/// It only measures. To build no graph, use `model.valid()`.
///
/// ```
/// use burn::prelude::*;
/// use highwater_burn as hw;
///
/// let device = Device::flex().autodiff();
/// let model = hw::track(nn::LinearConfig::new(8, 2).init(&device)).valid();
/// let batch = Tensor::<2>::ones([4, 8], &device.inner());
/// assert_eq!(hw::evaluate(|| model.forward(batch)).dims(), [4, 2]);
/// ```
#[track_caller]
pub fn evaluate<T>(work: impl FnOnce() -> T) -> T {
    note_call(Call::Evaluate, Location::caller());
    as_evaluation(work)
}

pub(crate) fn as_evaluation<T>(work: impl FnOnce() -> T) -> T {
    within(session::begin(Purpose::Evaluation, devices_in_use), work)
}

fn within<T>(running: Option<Running>, work: impl FnOnce() -> T) -> T {
    let result = work();
    // Only a step has a way to return an error. burn reports it at the next read all the same.
    let _ = running.map(Running::end);
    result
}

/// Runs `work` in the step that is open, or else as a phase of its own.
pub(crate) fn as_phase<T>(work: impl FnOnce() -> T) -> T {
    let is_in_step = session::with(|session| session.is_step()) == Some(true);
    let running = (!is_in_step).then(|| session::begin(Purpose::Phase, devices_in_use));
    within(running.flatten(), work)
}

/// Runs `work` as a scope, now and when the backward pass comes to its operations. Use it for work
/// that has no weights, or to give a layer exact borders.
///
/// `name` is a path, such as `loss` or `blocks.3.attn.scores`, which starts at the scope around it
/// if there is one. Layers that run inside keep their own names.
///
/// ```
/// use burn::prelude::*;
/// use highwater_burn as hw;
///
/// let logits = Tensor::<2>::ones([4, 8], &Device::flex());
/// let loss = hw::scope("loss", || logits.square().mean());
/// ```
#[track_caller]
pub fn scope<T>(name: &str, work: impl FnOnce() -> T) -> T {
    if session::purpose().is_none() {
        let _scope = highwater::enter_scope(name);
        return work();
    }
    let caller = Location::caller();
    let source = fmt::from_fn(|f| write!(f, "{}:{}", caller.file(), caller.line()));
    let _leaving = session::with_detail(|it| it.enter_scope(name, &source)).map(|()| Leaving);
    work()
}

/// Leaves a scope, also in a panic.
struct Leaving;

impl Drop for Leaving {
    fn drop(&mut self) {
        session::with(Session::leave_scope);
    }
}

/// Use this in place of `loss.backward()`. It is the backward phase, goes through the layers in
/// reverse, and counts the gradients of tracked weights. See the [crate's example](crate).
#[track_caller]
pub fn backward<const D: usize>(loss: &Tensor<D>) -> Gradients {
    note_call(Call::Backward, Location::caller());
    facts::note_backward(loss);
    as_phase(|| {
        let is_followed = session::with(|it| it.begin_backward(|| loss.clone().into_dispatch()));
        let gradients = match is_followed {
            Some(true) => {
                let followed = || session::followed(loss.clone().into_dispatch());
                uncounted(|| Tensor::<D>::from_dispatch(followed())).backward()
            }
            _ => loss.backward(),
        };
        session::with(Session::end_phase);
        gradients
    })
}

/// Use this in place of `optimizer.step(rate, model, gradients)`. It is the optimizer's phase, and
/// counts the optimizer's state. See the [crate's example](crate).
#[must_use = "this is the updated model"]
#[track_caller]
pub fn optimize<M: Module>(
    optimizer: &mut ModuleOptimizer,
    rate: impl Into<ModuleLearningRate>,
    model: Tracked<M>,
    gradients: GradientsParams,
) -> Tracked<M> {
    note_call(Call::Update, Location::caller());
    let ledger = Arc::clone(&model.ledger);
    as_phase(|| {
        model.with(|model| {
            let update = Update::begin(&model, &ledger, optimizer, &[&gradients]);
            let model = optimizer.step(rate, model, gradients);
            update.end(&model);
            model
        })
    })
}
