//! Steps and the phases around the backward pass.

use crate::driver::{self, Begun};
use crate::shapes;
use crate::tape::{self, Hold};
use highwater::adapter::facts::Call;
use highwater::adapter::{Framework, note_call, set_framework};
use highwater::{Guard, Phase};
use std::fmt::{self, Debug, Display};
use std::panic::Location;

/// Runs `f` as one training step. It is in the forward phase until it calls
/// [`backward`](crate::backward), and again from the next [`scope`](crate::scope).
///
/// See the [crate's example](crate).
///
/// # Errors
///
/// It returns the errors of `f`. A step that fails isn't counted as finished.
pub fn step<T, E>(f: impl FnOnce() -> Result<T, E>) -> Result<T, E>
where
    E: From<candle_core::Error> + Display + Debug,
{
    set_framework(Framework::Candle);
    highwater::step(|| {
        let running = Running::begin()?;
        let outcome = f().map_err(|error| match driver::cure_outside_scopes(&error) {
            Some(cure) => candle_core::Error::msg(&error).context(cure).into(),
            None => error,
        })?;
        running.end()?;
        Ok(outcome)
    })
}

/// Begins a [`step`], which lasts until the [`Step`] is dropped.
///
/// ```
/// use candle_core::{Device, Var};
/// use highwater_candle as hw;
///
/// let weight = Var::new(&[1f32, 2.], &Device::Cpu)?;
/// for _ in 0..3 {
///     let step = hw::enter_step()?;
///     let gradients = hw::backward_and_free(weight.sqr()?.sum_all()?)?;
///     step.finish()?;
/// }
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// It fails only if an [offloaded](crate::Offload) model can't begin a step.
pub fn enter_step() -> candle_core::Result<Step> {
    set_framework(Framework::Candle);
    let region = highwater::enter_step();
    match Running::begin() {
        Ok(running) => Ok(Step(Some((running, region)))),
        Err(error) => {
            region.fail(&error);
            Err(error)
        }
    }
}

/// An open step: see [`enter_step`]. Unlike [`step`], it doesn't see an error that `?` takes past
/// it, and then counts as finished.
#[must_use = "the step ends when this is dropped"]
pub struct Step(Option<(Running, Guard)>);

impl Step {
    /// Ends the step, as dropping it does.
    ///
    /// # Errors
    ///
    /// It fails only if an [offloaded](crate::Offload) model can't end the step.
    pub fn finish(mut self) -> candle_core::Result<()> {
        self.end()
    }

    /// Ends the step as failed, so that it isn't counted as finished.
    pub fn fail(mut self, error: &(impl Display + Debug)) {
        if let Some((running, region)) = self.0.take() {
            drop(running);
            region.fail(error);
        }
    }

    fn end(&mut self) -> candle_core::Result<()> {
        let Some((running, region)) = self.0.take() else {
            return Ok(());
        };
        running.end().inspect_err(|error| region.fail(error))
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if !std::thread::panicking()
            && let Err(error) = self.end()
        {
            highwater::warn("step_failed", format_args!("a step couldn't end: {error}"));
        }
    }
}

impl Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").finish_non_exhaustive()
    }
}

/// What the adapter does inside the core's step. If it is dropped, the step is abandoned.
struct Running {
    before: tape::Counts,
    // The next two are dropped in this order.
    begun: Begun,
    _hold: Hold,
}

impl Running {
    fn begin() -> candle_core::Result<Self> {
        let _hold = Hold::Step.begin();
        let begun = Begun::new(|driver| driver.begin_step())?;
        highwater::imply_phase(Phase::Forward);
        shapes::begin_step();
        Ok(Self {
            before: tape::counts(),
            begun,
            _hold,
        })
    }

    fn end(self) -> candle_core::Result<()> {
        shapes::end_step();
        let (before, after) = (self.before, tape::counts());
        if after.calls > before.calls && after.backward_passes == before.backward_passes {
            highwater::warn(
                "backward_unhooked",
                "a step ran scopes but not `highwater_candle::backward`, so no backward pass or \
                 gradient is measured: call it in place of `loss.backward()` or `backward_step`, \
                 or put work that has no backward pass in `evaluate`",
            );
        }
        self.begun.finish(|driver| driver.end_step())
    }
}

/// Runs `f` as the optimizer's phase.
///
/// See the [crate's example](crate).
///
/// # Errors
///
/// It returns the errors of `f`. For another type of error, use [`try_optimize`].
#[track_caller]
pub fn optimize<T>(f: impl FnOnce() -> candle_core::Result<T>) -> candle_core::Result<T> {
    try_optimize(f)
}

/// Like [`optimize`], for any error that candle's converts to, such as `anyhow::Error`.
///
/// # Errors
///
/// It returns the errors of `f`.
#[track_caller]
pub fn try_optimize<T, E>(f: impl FnOnce() -> Result<T, E>) -> Result<T, E>
where
    E: From<candle_core::Error> + Display + Debug,
{
    note_call(Call::Update, Location::caller());
    highwater::phase(Phase::Optimizer, || {
        driver::tell(|driver| driver.begin_optimizer())?;
        f()
    })
}

/// Measures `f` as evaluation, inside a step or between steps. Its scopes expect no backward pass.
///
/// This is not `no_grad`: a model that is built from variables still keeps its whole graph. To
/// evaluate without a graph, build the model a second time from [`detached`](crate::detached).
///
/// ```
/// use candle_core::{Device, Tensor};
/// use highwater_candle as hw;
///
/// let errors = Tensor::new(&[1f32, 3.], &Device::Cpu)?;
/// let loss = hw::evaluate(|| hw::scope("loss", || errors.mean_all())?.to_scalar::<f32>())?;
/// assert_eq!(loss, 2.);
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// It returns the errors of `f`.
#[track_caller]
pub fn evaluate<T, E: Display + Debug>(f: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    set_framework(Framework::Candle);
    note_call(Call::Evaluate, Location::caller());
    highwater::phase(Phase::Eval, f).inspect_err(|error| {
        // The error's type is the caller's, so the cure can't be added to it.
        if let Some(cure) = driver::cure_outside_scopes(error) {
            highwater::warn("absent_weight", cure);
        }
    })
}
