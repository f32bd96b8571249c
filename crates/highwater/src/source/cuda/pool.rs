//! The exact probe for a GPU: its current memory pool.

use super::driver::{Gpu, RESERVED, USED};
use crate::source::nvml::Poller;
use crate::source::probe::{Details, Probe, ProbeError, Reading};
use highwater_runtime::{Lock, problem, warn_process};
use std::sync::Arc;
use std::time::{Duration, Instant};

const ROOM_PERIOD: Duration = Duration::from_secs(1);
const ROOM_LASTS: Duration = Duration::from_secs(30);

pub(crate) struct Pool {
    gpu: Gpu,
    capacity: u64,
    /// The most that the pool could hold, beside the context and the neighbours; and as of when.
    room: Arc<Lock<Option<(u64, Instant)>>>,
    _poller: Option<Poller>,
}

impl Pool {
    pub fn open(ordinal: u32) -> Result<Self, ProbeError> {
        let gpu = Gpu::open(ordinal)?;
        gpu.peek(USED).map_err(|error| {
            format!("it has no memory pool ({error}): use `highwater::probe::DeviceLevel`")
        })?;
        let room = Arc::<Lock<_>>::default();
        let shared = Arc::clone(&room);
        let poller = gpu.uuid().and_then(|uuid| {
            let poller = Poller::start(uuid, ROOM_PERIOD, move |ask| {
                let ask = || ask().inspect_err(|error| warn_of_unknown_headroom(ordinal, error));
                // The pool swings by gigabytes within a step. A sample counts only if it held still.
                let steady = (0..8).find_map(|_| {
                    let (before, memory) = (gpu.peek(RESERVED).ok()?, ask().ok()?);
                    (gpu.peek(RESERVED).ok()? == before).then_some(before + memory.free)
                });
                if let Some(bytes) = steady {
                    *shared.lock() = Some((bytes, Instant::now()));
                }
            });
            poller.ok()
        });
        Ok(Self {
            gpu,
            capacity: gpu.capacity()?,
            room,
            _poller: poller,
        })
    }
}

fn warn_of_unknown_headroom(ordinal: u32, error: &ProbeError) {
    let message = format_args!(
        "the headroom of cuda:{ordinal} is unknown, so nothing can warn that it is nearly full: \
         {error}. Its other figures are still exact."
    );
    warn_process(problem::NVML, message);
}

impl Probe for Pool {
    fn name(&self) -> &str {
        "cuda_pool"
    }

    #[inline]
    fn read(&mut self) -> Result<Reading, ProbeError> {
        let (now, high) = self.gpu.take(USED)?;
        Ok(Reading::new(now).peak(high))
    }

    fn details(&mut self) -> Result<Details, ProbeError> {
        let (now, high) = self.gpu.take(RESERVED)?;
        let details = Details::default()
            .reserved(now, high)
            .capacity(self.capacity);
        let room = self.room.lock().filter(|(_, at)| at.elapsed() < ROOM_LASTS);
        Ok(room.map_or(details, |(room, _)| details.free(room.saturating_sub(now))))
    }

    fn uuid(&self) -> Option<String> {
        self.gpu.uuid()
    }
}
