//! Asks NVML about one GPU.

use crate::source::probe::ProbeError;
use highwater_cuda::{Memory, Process};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

/// One GPU, or the reason why NVML can't be asked about it.
pub(crate) struct NvmlGpu<'a>(Result<Device<'a>, String>);

impl NvmlGpu<'_> {
    /// Its memory, of all processes together.
    pub fn memory(&self) -> Result<Memory, ProbeError> {
        let gpu = self.0.as_ref().map_err(String::as_str)?;
        highwater_cuda::nvml::memory(gpu).map_err(|error| match error {
            NvmlError::NotSupported => {
                "NVML has no memory figures for this GPU, as for those that share the host's memory"
                    .into()
            }
            error => format!("NVML can't read this GPU's memory ({error})").into(),
        })
    }

    /// The compute processes that NVML lists on it.
    pub fn processes(&self) -> Vec<Process> {
        let listed = self.0.as_ref().ok().map(highwater_cuda::nvml::processes);
        listed.and_then(Result::ok).unwrap_or_default()
    }
}

/// Opens NVML while `then` runs, and lets it ask about one GPU.
pub(crate) fn open(uuid: &str, then: impl FnOnce(&NvmlGpu<'_>)) {
    let nvml = Nvml::init().map_err(|error| format!("NVML can't be used ({error})"));
    let gpu = (nvml.as_ref().map_err(String::clone)).and_then(|nvml| {
        nvml.device_by_uuid(uuid)
            .map_err(|error| format!("NVML can't find {uuid} ({error})"))
    });
    then(&NvmlGpu(gpu));
}
