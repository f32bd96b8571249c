//! Gives values a place in a graph, and a backward pass of our own.

use crate::allocation::Allocation;
use crate::device::bytes_of;
use candle_core::backend::BackendStorage;
use candle_core::{
    CpuStorage, CudaStorage, CustomOp2, Layout, MetalStorage, Result, Shape, Storage, Tensor, bail,
};
use std::sync::{Mutex, PoisonError};

/// The gradients of an operation's two operands.
pub(crate) type OfOperands = (Option<Tensor>, Option<Tensor>);

/// A copy of `values` that candle takes for the result of an operation on `operands`, which are on
/// the same device. `backward` gets that result and its gradient.
pub(crate) fn graft(
    values: &Tensor,
    operands: [&Tensor; 2],
    backward: impl Fn(&Tensor, &Tensor) -> Result<OfOperands> + Send + Sync + 'static,
) -> Result<Tensor> {
    let values = values.detach();
    let fills_its_storage = values.is_contiguous()
        && values.layout().start_offset() == 0
        && Allocation::of(&values).is_some_and(|whole| whole.bytes == bytes_of(&values));
    let values = match fills_its_storage {
        true => values,
        false => values.force_contiguous()?,
    };
    let values = Mutex::new(Some(values));
    operands[0].apply_op2(operands[1], Graft { values, backward })
}

/// The operation. It reads neither operand, and lets go of the values once it has copied them.
struct Graft<F> {
    values: Mutex<Option<Tensor>>,
    backward: F,
}

impl<F> Graft<F> {
    fn copy<S: BackendStorage>(&self, inner: fn(&Storage) -> Option<&S>) -> Result<(S, Shape)> {
        let values = self
            .values
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        let Some(values) = values else {
            bail!("the values have been copied already");
        };
        let (storage, layout) = values.storage_and_layout();
        match inner(&storage) {
            Some(storage) => Ok((storage.try_clone(layout)?, layout.shape().clone())),
            None => bail!("the values are on another device"),
        }
    }
}

/// Defines the forward pass on one kind of device.
macro_rules! forward {
    ($name:ident, $kind:ident, $storage:ty) => {
        fn $name(
            &self,
            _: &$storage,
            _: &Layout,
            _: &$storage,
            _: &Layout,
        ) -> Result<($storage, Shape)> {
            self.copy(|storage| match storage {
                Storage::$kind(storage) => Some(storage),
                _ => None,
            })
        }
    };
}

impl<F: Fn(&Tensor, &Tensor) -> Result<OfOperands>> CustomOp2 for Graft<F> {
    fn name(&self) -> &'static str {
        "highwater-graft"
    }

    forward!(cpu_fwd, Cpu, CpuStorage);
    forward!(cuda_fwd, Cuda, CudaStorage);
    forward!(metal_fwd, Metal, MetalStorage);

    fn bwd(
        &self,
        _: &Tensor,
        _: &Tensor,
        result: &Tensor,
        gradient: &Tensor,
    ) -> Result<OfOperands> {
        (self.backward)(result, gradient)
    }
}
