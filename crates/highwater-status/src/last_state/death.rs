//! Joins a dead trainer's last status with its `last.bin`, which is never older.

use super::reader::{LastReading, LastState};
use crate::device::DeviceId;
use crate::exit::{Exit, ExitReason, OutOfMemory};
use crate::moment::{Failure, Moment};
use crate::rows::PhasePeak;
use crate::status::{DeviceStatus, Status};

/// How long a trainer waits from one status to the next.
const STATUS_PERIOD_SECONDS: f64 = 1.0;

/// Gives an exit, a failure and the last figures to a trainer that died without writing them.
///
/// Without `last`, the exit has no place, because the one in the status may be out of date.
pub fn describe_death(status: &mut Status, last: Option<LastState>) {
    let has_last_state = last.is_some();
    let last = last.unwrap_or_default();
    status.steps = status.steps.max(last.finished_steps);
    status.failed_steps = status.failed_steps.max(last.failed_steps);
    status.running = None;
    let mut exit = Exit {
        reason: match last.was_refused {
            true => ExitReason::OutOfMemory,
            false => ExitReason::Killed,
        },
        at: status.written_at.max(last.status_taken_at),
        location: last.place.as_ref().map(|place| place.location.clone()),
        step: last.place.as_ref().and_then(|place| place.step),
        requested_bytes: last.refused_bytes.filter(|_| last.was_refused),
        ..Exit::default()
    };
    let steps_before = (exit.step).unwrap_or(status.steps.saturating_add(status.failed_steps));
    let details_age = exit.at - status.written_at + STATUS_PERIOD_SECONDS;
    let is_refuser = |device: &DeviceStatus| last.was_refused && device.device == DeviceId::Cpu;
    let at_fault = status.devices.iter().position(is_refuser).unwrap_or(0);

    for (index, device) in status.devices.iter_mut().enumerate() {
        let reading = (last.devices.iter()).find(|reading| reading.device == device.device);
        let at_death =
            reading.and_then(|reading| take_reading(device, reading, &exit, steps_before));
        let in_progress = device.in_progress.take();
        let told = match (at_death, in_progress) {
            (Some(now), Some(earlier)) if is_same_stretch(&now, &earlier) => {
                Some((with_details(now, earlier), Some(details_age)))
            }
            (Some(now), _) => Some((now, None)),
            (None, earlier) => earlier.filter(|_| !has_last_state).map(|it| (it, None)),
        };
        if let Some((moment, details_age)) = told.filter(|_| index == at_fault) {
            exit.tags.clone_from(&moment.tags);
            let failure = Failure {
                reason: exit.reason,
                at: exit.at,
                requested_bytes: exit.requested_bytes,
                moment,
                details_age,
                ..Failure::default()
            };
            add_failure(device, failure, last.refused_at);
        }
    }
    status.exit = Some(exit);
}

/// Brings the device's figures up to its last reading. Returns that moment, unless the first
/// release wrote the reading, and so left out the model data.
fn take_reading(
    device: &mut DeviceStatus,
    reading: &LastReading,
    exit: &Exit,
    steps_before: u64,
) -> Option<Moment> {
    device.allocated = Some(reading.allocated);
    device.model = (reading.model).unwrap_or(device.model.capped(reading.allocated));
    let now = Moment {
        allocated: reading.allocated,
        model: reading.model?,
        step: exit.step,
        steps_before,
        location: exit.location.clone().unwrap_or_default(),
        ..Moment::default()
    };
    for candidate in reading.peak.iter().chain([&now]) {
        raise_peaks(device, candidate);
    }
    Some(now)
}

fn raise_peaks(device: &mut DeviceStatus, moment: &Moment) {
    let (peak, phase) = (moment.allocated, moment.location.phase);
    if Some(peak) <= device.lifetime_peak {
        return;
    }
    (device.lifetime_peak, device.recent_peak) = (Some(peak), Some(peak));
    device.worst = Some(moment.clone());
    let phases = &mut device.lifetime_phases;
    phases.retain(|row| row.phase != phase);
    let place = phases.partition_point(|row| row.phase < phase);
    phases.insert(place, PhasePeak { phase, peak });
}

fn is_same_stretch(one: &Moment, other: &Moment) -> bool {
    (one.step, one.steps_before) == (other.step, other.steps_before)
}

/// The figures and the place of `now`, with the rows, origins and blocks of `earlier`.
fn with_details(now: Moment, earlier: Moment) -> Moment {
    Moment {
        allocated: now.allocated,
        model: now.model,
        location: now.location,
        ..earlier
    }
}

fn add_failure(device: &mut DeviceStatus, mut failure: Failure, refused_at: f64) {
    if failure.reason == ExitReason::OutOfMemory {
        let location = failure.moment.location.clone();
        // A status from after the refusal tells it whole, and with its source.
        let is_this_refusal = |told: &Failure| {
            (told.reason, told.requested_bytes) == (failure.reason, failure.requested_bytes)
                && told.at >= refused_at
        };
        if let Some(told) = device.failure.take().filter(is_this_refusal) {
            failure = told;
            failure.moment.location.clone_from(&location);
        }
        device.ooms = device.ooms.saturating_add(1);
        device.last_oom = Some(OutOfMemory {
            at: failure.at,
            location,
            requested_bytes: failure.requested_bytes,
        });
    }
    device.failure = Some(failure);
}
