//! Counting a model's weights, and memory that the user has named.

use crate::allocation::{Allocation, Place};
use crate::parameters::{Parameter, Parameters};
use crate::weight_names;
use highwater::adapter::{Framework, note_weight, set_framework, uncounted};
use highwater::{DeviceId, Kind, ModelData};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Where the allocator reports no blocks, nothing tells when a tensor is freed. Its bytes are then
/// counted here, until the user takes them off.
struct CountedBySize {
    weights: BTreeMap<(DeviceId, Place), ModelData>,
    named: BTreeMap<String, Vec<ModelData>>,
}

fn counted_by_size() -> MutexGuard<'static, CountedBySize> {
    static COUNTED: Mutex<CountedBySize> = Mutex::new(CountedBySize {
        weights: BTreeMap::new(),
        named: BTreeMap::new(),
    });
    COUNTED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn allocation_of(parameter: Parameter<'_>) -> Option<Allocation> {
    match parameter {
        Parameter::Named(_, tensor) | Parameter::Unnamed(tensor) => Allocation::of(tensor),
        Parameter::Quantized(tensor) => Allocation::of_quantized(tensor),
    }
}

/// Counts these weights as parameters until they are freed. Call it once the model is built.
///
/// A weight counts once, however often it is tied or tracked. A view counts with all the memory
/// that it keeps alive. The running statistics of `BatchNorm` in a `VarMap` are left out. For
/// weights that come from a file, see [`track_builder`](crate::track_builder).
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use highwater_candle as hw;
///
/// let varmap = candle_nn::VarMap::new();
/// varmap.get(16, "bias", candle_nn::init::ZERO, DType::F32, &Device::Cpu)?;
/// let frozen = Tensor::zeros((16, 16), DType::F32, &Device::Cpu)?;
/// hw::track(&varmap);
/// hw::track(&frozen);
/// # candle_core::Result::Ok(())
/// ```
pub fn track(weights: &(impl Parameters + ?Sized)) {
    if !highwater::is_active() {
        return;
    }
    let mut is_empty = true;
    weights.for_each_parameter(&mut |weight| {
        is_empty = false;
        track_one(weight);
    });
    if is_empty {
        highwater::warn(
            "no_parameters",
            "`track` was given no weights, so none are counted: call it after the model is built",
        );
    }
}

pub(crate) fn track_one(weight: Parameter<'_>) {
    set_framework(Framework::Candle);
    if let Parameter::Named(name, tensor) = weight {
        weight_names::remember(name, tensor);
        if weight_names::is_buffer(name) {
            return;
        }
        note_weight(name, tensor.dims(), Some(tensor.dtype().as_str()));
    }
    let Some(allocation) = allocation_of(weight) else {
        return;
    };
    let key = (allocation.device, allocation.place);
    let mut counted = counted_by_size();
    counted.weights.remove(&key);
    if !allocation
        .block()
        .is_some_and(|block| block.mark(Kind::Parameters))
    {
        let mut line = ModelData::new(allocation.device, Kind::Parameters);
        line.add(allocation.bytes);
        uncounted(|| counted.weights.insert(key, line));
    }
}

/// Stops counting these weights.
///
/// A weight that is freed stops counting by itself, unless the allocator reports no blocks. That
/// is so on the CPU without Highwater's counting allocator, and on a GPU without this crate's `cuda`
/// feature. There, call this before you drop a model and go on with another.
///
/// ```
/// use candle_core::{DType, Device, Var};
/// use highwater_candle as hw;
///
/// let weight = Var::zeros(16, DType::F32, &Device::Cpu)?;
/// hw::track(&weight);
/// hw::untrack(&weight);
/// # candle_core::Result::Ok(())
/// ```
pub fn untrack(weights: &(impl Parameters + ?Sized)) {
    weights.for_each_parameter(&mut |weight| {
        if let Some(allocation) = allocation_of(weight) {
            let key = (allocation.device, allocation.place);
            counted_by_size().weights.remove(&key);
            if let Some(block) = allocation.block() {
                block.unmark();
            }
        }
    });
}

/// Counts these tensors under a name of your own until they are freed. Reports show the name on a
/// line of its own, and its growth is no leak.
///
/// Call it again, with all the tensors of that name, whenever some have been added or replaced.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use highwater_candle as hw;
///
/// let mut keys = Tensor::zeros((1, 64), DType::F32, &Device::Cpu)?;
/// for _ in 0..3 {
///     keys = Tensor::cat(&[&keys, &keys.narrow(0, 0, 1)?], 0)?;
///     hw::name("KV cache", &keys);
/// }
/// # candle_core::Result::Ok(())
/// ```
pub fn name(name: &str, tensors: &(impl Parameters + ?Sized)) {
    if !highwater::is_active() {
        return;
    }
    counted_by_size().named.remove(name);
    let mut unmarked = Vec::new();
    tensors.for_each_parameter(&mut |tensor| {
        let is_marked = |all: &Allocation| all.block().is_some_and(|block| block.mark_named(name));
        let allocation = allocation_of(tensor).filter(|allocation| !is_marked(allocation));
        uncounted(|| unmarked.extend(allocation));
    });
    unmarked.sort_unstable();
    unmarked.dedup();
    let line = |on_device: &[Allocation]| {
        let mut line = ModelData::named(on_device[0].device, name);
        line.add(on_device.iter().map(|allocation| allocation.bytes).sum());
        line
    };
    if !unmarked.is_empty() {
        uncounted(|| {
            let lines = unmarked
                .chunk_by(|a, b| a.device == b.device)
                .map(line)
                .collect();
            counted_by_size().named.insert(name.to_owned(), lines);
        });
    }
}
