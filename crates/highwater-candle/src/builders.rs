//! `VarBuilder`s that count, freeze or detach the weights that a model's constructor asks for.

use crate::frozen::discard_gradient;
use crate::parameters::{Parameter, Parameters};
use crate::tracking::track_one;
use crate::weight_names::is_buffer;
use candle_core::{DType, Device, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder, VarMap};
use std::collections::HashMap;

/// Wraps a `VarBuilder`, so that each weight is [tracked](crate::track) as it is loaded, in the
/// dtype and on the device that the model gets.
///
/// ```
/// use candle_core::{DType, Device};
/// use candle_nn::VarBuilder;
/// use highwater_candle as hw;
///
/// let vb = hw::track_builder(VarBuilder::zeros(DType::F16, &Device::Cpu)); // or from a file
/// let head = candle_nn::linear(64, 10, vb.pp("head"))?;
/// # candle_core::Result::Ok(())
/// ```
pub fn track_builder(builder: VarBuilder<'_>) -> VarBuilder<'_> {
    wrap(builder, Ok)
}

/// Like [`track_builder`], for frozen weights that lie among trained ones, as the base model of a
/// LoRA does.
///
/// candle computes a gradient for each frozen weight that the backward pass comes by, and keeps
/// them all. The gradient of a weight from this builder is freed as soon as it is computed. To that
/// end the weight is part of the graph, so the backward pass goes through every layer that uses
/// one. For layers before which nothing is trained, [`track_builder`] is therefore cheaper.
///
/// ```
/// use candle_core::{DType, Device, Module, Var};
/// use candle_nn::VarBuilder;
/// use highwater_candle as hw;
///
/// let base = hw::freeze(VarBuilder::zeros(DType::F32, &Device::Cpu)); // or from a file
/// let layer = candle_nn::linear(8, 8, base.pp("layer"))?;
/// let prompt = Var::ones((1, 8), DType::F32, &Device::Cpu)?;
/// let gradients = hw::backward(&layer.forward(&prompt)?.sum_all()?)?;
/// assert_eq!(gradients.get_ids().count(), 1);
/// # candle_core::Result::Ok(())
/// ```
pub fn freeze(builder: VarBuilder<'_>) -> VarBuilder<'_> {
    wrap(builder, |weight| discard_gradient(&weight))
}

/// Like [`freeze`], for one weight. It returns a tracked copy, so drop the original.
///
/// # Errors
///
/// It fails if the copy can't be allocated, and on Metal.
pub fn freeze_tensor(weight: &Tensor) -> Result<Tensor> {
    let frozen = discard_gradient(weight)?;
    crate::tracking::track(&frozen);
    Ok(frozen)
}

/// A `VarBuilder` for a second instance of a model that shares the first one's memory and builds no
/// graph, so that its activations are freed layer by layer. This is what `no_grad` does elsewhere.
///
/// The instance sees every update of the variables. Build it after the one that is trained.
///
/// ```
/// use candle_core::{DType, Device, Module, Tensor};
/// use candle_nn::{VarBuilder, VarMap};
/// use highwater_candle as hw;
///
/// let (varmap, device) = (VarMap::new(), Device::Cpu);
/// let model = candle_nn::linear(8, 2, VarBuilder::from_varmap(&varmap, DType::F32, &device))?;
/// let for_evaluation = candle_nn::linear(8, 2, hw::detached(&varmap, DType::F32, &device))?;
///
/// let batch = Tensor::ones((4, 8), DType::F32, &device)?;
/// let logits = hw::evaluate(|| for_evaluation.forward(&batch))?;
/// assert!(!logits.track_op());
/// # candle_core::Result::Ok(())
/// ```
pub fn detached(varmap: &VarMap, dtype: DType, device: &Device) -> VarBuilder<'static> {
    let mut views = HashMap::new();
    varmap.for_each_parameter(&mut |parameter| {
        if let Parameter::Named(name, variable) = parameter {
            // `BatchNorm` would copy statistics that aren't variables, and so miss their updates.
            let view = match is_buffer(name) {
                true => variable.clone(),
                false => variable.detach(),
            };
            views.insert(name.to_owned(), view);
        }
    });
    track_builder(VarBuilder::from_tensors(views, dtype, device))
}

fn wrap(builder: VarBuilder<'_>, prepare: fn(Tensor) -> Result<Tensor>) -> VarBuilder<'_> {
    let (prefix, dtype, device) = (builder.prefix(), builder.dtype(), builder.device().clone());
    let source = builder.root();
    let wrapped = VarBuilder::from_backend(Box::new(Tracking { source, prepare }), dtype, device);
    match prefix.is_empty() {
        true => wrapped,
        false => wrapped.set_prefix(prefix),
    }
}

struct Tracking<'a> {
    source: VarBuilder<'a>,
    prepare: fn(Tensor) -> Result<Tensor>,
}

impl<'a> Tracking<'a> {
    fn on(&self, device: &Device) -> VarBuilder<'a> {
        self.source.clone().set_device(device.clone())
    }

    fn loaded(&self, name: &str, weight: Tensor) -> Result<Tensor> {
        let weight = match is_buffer(name) {
            true => weight,
            false => (self.prepare)(weight)?,
        };
        if highwater::is_active() {
            track_one(Parameter::Named(name, &weight));
        }
        Ok(weight)
    }
}

impl SimpleBackend for Tracking<'_> {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.loaded(
            name,
            self.on(device)
                .get_with_hints_dtype(shape, name, init, dtype)?,
        )
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        self.loaded(name, self.on(device).get_unchecked_dtype(name, dtype)?)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.source.contains_tensor(name)
    }
}
