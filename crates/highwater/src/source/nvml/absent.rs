//! Takes the place of `gpu.rs` in a build without NVML.

use crate::source::probe::ProbeError;
use highwater_cuda::{Memory, Process};
use std::marker::PhantomData;

pub(crate) struct NvmlGpu<'a>(PhantomData<&'a ()>);

impl NvmlGpu<'_> {
    pub fn memory(&self) -> Result<Memory, ProbeError> {
        Err(
            "this build has no NVML: turn on the adapter's `cuda` feature, or highwater's `nvml`"
                .into(),
        )
    }

    pub fn processes(&self) -> Vec<Process> {
        Vec::new()
    }
}

pub(crate) fn open(_uuid: &str, then: impl FnOnce(&NvmlGpu<'_>)) {
    then(&NvmlGpu(PhantomData));
}
