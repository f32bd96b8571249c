//! Scopes that are measured in both passes.

use highwater::adapter::enter_scope_at;
use highwater::{Guard, Phase};
use highwater_libtorch::Call;
use std::fmt::{Debug, Display};
use std::panic::Location;
use tch::Tensor;
use tch::nn::{Module, ModuleT};

fn enter(name: &str, source: &Location<'_>) -> Guard {
    highwater::imply_phase(Phase::Forward);
    enter_scope_at(name, &format_args!("{}:{}", source.file(), source.line()))
}

/// Runs `work` as a named scope. What it computes is measured now, and again under the same path
/// when [`backward`](crate::backward) comes to it. The names of nested scopes are joined by dots.
#[track_caller]
pub fn scope<T, E: Display + Debug>(
    name: &str,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let guard = enter(name, Location::caller());
    let call = Call::of(&guard);
    let result = work();
    drop(call);
    result.inspect_err(|error| guard.fail(error))
}

/// The scope of a wrapped module.
#[derive(Debug)]
struct Layer {
    name: String,
    source: &'static Location<'static>,
}

impl Layer {
    #[track_caller]
    fn new(name: String) -> Self {
        let source = Location::caller();
        Self { name, source }
    }

    fn run(&self, forward: impl FnOnce() -> Tensor) -> Tensor {
        let guard = enter(&self.name, self.source);
        let _call = Call::of(&guard);
        forward()
    }
}

/// A [`Module`] that runs in a [`scope`]. See the [crate's example](crate).
#[derive(Debug)]
pub struct Scoped<M> {
    layer: Layer,
    module: M,
}

impl<M> Scoped<M> {
    /// Wraps `module`.
    #[track_caller]
    pub fn new(name: impl Into<String>, module: M) -> Self {
        let layer = Layer::new(name.into());
        Self { layer, module }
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
}

impl<M: Module> Module for Scoped<M> {
    fn forward(&self, input: &Tensor) -> Tensor {
        self.layer.run(|| self.module.forward(input))
    }
}

/// Like [`Scoped`], for a [`ModuleT`]: one that differs between training and evaluation.
///
/// ```
/// use highwater_tch::ScopedT;
/// use tch::{Device, nn};
///
/// let weights = nn::VarStore::new(Device::Cpu);
/// let norm = nn::batch_norm1d(weights.root() / "norm", 8, Default::default());
/// let model = nn::seq_t().add(ScopedT::new("norm", norm));
/// ```
#[derive(Debug)]
pub struct ScopedT<M>(Scoped<M>);

impl<M> ScopedT<M> {
    /// Wraps `module`.
    #[track_caller]
    pub fn new(name: impl Into<String>, module: M) -> Self {
        Self(Scoped::new(name, module))
    }

    /// The module. What is called on it runs outside the scope.
    pub fn get_ref(&self) -> &M {
        self.0.get_ref()
    }

    /// The module, to change it.
    pub fn get_mut(&mut self) -> &mut M {
        self.0.get_mut()
    }

    /// Unwraps the module.
    pub fn into_inner(self) -> M {
        self.0.into_inner()
    }
}

impl<M: ModuleT> ModuleT for ScopedT<M> {
    fn forward_t(&self, input: &Tensor, train: bool) -> Tensor {
        self.0.layer.run(|| self.0.module.forward_t(input, train))
    }
}
