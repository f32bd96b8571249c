//! Prints one warning for each new fault, while the job can still be stopped and mended.

use highwater_analysis::words::warning;
use highwater_runtime::{Lock, print_warning};
use highwater_status::{DeviceId, DeviceStatus, Finding, Level, Status};

/// More warnings than this would bury the job's own output.
const MAX_WARNINGS: usize = 8;

#[derive(Default)]
pub(super) struct FaultWarnings(Lock<Faults>);

#[derive(Default)]
struct Faults {
    /// Those of each device's status before. A fault waits for a second status, which may know its
    /// line and its holder, or may not have it any more.
    waiting: Vec<(DeviceId, Finding)>,
    told: Vec<(DeviceId, Finding)>,
}

impl FaultWarnings {
    /// Whether a fault waits for the status that confirms it.
    pub fn is_waiting(&self) -> bool {
        let Faults { waiting, told } = &*self.0.lock();
        let is_told = |(id, fault): &(DeviceId, Finding)| {
            (told.iter()).any(|(on, other)| on == id && is_same(fault, other))
        };
        told.len() < MAX_WARNINGS && !waiting.iter().all(is_told)
    }

    /// Takes in a device of `status`. The last status has no other to wait for.
    pub fn note(&self, status: &Status, device: &DeviceStatus, is_last: bool) {
        let (id, mut warnings) = (device.device, Vec::new());
        let faults = || (device.findings.iter()).filter(|it| it.level() == Level::Fault);
        let mut known = self.0.lock();
        for fault in faults() {
            let is_it = |(on, other): &(DeviceId, Finding)| *on == id && is_same(fault, other);
            let is_due = is_last || known.waiting.iter().any(is_it);
            if is_due && known.told.len() < MAX_WARNINGS && !known.told.iter().any(is_it) {
                known.told.push((id, fault.clone()));
                warnings.push(warning::of_fault(device, fault));
            }
        }
        known.waiting.retain(|(on, _)| *on != id);
        known.waiting.extend(faults().map(|it| (id, it.clone())));
        drop(known);
        for text in warnings {
            match status.world_size > 1 {
                true => print_warning(format_args!("rank {}: {text}", status.rank)),
                false => print_warning(text),
            }
        }
    }
}

/// A fault's figures change, and so may its largest scope. Its holder may be found late.
fn is_same(a: &Finding, b: &Finding) -> bool {
    a.kind == b.kind
        && match (&a.holder, &b.holder) {
            (Some(a), Some(b)) => a.is_same(b),
            _ => (a.phase, a.memory) == (b.phase, b.memory),
        }
}
