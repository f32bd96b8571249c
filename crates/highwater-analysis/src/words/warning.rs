//! The warning that a running job prints for a fault.

use super::text::plain;
use crate::summary::Finding;
use highwater_status::DeviceStatus;

/// The warning for one of the device's findings, in lines after the first that are indented.
pub fn of_fault(device: &DeviceStatus, fault: &highwater_status::Finding) -> String {
    let told = Finding::list(std::slice::from_ref(fault)).remove(0);
    let left = (fault.bytes_per_step.and(steps_left(device))).map(|steps| {
        format!(
            " At this rate, {} is full in about {steps} steps.",
            device.device
        )
    });
    let (what, left) = (told.sentence(), left.unwrap_or_default());
    format!("{what}{left}\n  Cure: {}", plain(&told.cure))
}

/// How fast all of the device's leaks grow together.
pub fn leak_per_step(device: &DeviceStatus) -> u64 {
    let rates = device.findings.iter().filter_map(|it| it.bytes_per_step);
    rates.fold(0, u64::saturating_add)
}

/// After how many steps the leaks will have used up the device's headroom, to two digits.
pub fn steps_left(device: &DeviceStatus) -> Option<u64> {
    let steps = device.headroom?.checked_div(leak_per_step(device))?;
    let unit = 10_u64.pow(steps.max(10).ilog10() - 1);
    Some(steps / unit * unit)
}
