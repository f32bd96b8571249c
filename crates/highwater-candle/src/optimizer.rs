//! Counting memory that lies inside an optimizer or a model, where its tensors can't be reached.

use crate::device::{bytes_by_device, device_id};
use crate::facts::KnownOptimizer;
use crate::gradients::backward_and_free;
use crate::missing_gradients::MissingGradients;
use crate::step::optimize;
use candle_core::backprop::GradStore;
use candle_core::{Device, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer, SGD};
use highwater::adapter::facts::Call;
use highwater::adapter::note_call;
use highwater::{DeviceId, Kind, ModelData, Phase};
use std::any::TypeId;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::Location;

/// Makes an optimizer for all of `variables`, and counts its state as model data.
///
/// The state of candle's own optimizers follows from the variables. For another optimizer it is
/// what `make` allocates and keeps, which on the CPU takes Highwater's counting allocator.
///
/// ```
/// use candle_core::{DType, Device, Var};
/// use candle_nn::{AdamW, Optimizer};
/// use highwater_candle as hw;
///
/// let variables = vec![Var::zeros(16, DType::F32, &Device::Cpu)?];
/// let mut optimizer = hw::optimizer_state(variables, |vars| AdamW::new_lr(vars, 1e-3))?;
/// optimizer.set_learning_rate(1e-4);
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// It returns the errors of `make`.
#[track_caller]
pub fn optimizer_state<O: 'static>(
    variables: Vec<Var>,
    make: impl FnOnce(Vec<Var>) -> Result<O>,
) -> Result<Counted<O>> {
    note_call(Call::NewOptimizer, Location::caller());
    let trained = || {
        let tensors = variables.iter().map(Var::as_tensor);
        tensors.filter(|tensor| tensor.dtype().is_float())
    };
    let copies = copies_of_each_variable::<O>();
    // Moments in `f32` are usual beside weights in half precision.
    let element = trained()
        .map(|t| t.dtype().size_in_bytes())
        .fold(4, usize::max);
    let line = |(device, bytes): (DeviceId, u64)| Line {
        data: ModelData::new(device, Kind::Optimizer),
        bytes: copies.map(|copies| copies * bytes),
    };
    let mut lines: Vec<Line> = bytes_by_device(trained()).into_iter().map(line).collect();
    let mut missing = MissingGradients::new(&variables);
    if copies.is_some() {
        missing.expect_updates();
    }
    let known = KnownOptimizer::new::<O>(&variables, copies);
    let inner = count(&mut lines, element, Box::new(|| make(variables)))?;
    Ok(Counted {
        _lines: lines,
        _known: Some(known),
        missing,
        inner,
    })
}

/// Loads a model whose weights [`track`](crate::track) can't reach, such as a quantized one from a
/// GGUF file. What `load` allocates on `device` and keeps counts as parameters, until the result is
/// dropped. On the CPU that takes Highwater's counting allocator.
///
/// ```
/// use candle_core::quantized::{GgmlDType, QTensor};
/// use candle_core::{DType, Device, Tensor};
/// use highwater_candle as hw;
///
/// let model = hw::track_loaded(&Device::Cpu, || {
///     let weight = Tensor::ones((4, 256), DType::F32, &Device::Cpu)?;
///     QTensor::quantize(&weight, GgmlDType::Q4_0) // or `ModelWeights::from_gguf(…)`
/// })?;
/// assert_eq!(model.shape().dims(), [4, 256]);
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// It returns the errors of `load`.
pub fn track_loaded<M>(device: &Device, load: impl FnOnce() -> Result<M>) -> Result<Counted<M>> {
    let line = |device| Line {
        data: ModelData::new(device, Kind::Parameters),
        bytes: None,
    };
    let mut lines = Vec::from_iter(device_id(device).map(line));
    let inner = count(&mut lines, size_of::<f32>(), Box::new(load))?;
    Ok(Counted {
        _lines: lines,
        _known: None,
        missing: MissingGradients::new(&[]),
        inner,
    })
}

/// One device's line in the ledger.
struct Line {
    data: ModelData,
    /// The bytes that will be allocated, if they are known in advance.
    bytes: Option<u64>,
}

/// Runs `make`, and counts what it allocates on each line's device. `element` is the size of the
/// widest element that its tensors may have.
fn count<O>(
    lines: &mut [Line],
    element: usize,
    make: Box<dyn FnOnce() -> Result<O> + '_>,
) -> Result<O> {
    let [line, rest @ ..] = lines else {
        return make();
    };
    match line.bytes {
        Some(bytes) => line.data.allocate(bytes, || count(rest, element, make)),
        None => line.data.measure(element, || count(rest, element, make)),
    }
}

/// An optimizer from [`optimizer_state`], or a model from [`track_loaded`], whose memory is model
/// data until it is dropped. It derefs to what it holds.
///
/// It implements [`Optimizer`] if the inner type does. Its `step` runs as the optimizer's phase and
/// notices variables that get no gradient. For candle's own optimizers, `backward_step` is measured too.
pub struct Counted<O> {
    // The lines are dropped first, so that the ledger never claims more than is allocated.
    _lines: Vec<Line>,
    _known: Option<KnownOptimizer>,
    missing: MissingGradients,
    inner: O,
}

impl<O: Optimizer + 'static> Optimizer for Counted<O> {
    type Config = O::Config;

    #[track_caller]
    fn new(variables: Vec<Var>, config: O::Config) -> Result<Self> {
        optimizer_state(variables, |variables| O::new(variables, config))
    }

    #[track_caller]
    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        self.missing.update(gradients);
        match highwater::current_phase() {
            Some(Phase::Optimizer) => self.inner.step(gradients),
            _ => optimize(|| self.inner.step(gradients)),
        }
    }

    fn learning_rate(&self) -> f64 {
        self.inner.learning_rate()
    }

    fn set_learning_rate(&mut self, rate: f64) {
        self.inner.set_learning_rate(rate);
    }

    #[track_caller]
    fn backward_step(&mut self, loss: &Tensor) -> Result<()> {
        // Another optimizer may override this method to evaluate the loss again, as L-BFGS does.
        match copies_of_each_variable::<O>() {
            Some(_) => {
                note_call(Call::BackwardStep, Location::caller());
                self.step(&*backward_and_free(loss.clone())?)
            }
            None => self.inner.backward_step(loss),
        }
    }
}

/// How many tensors of each variable's size the optimizer keeps, if it is one of candle's own.
fn copies_of_each_variable<O: 'static>() -> Option<u64> {
    let known = [(TypeId::of::<AdamW>(), 2), (TypeId::of::<SGD>(), 0)];
    (known.into_iter()).find_map(|(known, copies)| (known == TypeId::of::<O>()).then_some(copies))
}

impl<O> Deref for Counted<O> {
    type Target = O;

    fn deref(&self) -> &O {
        &self.inner
    }
}

impl<O> DerefMut for Counted<O> {
    fn deref_mut(&mut self) -> &mut O {
        &mut self.inner
    }
}

impl<O: fmt::Debug> fmt::Debug for Counted<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
