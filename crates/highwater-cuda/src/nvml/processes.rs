//! The compute processes on a GPU or a MIG instance.
//!
//! NVML has three versions of this call. Their records all start with a pid and a number of bytes,
//! and differ in size. Version 2 is tried first, because its records have the same size in every
//! driver. Those of version 3 have 24 bytes, except in drivers 535.43 to 535.86, where they have 32.

use super::answer::{fall_back, known_bytes};
use crate::Process;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};

/// The buffer has this much room for each record, so that a driver whose records are larger than
/// expected can't write past its end.
const ROOM_PER_RECORD: usize = 64;
const MAX_PROCESSES: usize = 1 << 16;

/// Lists the compute processes on a device.
pub fn processes(device: &Device) -> Result<Vec<Process>, NvmlError> {
    let library = device.nvml().lib();
    let v2 = || {
        let query = nvml_sym(library.nvmlDeviceGetComputeRunningProcesses_v2.as_ref())?;
        list(device, query, 24)
    };
    let v3 = || {
        let query = nvml_sym(library.nvmlDeviceGetComputeRunningProcesses_v3.as_ref())?;
        list(device, query, v3_record_bytes(device.nvml())?)
    };
    let v1 = || {
        let query = nvml_sym(library.nvmlDeviceGetComputeRunningProcesses.as_ref())?;
        list(device, query, 16)
    };
    v2().or_else(|error| fall_back(error, v3))
        .or_else(|error| fall_back(error, v1))
}

fn v3_record_bytes(nvml: &Nvml) -> Result<usize, NvmlError> {
    let version = nvml.sys_driver_version()?;
    let mut numbers = version.split('.').map(|part| part.parse::<u32>().ok());
    Ok(match (numbers.next().flatten(), numbers.next().flatten()) {
        (Some(535), Some(43..=86)) => 32,
        _ => 24,
    })
}

/// `query` must be one of the three versions of the call, from `device`'s library.
fn list<Handle, Record>(
    device: &Device,
    query: &unsafe extern "C" fn(*mut Handle, *mut u32, *mut Record) -> u32,
    record_bytes: usize,
) -> Result<Vec<Process>, NvmlError> {
    let mut room = 64;
    loop {
        // Words, and not bytes, give the records their alignment.
        let mut buffer = vec![0_u64; room * ROOM_PER_RECORD / 8];
        let mut count = room as u32;
        // SAFETY: NVML writes at most `count` records, and the buffer has more than enough room for
        // each. The handle is valid while `device` borrows the library.
        let code = unsafe {
            query(
                device.handle().cast(),
                &mut count,
                buffer.as_mut_ptr().cast(),
            )
        };
        match nvml_try(code) {
            Ok(()) => {
                let records = buffer.chunks_exact(record_bytes / 8);
                return Ok(records.take(room.min(count as usize)).map(read).collect());
            }
            Err(NvmlError::InsufficientSize(_)) if room < MAX_PROCESSES => room *= 4,
            Err(error) => return Err(error),
        }
    }
}

fn read(record: &[u64]) -> Process {
    let [a, b, c, d, ..] = record[0].to_ne_bytes();
    Process {
        pid: u32::from_ne_bytes([a, b, c, d]),
        bytes: known_bytes(record[1]),
    }
}
