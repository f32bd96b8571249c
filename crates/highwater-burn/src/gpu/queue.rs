//! The way to a device's operations, whether or not the user has turned on burn's `fusion`.

use burn::backend::Backend;
use burn::backend::tensor::FloatTensor;
use burn_cubecl::CubeBackend;
use burn_fusion::{Fusion, FusionBackend, get_client};

pub(super) trait Queue: Backend {
    /// Runs `work` once the operations so far have been launched, or set aside to be fused.
    fn in_order(device: &Self::Device, work: impl FnOnce() + Send);

    /// Runs `work` once all operations so far have been launched.
    fn drained<T: Send + 'static>(
        device: &Self::Device,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T>;

    /// A number below those of all later tensors, if operations can be set aside.
    fn next_tensor(device: &Self::Device) -> Option<u64>;

    fn resolve(tensor: FloatTensor<Self>) -> FloatTensor<CubeBackend>;
}

impl Queue for CubeBackend {
    fn in_order(_: &Self::Device, work: impl FnOnce() + Send) {
        work();
    }

    fn drained<T>(_: &Self::Device, work: impl FnOnce() -> T) -> Option<T> {
        Some(work())
    }

    fn next_tensor(_: &Self::Device) -> Option<u64> {
        None
    }

    fn resolve(tensor: FloatTensor<Self>) -> FloatTensor<Self> {
        tensor
    }
}

impl<B: FusionBackend + Queue> Queue for Fusion<B> {
    fn in_order(device: &Self::Device, work: impl FnOnce() + Send) {
        let _ = get_client::<B>(device).run(work);
    }

    fn drained<T: Send + 'static>(
        device: &Self::Device,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        get_client::<B>(device).try_sync(work).ok()
    }

    fn next_tensor(device: &Self::Device) -> Option<u64> {
        Some(get_client::<B>(device).create_empty_handle().value())
    }

    fn resolve(tensor: FloatTensor<Self>) -> FloatTensor<CubeBackend> {
        B::resolve(tensor.client.clone().resolve_tensor_float::<B>(tensor))
    }
}
