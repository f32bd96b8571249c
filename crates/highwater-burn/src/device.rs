//! Which of Highwater's devices a burn device is.

use crate::gpu::Gpu;
use burn::backend::DispatchDevice;
use burn::tensor::Device;
use highwater::DeviceId;

/// Where a device keeps its tensors.
#[derive(Clone, Copy)]
pub(crate) enum Memory {
    Host,
    Gpu(&'static Gpu),
}

impl Memory {
    /// Returns `None`, with a warning, for a backend that isn't measured.
    pub fn of(device: &Device) -> Option<Self> {
        let device = device.clone().without_autodiff();
        let memory = match device.as_dispatch() {
            DispatchDevice::Flex(_) => Some(Self::Host),
            other => Gpu::of(other).map(Self::Gpu),
        };
        if memory.is_none() {
            highwater::warn(
                "unmeasured_device",
                format_args!(
                    "the tensors on {device:?} are not measured: highwater-burn covers flex, and \
                     CUDA and wgpu if its own `cuda` or `wgpu` feature is on"
                ),
            );
        }
        memory
    }

    pub fn id(self) -> DeviceId {
        match self {
            Self::Host => DeviceId::Cpu,
            Self::Gpu(gpu) => gpu.id(),
        }
    }
}
