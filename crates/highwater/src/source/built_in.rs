//! Chooses the probe for a device that the program has given none.

use super::probe::{Probe, ProbeError};
use super::{counting, rss};
use highwater_status::DeviceId;

/// The probes that Highwater chooses by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BuiltIn {
    CountingAllocator,
    ResidentMemory,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    CudaPool,
}

/// Opens the best built-in probe for `device`.
pub(crate) fn open(device: DeviceId) -> Result<(BuiltIn, Box<dyn Probe>), ProbeError> {
    Ok(match device {
        DeviceId::Cpu if counting::is_installed() => {
            (BuiltIn::CountingAllocator, Box::new(counting::HeapProbe))
        }
        DeviceId::Cpu => (BuiltIn::ResidentMemory, Box::new(rss::Resident::open()?)),
        #[cfg(feature = "cuda")]
        DeviceId::Cuda(ordinal) => {
            let pool = super::cuda::pool::Pool::open(ordinal)?;
            (BuiltIn::CudaPool, Box::new(pool))
        }
        _ => {
            return Err(
                "this build has no probe for it: turn on highwater's `cuda` feature".into(),
            );
        }
    })
}

/// The GPUs on which this process has a context.
pub(crate) fn gpus_in_use() -> Vec<DeviceId> {
    #[cfg(feature = "cuda")]
    return super::cuda::driver::gpus_in_use();
    #[cfg(not(feature = "cuda"))]
    Vec::new()
}
