//! candle's devices and tensors in Highwater's terms.

use candle_core::{Device, DeviceLocation, Tensor};
use highwater::DeviceId;

/// `None` for a device that Highwater can't measure.
pub(crate) fn device_id(device: &Device) -> Option<DeviceId> {
    match device.location() {
        DeviceLocation::Cpu => Some(DeviceId::Cpu),
        DeviceLocation::Cuda { gpu_id } => u32::try_from(gpu_id).ok().map(DeviceId::Cuda),
        DeviceLocation::Metal { .. } => None,
    }
}

pub(crate) fn bytes_of(tensor: &Tensor) -> u64 {
    (tensor.elem_count() * tensor.dtype().size_in_bytes()) as u64
}

/// The tensors' bytes on each device.
pub(crate) fn bytes_by_device<'a>(
    tensors: impl IntoIterator<Item = &'a Tensor>,
) -> Vec<(DeviceId, u64)> {
    let mut totals: Vec<(DeviceId, u64)> = Vec::new();
    for tensor in tensors {
        let Some(device) = device_id(tensor.device()) else {
            continue;
        };
        match totals.iter_mut().find(|(known, _)| *known == device) {
            Some((_, bytes)) => *bytes += bytes_of(tensor),
            None => totals.push((device, bytes_of(tensor))),
        }
    }
    totals
}
