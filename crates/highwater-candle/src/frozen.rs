//! Frozen weights whose gradients are freed at once.
//!
//! candle removes a gradient from its store only when it passes the gradient on to an operation.
//! So the weight is made the result of an operation, which takes the gradient and drops it.

use crate::allocation::Allocation;
use crate::device::bytes_of;
use candle_core::backend::BackendStorage;
use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, DType, Layout, Result, Shape, Storage, Tensor, Var, bail,
};
use std::sync::{Mutex, PoisonError};

/// A copy of `weight` whose gradient no `GradStore` keeps.
pub(crate) fn discard_gradient(weight: &Tensor) -> Result<Tensor> {
    let weight = weight.detach();
    if !weight.dtype().is_float() {
        return Ok(weight);
    }
    let fills_its_storage = weight.is_contiguous()
        && weight.layout().start_offset() == 0
        && Allocation::of(&weight).is_some_and(|whole| whole.bytes == bytes_of(&weight));
    let values = match fills_its_storage {
        true => weight,
        false => weight.force_contiguous()?,
    };
    // candle takes a tensor into the graph only if it comes from a variable.
    let anchor = Var::zeros((), DType::U8, values.device())?;
    anchor.apply_op1(Frozen(Mutex::new(Some(values))))
}

/// Whether `node` is the variable that a frozen weight comes from: a single `u8`, which nobody trains.
pub(crate) fn is_anchor(node: &Tensor) -> bool {
    node.is_variable() && node.dtype() == DType::U8 && node.rank() == 0
}

/// The operation. It lets go of the values once it has copied them.
struct Frozen(Mutex<Option<Tensor>>);

impl Frozen {
    fn copy<S: BackendStorage>(&self, inner: fn(&Storage) -> Option<&S>) -> Result<(S, Shape)> {
        let Some(values) = self.0.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            bail!("a frozen weight's values have been copied already");
        };
        let (storage, layout) = values.storage_and_layout();
        match inner(&storage) {
            Some(storage) => Ok((storage.try_clone(layout)?, layout.shape().clone())),
            None => bail!("a frozen weight's values are on another device"),
        }
    }
}

impl CustomOp1 for Frozen {
    fn name(&self) -> &'static str {
        "highwater-frozen"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.copy(|storage| match storage {
            Storage::Cpu(storage) => Some(storage),
            _ => None,
        })
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        self.copy(|storage| match storage {
            Storage::Cuda(storage) => Some(storage),
            _ => None,
        })
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, _: &Tensor) -> Result<Option<Tensor>> {
        Ok(None)
    }
}
