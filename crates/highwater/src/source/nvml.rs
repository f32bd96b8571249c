//! A whole GPU's memory, from NVML. Its calls can hang, so they run on a thread of their own.

use super::probe::ProbeError;
use highwater_runtime::BackgroundThread;
use nvml_wrapper::Nvml;
use std::sync::Arc;
use std::time::Duration;

/// A GPU's memory, all processes together. The driver's reserve is in neither figure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    pub used: u64,
    pub free: u64,
}

pub(crate) type Ask<'a> = &'a dyn Fn() -> Result<Memory, ProbeError>;

/// Gives `then` a way to ask NVML about one GPU. If NVML can't be used, each answer says why.
pub(crate) fn open(uuid: &str, then: impl FnOnce(Ask<'_>)) {
    let nvml = Nvml::init().map_err(|error| format!("NVML can't be used ({error})"));
    let gpu = (nvml.as_ref().map_err(String::clone)).and_then(|nvml| {
        nvml.device_by_uuid(uuid)
            .map_err(|e| format!("NVML can't find {uuid} ({e})"))
    });
    let ask = || {
        let memory = gpu.as_ref().map_err(String::as_str)?.memory_info()?;
        // All bits set stands for "unknown".
        if memory.used.max(memory.free) > memory.total || memory.total == u64::MAX {
            return Err("NVML doesn't know this GPU's memory".into());
        }
        Ok(Memory {
            used: memory.used,
            free: memory.free,
        })
    };
    then(&ask);
}

/// A thread that samples one GPU until this is dropped.
#[derive(Debug)]
pub(crate) struct Poller(Arc<BackgroundThread>);

impl Poller {
    /// Calls `sample` now and after each `period`, with a way to ask NVML.
    pub fn start(
        uuid: String,
        period: Duration,
        mut sample: impl FnMut(Ask<'_>) + Send + 'static,
    ) -> Result<Self, ProbeError> {
        let worker = Arc::<BackgroundThread>::default();
        worker.spawn("highwater-nvml", move |worker| {
            open(&uuid, |ask| {
                sample(ask);
                while worker.rest(period) {
                    sample(ask);
                }
            });
        })?;
        Ok(Self(worker))
    }

    /// Waits for the first sample.
    pub fn wait_until_ready(&self) {
        self.0.wait_until_ready(Duration::from_secs(10));
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.0.stop();
    }
}
