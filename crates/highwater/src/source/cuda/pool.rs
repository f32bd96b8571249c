//! The exact probe for a GPU: its current memory pool.

use super::driver::{Gpu, RESERVED, USED};
use super::room::GpuRoom;
use crate::source::probe::{Details, Probe, ProbeError, Reading};

pub(crate) struct Pool {
    gpu: Gpu,
    room: GpuRoom,
}

impl Pool {
    pub fn open(ordinal: u32) -> Result<Self, ProbeError> {
        let gpu = Gpu::open(ordinal)?;
        gpu.peek(USED).map_err(|error| {
            format!("it has no memory pool ({error}): use `highwater::probe::DeviceLevel`")
        })?;
        let room = GpuRoom::open(ordinal, move || gpu.peek(RESERVED).ok())?;
        Ok(Self { gpu, room })
    }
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
        Ok(self.room.details(now, high))
    }

    fn uuid(&self) -> Option<String> {
        self.room.uuid()
    }
}
