//! Steps and the phases around the backward pass.

use crate::driver::{self, Begun};
use crate::tape::{self, Hold};
use highwater::Phase;
use highwater::adapter::{Framework, set_framework};
use std::fmt::{Debug, Display};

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
        let _hold = Hold::Step.begin();
        let begun = Begun::new(|driver| driver.begin_step())?;
        highwater::imply_phase(Phase::Forward);
        let before = tape::counts();
        let outcome = f().map_err(|error| match driver::cure_outside_scopes(&error) {
            Some(cure) => candle_core::Error::msg(&error).context(cure).into(),
            None => error,
        })?;
        let after = tape::counts();
        if after.calls > before.calls && after.backward_passes == before.backward_passes {
            highwater::warn(
                "backward_unhooked",
                "a step ran scopes but not `highwater_candle::backward`, so no backward pass or \
                 gradient is measured: call it in place of `loss.backward()` or `backward_step`, \
                 or put work that has no backward pass in `evaluate`",
            );
        }
        begun.finish(|driver| driver.end_step())?;
        Ok(outcome)
    })
}

/// Runs `f` as the optimizer's phase.
///
/// See the [crate's example](crate).
///
/// # Errors
///
/// It returns the errors of `f`. For another type of error, use [`try_optimize`].
pub fn optimize<T>(f: impl FnOnce() -> candle_core::Result<T>) -> candle_core::Result<T> {
    try_optimize(f)
}

/// Like [`optimize`], for any error that candle's converts to, such as `anyhow::Error`.
///
/// # Errors
///
/// It returns the errors of `f`.
pub fn try_optimize<T, E>(f: impl FnOnce() -> Result<T, E>) -> Result<T, E>
where
    E: From<candle_core::Error> + Display + Debug,
{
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
pub fn evaluate<T, E: Display + Debug>(f: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    set_framework(Framework::Candle);
    highwater::phase(Phase::Eval, f).inspect_err(|error| {
        // The error's type is the caller's, so the cure can't be added to it.
        if let Some(cure) = driver::cure_outside_scopes(error) {
            highwater::warn("absent_weight", cure);
        }
    })
}
