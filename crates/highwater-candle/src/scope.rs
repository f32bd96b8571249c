//! Scopes that are measured in both passes.

use crate::driver::{self, Entered, Visit};
use crate::shapes;
use crate::tape::OpenCall;
use candle_core::{Error, Module, ModuleT, Result, Tensor};
use highwater::adapter::enter_scope_at;
use highwater::{Guard, Phase};
use std::fmt::{self, Debug, Display};
use std::panic::Location;

/// Runs `f` as a named scope. What it computes is measured now, and again under the same path when
/// [`backward`](crate::backward) comes to it.
///
/// Scopes nest, and may use and return any number of tensors.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use highwater_candle as hw;
///
/// let x = Tensor::ones(4, DType::F32, &Device::Cpu)?;
/// let (sum, square) = hw::scope("block", || {
///     let square = hw::scope("square", || x.sqr())?; // the path is `block.square`
///     Ok(((&x + &square)?, square))
/// })?;
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// It returns the errors of `f`, and with an [offloaded](crate::Offload) model those of fetching
/// its weights. For another type of error, use [`try_scope`].
#[inline]
#[track_caller]
pub fn scope<T>(name: &str, f: impl FnOnce() -> Result<T>) -> Result<T> {
    scope_at(name, Location::caller(), f)
}

/// Like [`scope`], for any error that candle's converts to, such as `anyhow::Error`.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use highwater_candle as hw;
///
/// fn scaled(factor: &str) -> Result<Tensor, Box<dyn std::error::Error>> {
///     hw::try_scope("scale", || Ok(Tensor::new(factor.parse::<f32>()?, &Device::Cpu)?))
/// }
/// assert!(scaled("2").is_ok() && scaled("two").is_err());
/// ```
///
/// # Errors
///
/// It returns the same errors as `scope`.
#[inline]
#[track_caller]
pub fn try_scope<T, E>(
    name: &str,
    f: impl FnOnce() -> std::result::Result<T, E>,
) -> std::result::Result<T, E>
where
    E: From<Error> + Display + Debug,
{
    run(name, Location::caller(), f, |_, error| error)
}

#[inline]
fn scope_at<T>(name: &str, source: Source, f: impl FnOnce() -> Result<T>) -> Result<T> {
    run(name, source, f, |entered, error| entered.explain(error))
}

/// `explain` lets the driver add its advice to an error.
#[inline]
fn run<T, E: From<Error> + Display + Debug>(
    name: &str,
    source: Source,
    f: impl FnOnce() -> std::result::Result<T, E>,
    explain: fn(&Entered, E) -> E,
) -> std::result::Result<T, E> {
    if !highwater::is_active() && !driver::is_installed() {
        return f();
    }
    let mut open = OpenScope::new(name, &SourceLine(source));
    let result = open.hook(name).map_err(E::from).and_then(|()| f());
    let result = result.inspect(shapes::describe_output);
    result.map_err(|error| open.fail(error, explain))
}

/// The place in the user's program that opens a scope.
type Source = &'static Location<'static>;

struct SourceLine(Source);

impl Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.file(), self.0.line())
    }
}

/// A scope that is running forward. The fields close in this order.
struct OpenScope {
    call: Option<OpenCall>,
    entered: Option<Entered>,
    guard: Guard,
}

impl OpenScope {
    fn new(name: &str, source: &dyn Display) -> Self {
        highwater::imply_phase(Phase::Forward);
        Self {
            call: None,
            entered: None,
            guard: enter_scope_at(name, source),
        }
    }

    /// Tells the driver of the scope, and notes it on the tape for the backward pass.
    fn hook(&mut self, name: &str) -> Result<()> {
        let visit = Visit::in_phase(highwater::current_phase());
        let mut site = None;
        if let Some(current) = driver::current() {
            let id = current.driver.borrow_mut().site(name);
            site = Some((current.serial, id));
            self.entered = Some(Entered::new(current, id, visit)?);
        }
        if visit == Visit::Forward {
            self.call = OpenCall::new(self.guard.scope_id(), site);
        }
        Ok(())
    }

    fn fail<E: Display + Debug>(self, error: E, explain: fn(&Entered, E) -> E) -> E {
        let error = match self.entered {
            Some(entered) => explain(&entered, error),
            None => error,
        };
        drop(self.call);
        self.guard.fail(&error);
        error
    }
}

/// A module that runs in a [`scope`]. For one that takes other arguments, use `scope` itself.
///
/// ```
/// use candle_core::{DType, Device, Module, Tensor};
/// use highwater_candle::Scoped;
///
/// let weight = Tensor::ones((2, 3), DType::F32, &Device::Cpu)?;
/// let head = Scoped::new("head", candle_nn::Linear::new(weight.clone(), None));
/// assert_eq!(head.forward(&weight)?.dims(), [2, 2]);
/// assert!(head.get_ref().bias().is_none());
/// # candle_core::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Scoped<M> {
    // There is no `Deref`, since through it a module's own `forward` would run outside the scope.
    name: String,
    source: Source,
    module: M,
}

impl<M> Scoped<M> {
    /// Wraps `module`. Reports give the line of this call as the scope's source.
    #[track_caller]
    pub fn new(name: impl Into<String>, module: M) -> Self {
        Self {
            name: name.into(),
            source: Location::caller(),
            module,
        }
    }

    /// The module. What is called on it runs outside the scope.
    pub fn get_ref(&self) -> &M {
        &self.module
    }

    /// Runs a module that differs between training and evaluation, such as dropout, in its scope.
    ///
    /// # Errors
    ///
    /// It returns the errors of the module.
    pub fn forward_t(&self, input: &Tensor, train: bool) -> Result<Tensor>
    where
        M: ModuleT,
    {
        scope_at(&self.name, self.source, || {
            self.module.forward_t(input, train)
        })
    }
}

impl<M: Module> Module for Scoped<M> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        scope_at(&self.name, self.source, || self.module.forward(input))
    }
}
