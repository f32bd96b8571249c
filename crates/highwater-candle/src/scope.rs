//! Scopes that are measured in both passes.

use crate::driver::{self, Entered, Visit};
use crate::tape::OpenCall;
use candle_core::{Error, Module, ModuleT, Result, Tensor};
use highwater::{Guard, Phase};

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
/// Those of `f`, and with an [offloaded](crate::Offload) model those of fetching its weights.
#[inline]
#[track_caller]
pub fn scope<T>(name: &str, f: impl FnOnce() -> Result<T>) -> Result<T> {
    if !highwater::is_active() && !driver::is_installed() {
        return f();
    }
    let mut open = Open::new(name);
    let result = open.drive(name).and_then(|()| f());
    result.map_err(|error| open.fail(error))
}

/// A running scope. The fields close in this order.
struct Open {
    call: Option<OpenCall>,
    entered: Option<Entered>,
    guard: Guard,
}

impl Open {
    #[track_caller]
    fn new(name: &str) -> Self {
        highwater::imply_phase(Phase::Forward);
        Self {
            call: None,
            entered: None,
            guard: highwater::enter_scope(name),
        }
    }

    fn drive(&mut self, name: &str) -> Result<()> {
        let visit = match highwater::current_phase() {
            Some(Phase::Eval | Phase::Optimizer) => Visit::Eval,
            _ => Visit::Forward,
        };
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

    fn fail(self, error: Error) -> Error {
        let error = match self.entered {
            Some(entered) => entered.explain(error),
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
    // No `Deref`: through it, a module's own `forward` would run outside the scope.
    name: String,
    module: M,
}

impl<M> Scoped<M> {
    /// Wraps `module`.
    pub fn new(name: impl Into<String>, module: M) -> Self {
        Self {
            name: name.into(),
            module,
        }
    }

    /// The module. What is called on it runs outside the scope.
    pub fn get_ref(&self) -> &M {
        &self.module
    }

    /// The module, to change it.
    pub fn get_mut(&mut self) -> &mut M {
        &mut self.module
    }

    /// Unwraps the module.
    pub fn into_inner(self) -> M {
        self.module
    }

    /// Runs a module that differs between training and evaluation, such as dropout, in its scope.
    ///
    /// # Errors
    ///
    /// Those of the module.
    pub fn forward_t(&self, input: &Tensor, train: bool) -> Result<Tensor>
    where
        M: ModuleT,
    {
        scope(&self.name, || self.module.forward_t(input, train))
    }
}

impl<M: Module> Module for Scoped<M> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        scope(&self.name, || self.module.forward(input))
    }
}
