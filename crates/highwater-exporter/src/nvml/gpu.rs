//! What the rest of the exporter learns about the GPUs.

use super::process::Process;
use highwater_cuda::nvml::Memory;

/// A GPU or a MIG instance.
#[derive(Clone, Debug, Default)]
pub struct Gpu {
    pub uuid: String,
    /// `0`, or `0:1` for a MIG instance.
    pub index: String,
    pub name: String,
    pub driver: String,
    pub up: bool,
    /// `None` if the GPU is down, shares the host's memory or is divided into MIG instances, and
    /// for a MIG instance that stands in another's `shared_with`.
    pub memory: Option<Memory>,
    pub recent_peak: Option<u64>,
    pub processes: Option<Vec<Process>>,
    /// The UUIDs of the other MIG compute instances that use this memory. Their processes are
    /// listed here too.
    pub shared_with: Vec<String>,
}

/// Every GPU that has ever answered.
#[derive(Debug, Default)]
pub struct Gpus {
    pub all: Vec<Gpu>,
    /// False if the driver, or a GPU that it counts, should answer and doesn't.
    pub complete: bool,
    /// While an operator has paused NVML, this says whether it is closed yet, and `all` is empty.
    pub paused: Option<bool>,
    /// Why the driver, or some of its GPUs, can't be listed in `all`.
    #[cfg_attr(not(feature = "page"), allow(dead_code))]
    pub failure: Option<DriverFailure>,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "page"), allow(dead_code))]
pub enum DriverFailure {
    /// NVML's library is missing, as it is on every machine without an NVIDIA GPU.
    NotInstalled,
    /// The cause, in words.
    Broken(String),
}

impl Gpu {
    /// Whether a trainer on the device with this UUID allocates from this memory.
    pub fn holds_memory_of(&self, uuid: &str) -> bool {
        self.uuid == uuid || self.shared_with.iter().any(|other| other == uuid)
    }
}
