//! The memory of a GPU or a MIG instance.

use super::answer::{fall_back, known_bytes};
use crate::Memory;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

/// The GPUs whose memory the operating system manages.
const SUPERCHIPS: [&str; 4] = ["GH200", "GB200", "GB300", "GB10"];

/// Reads a device's memory. Figures that are unknown or don't add up give
/// [`NvmlError::NotSupported`], as a GPU that shares the host's memory does.
pub fn memory(device: &Device) -> Result<Memory, NvmlError> {
    let memory = device
        .memory_info()
        .and_then(|info| Memory::new(info.total, info.free, known_bytes(info.reserved)))
        .or_else(|error| fall_back(error, || memory_v1(device)))?;
    let name = device.name().unwrap_or_default();
    Ok(Memory {
        counts_file_cache: name.split(' ').any(|word| SUPERCHIPS.contains(&word)),
        ..memory
    })
}

fn memory_v1(device: &Device) -> Result<Memory, NvmlError> {
    let query = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    // SAFETY: the struct is three integers, so zeroes are valid. NVML only fills it in, and the
    // handle is valid while `device` borrows the library.
    let info = unsafe {
        let mut info = std::mem::zeroed();
        nvml_try(query(device.handle(), &mut info))?;
        info
    };
    Memory::new(info.total, info.free, None)
}

impl Memory {
    /// NVML's releases differ on whether `used` includes the reserve, so it is worked out here.
    fn new(capacity: u64, free: u64, reserved: Option<u64>) -> Result<Self, NvmlError> {
        let used = known_bytes(capacity)
            .filter(|&capacity| capacity > 0)
            .and_then(|capacity| capacity.checked_sub(free))
            .and_then(|not_free| not_free.checked_sub(reserved.unwrap_or(0)))
            .ok_or(NvmlError::NotSupported)?;
        Ok(Self {
            capacity,
            used,
            free,
            reserved,
            counts_file_cache: false,
        })
    }
}
