//! Counting a model's weights.

use crate::device::{bytes_of, device_id};
use candle_core::{Tensor, Var};
use candle_nn::VarMap;
use highwater::adapter::uncounted;
use highwater::{Kind, ModelData};
use std::collections::{BTreeMap, HashMap};
use std::sync::{LazyLock, Mutex, PoisonError};

/// Weights that [`track`] can count: a [`VarMap`], a [`Var`], a [`Tensor`], a module's tensors by
/// name, or a slice of any of these.
///
/// ```
/// use candle_core::Tensor;
///
/// struct Backbone {
///     filters: Tensor,
/// }
///
/// impl highwater_candle::Parameters for Backbone {
///     fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
///         visit(&self.filters);
///     }
/// }
/// ```
pub trait Parameters {
    /// Calls `visit` with each weight.
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor));
}

impl Parameters for Tensor {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        visit(self);
    }
}

impl Parameters for Var {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        visit(self);
    }
}

impl Parameters for VarMap {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        let variables = self.data().lock().unwrap_or_else(PoisonError::into_inner);
        variables.for_each(visit);
    }
}

impl<K, P: Parameters, S> Parameters for HashMap<K, P, S> {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        self.values().for_each(|weights| weights.for_each(visit));
    }
}

impl<P: Parameters> Parameters for [P] {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        self.iter().for_each(|weights| weights.for_each(visit));
    }
}

impl<P: Parameters, const N: usize> Parameters for [P; N] {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        self.as_slice().for_each(visit);
    }
}

impl<P: Parameters> Parameters for Vec<P> {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        self.as_slice().for_each(visit);
    }
}

impl<P: Parameters + ?Sized> Parameters for &P {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        (**self).for_each(visit);
    }
}

/// Where a weight's first element lies, which its tied and transposed views share.
type Address = (usize, usize);

static TRACKED: LazyLock<Mutex<BTreeMap<Address, ModelData>>> = LazyLock::new(Mutex::default);

fn replace(weight: &Tensor, line: Option<ModelData>) {
    let (storage, layout) = weight.storage_and_layout();
    let address = (std::ptr::from_ref(&*storage).addr(), layout.start_offset());
    let mut tracked = TRACKED.lock().unwrap_or_else(PoisonError::into_inner);
    drop(uncounted(|| match line {
        Some(line) => tracked.insert(address, line),
        None => tracked.remove(&address),
    }));
}

/// Counts these weights as parameters from now on. Call it once the model is built.
///
/// A weight counts once, however often it is tied or tracked.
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
    let mut any = false;
    weights.for_each(&mut |weight| {
        any = true;
        replace(weight, None);
        if let Some(device) = device_id(weight.device()) {
            let mut line = ModelData::new(device, Kind::Parameters);
            line.add(bytes_of(weight));
            replace(weight, Some(line));
        }
    });
    if !any {
        highwater::warn(
            "no_parameters",
            "`track` was given no weights, so none are counted: call it after the model is built",
        );
    }
}

/// Stops counting these weights. Call it before you drop a model and go on with another.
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
    weights.for_each(&mut |weight| replace(weight, None));
}
