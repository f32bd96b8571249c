//! What NVML tells of a GPU. A build without NVML has these types too.

/// A reading in which used, free and reserved bytes sum to the capacity.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// All of the device's memory.
    pub capacity: u64,
    /// What all processes use together.
    pub used: u64,
    /// What is unused. See [`allocatable`](Self::allocatable).
    pub free: u64,
    /// What the driver keeps for itself. Drivers before 510 don't say, and count it as `used`.
    pub reserved: Option<u64>,
    /// Whether `used` includes pages that the operating system would give back, such as its file
    /// cache. That is so where it manages the GPU's memory.
    pub counts_file_cache: bool,
}

impl Memory {
    /// What can still be allocated, if that is known.
    pub fn allocatable(self) -> Option<u64> {
        (!self.counts_file_cache).then_some(self.free)
    }
}

/// A process as NVML lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    /// Its pid, which may be the host's or the container's. Some drivers give 0 for every process
    /// that the caller may not see.
    pub pid: u32,
    /// Its GPU memory, which is unknown under WSL.
    pub bytes: Option<u64>,
}
