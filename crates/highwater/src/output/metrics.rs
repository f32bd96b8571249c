//! The few numbers that a training loop logs beside its loss.

use highwater_analysis::words::warning::{leak_per_step, steps_left};
use highwater_status::{Level, Status, StepSummary};
use std::collections::BTreeMap;

/// Numbers by their names. What is unknown is absent.
pub(crate) type Metrics = BTreeMap<&'static str, u64>;

fn known<const N: usize>(all: [(&'static str, Option<u64>); N]) -> Metrics {
    let pairs = all.into_iter();
    (pairs.filter_map(|(name, value)| Some((name, value?)))).collect()
}

/// Those that take a status to work out.
pub(super) fn of_status(status: &Status) -> Metrics {
    let Some(main) = status.devices.first() else {
        return Metrics::new();
    };
    let findings = status.devices.iter().flat_map(|device| &device.findings);
    let faults = findings.filter(|it| it.level() == Level::Fault).count();
    known([
        ("cached_bytes", main.cached),
        ("headroom_bytes", main.headroom),
        ("resident_bytes", status.resident.map(|it| it.process)),
        ("largest_batch", main.largest_batch),
        ("faults", Some(faults as u64)),
        ("leak_bytes_per_step", Some(leak_per_step(main))),
        ("steps_left", steps_left(main)),
    ])
}

/// Those that are always up to date.
pub(crate) fn of_steps(last: Option<StepSummary>, peak: Option<u64>) -> Metrics {
    known([
        ("peak_bytes", peak),
        ("step_peak_bytes", last.map(|it| it.peak)),
        ("step_model_bytes", last.map(|it| it.peak_model)),
        ("step_end_bytes", last.map(|it| it.end)),
    ])
}
