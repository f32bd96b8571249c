//! Copies a device's figures into `last.bin`.

use crate::accounting::account::Account;
use crate::accounting::names::ScopeNames;
use highwater_status::DeviceId;
use highwater_status::last_state::{LastStateWriter, Place};

/// Notes the last reading of the tracker's `index`th device, and the run's peak if it is new.
///
/// Call this after a reading, and before a step begins or ends. The meter's lock, which the caller
/// holds with the account, makes the caller the only writer.
#[inline]
pub(crate) fn note_reading(
    writer: &LastStateWriter,
    index: usize,
    device: DeviceId,
    account: &Account,
    names: &ScopeNames,
) {
    if account.stretch_peaks().peak.allocated > writer.peak_bytes(index)
        && account.has_seen_stretch()
    {
        note_peak(writer, index, account, names);
    }
    let level = account.level();
    writer.set_level(index, device, level.allocated, &level.model);
}

/// Like [`note_reading`], for the moment at which a status was taken.
pub(super) fn note_status(
    writer: &LastStateWriter,
    index: usize,
    device: DeviceId,
    account: &Account,
    names: &ScopeNames,
) {
    // The device has another probe, and the old one's peak no longer counts.
    if account.lifetime_peak() < writer.peak_bytes(index) {
        note_peak(writer, index, account, names);
    }
    note_reading(writer, index, device, account, names);
}

#[cold]
fn note_peak(writer: &LastStateWriter, index: usize, account: &Account, names: &ScopeNames) {
    let (peaks, (step, steps_before)) = (account.stretch_peaks(), account.stretch_steps());
    let peak_at = account.peak_position();
    let name = names.get(peak_at.scope);
    let place = Place {
        path: name.as_deref().map(|name| &name.packed),
        phase: peak_at.phase,
        step,
        is_training: true,
    };
    let peak = &peaks.peak;
    writer.set_peak(index, peak.allocated, &peak.model, steps_before, place);
}
