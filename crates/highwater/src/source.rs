//! Where the numbers come from: probes, block events, the CUDA driver, NVML and the host.

mod address_set;
pub(crate) mod backtrace;
pub(crate) mod built_in;
mod byte_count;
pub(crate) mod collections;
pub(crate) mod counting;
pub(crate) mod cubecl;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
pub(crate) mod host;
pub(crate) mod host_events;
mod loaded_object;
#[cfg(feature = "cuda")]
pub(crate) mod nvml;
pub(crate) mod out_of_memory;
pub(crate) mod probe;
pub(crate) mod resident;
mod rss;
pub(crate) mod small_blocks;
pub(crate) mod std_backtrace;
mod time_budget;
pub(crate) mod workers;
pub(crate) mod workspaces;

/// Has the driver's figures for each GPU read anew on its own thread, and waits briefly for them.
pub(crate) fn refresh_gpus() {
    #[cfg(feature = "cuda")]
    cuda::room::refresh_all();
}
