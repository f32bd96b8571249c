//! The memory of a whole GPU, from NVML. A call to NVML can hang, so only background threads make one.

#[cfg_attr(not(feature = "nvml"), path = "nvml/absent.rs")]
mod gpu;

use super::probe::ProbeError;
use highwater_runtime::BackgroundThread;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use gpu::{NvmlGpu, open};
pub(crate) use highwater_cuda::Memory;

/// A thread that samples one GPU until this is dropped.
#[derive(Debug)]
pub(crate) struct Poller(Arc<BackgroundThread>);

impl Poller {
    /// Calls `sample` now and after each `period`.
    pub fn start(
        uuid: String,
        period: Duration,
        mut sample: impl FnMut(&NvmlGpu<'_>) + Send + 'static,
    ) -> Result<Self, ProbeError> {
        let thread = Arc::<BackgroundThread>::default();
        thread.spawn("highwater-nvml", move |thread| {
            open(&uuid, |gpu| {
                sample(gpu);
                while thread.rest(period) {
                    sample(gpu);
                }
            });
        })?;
        Ok(Self(thread))
    }

    /// Has a sample taken now, and waits at most so long for it.
    pub fn refresh(&self, patience: Duration) {
        self.0.wake();
        self.0.wait_until_resting(patience);
    }

    /// Waits for the first sample, for at most ten seconds.
    pub fn wait_until_ready(&self) {
        self.0.wait_until_ready(Duration::from_secs(10));
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.0.stop();
    }
}
