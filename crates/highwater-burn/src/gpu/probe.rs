//! The probe of a cubecl device.

use super::gauge::Gauge;
use highwater::DeviceId;
use highwater::probe::{Details, GpuRoom, Probe, ProbeError, Reading};

pub(super) struct CubeProbe {
    gauge: &'static Gauge,
    /// Only an NVIDIA card has one.
    room: Option<GpuRoom>,
}

impl CubeProbe {
    pub fn new(id: DeviceId, gauge: &'static Gauge) -> Self {
        let reserved = || Some(gauge.reserved.lock().now);
        let card = gauge.client.properties().identity.physical.as_ref();
        let room = match (id, card.and_then(|card| card.pci_address)) {
            (DeviceId::Cuda(ordinal), _) => GpuRoom::open(ordinal, reserved).ok(),
            (_, Some(address)) => GpuRoom::at_pci_address(&address.to_string(), reserved).ok(),
            _ => None,
        };
        Self { gauge, room }
    }
}

impl Probe for CubeProbe {
    fn name(&self) -> &str {
        "cubecl"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        let in_use = self.gauge.in_use.lock().take();
        Ok(Reading::new(in_use.now).peak(in_use.high))
    }

    fn details(&mut self) -> Result<Details, ProbeError> {
        let reserved = self.gauge.reserved.lock().take();
        if let Some(room) = &self.room {
            return Ok(room.details(reserved.now, reserved.high));
        }
        let details = Details::default().reserved(reserved.now, reserved.high);
        let capacity = self.gauge.client.properties().memory.max_memory();
        Ok(capacity.map_or(details, |bytes| details.capacity(bytes)))
    }

    fn observation_point(&self) -> Option<&str> {
        Some("kernel launches")
    }

    fn uuid(&self) -> Option<String> {
        self.room.as_ref()?.uuid()
    }
}
