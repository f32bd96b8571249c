//! `outlier_step`: one step peaks far above the usual.

use super::evidence::{Evidence, FLOOR};
use crate::accounting::step_peaks::StepPeak;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Phase, build};

/// Fewer other steps don't show what is usual.
const LEAST_STEPS: usize = 8;

/// The value that so many tenths of `values` don't exceed.
fn tenths(values: impl Iterator<Item = u64>, tenths: usize) -> u64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values[(values.len() - 1) * tenths / 10]
}

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    // An evaluation inside a step is rare by design.
    let moment = (evidence.moment()).filter(|moment| moment.position.phase != Phase::Eval)?;
    let (step, history) = (moment.step?, &evidence.summary.history);
    let others = || (history.step_peaks.sample.iter()).filter(|other| other.step != step);
    if others().count() < LEAST_STEPS {
        return None;
    }
    // Steps are compared by what they add, so that a leak makes no outlier of the last one.
    let growth = |step: &StepPeak| step.peak.saturating_sub(step.base);
    let (median, high) = (
        tenths(others().map(growth), 5),
        tenths(others().map(growth), 9),
    );
    let limit = high + (high / 2).max(3 * (high - median));
    let failure = evidence.fatal_failure();
    let requested = failure.and_then(|failure| failure.requested_bytes);
    let peak = (moment.level.allocated).saturating_add(requested.unwrap_or(0));
    let base = moment
        .start
        .max(tenths(others().map(|other| other.base), 5));
    let ordinary = others().filter(|other| growth(other) <= limit);
    let usual = ordinary.map(|other| other.peak).max()?;
    let bytes = peak.saturating_sub(usual);
    if peak.saturating_sub(base) <= limit || bytes < FLOOR.max(peak / 10) {
        return None;
    }

    let evaluation = history.phases[Phase::Eval as usize].map_or(0, |visit| visit.peak.allocated);
    let next_peak = usual.max(evaluation).max(history.outside_peak);
    let saving =
        Some(peak.saturating_sub(next_peak)).filter(|&saving| saving > 0 && failure.is_none());
    let (tags, hint) = match moment.tags.0.is_empty() {
        true => (
            String::new(),
            " Give each step a `tag` with its batch's size, and it shows here.",
        ),
        false => (format!(" ({})", moment.tags), ""),
    };
    let verb = if failure.is_some() {
        "needed at least"
    } else {
        "peaked at"
    };
    let promise = saving.map(|_| format!(" The peak would be {}.", size(next_peak)));
    Some(build!(Finding {
        kind: FindingKind::OutlierStep,
        bytes,
        phase: Some(moment.position.phase),
        scope: evidence.places.path(moment.position.scope),
        text: format!(
            "Step {step}{tags} {verb} {}, where an ordinary step needs at most {}.",
            size(peak),
            size(usual)
        ),
        cure: format!(
            "Limit the length or size of a batch, or split the few large ones.{}{hint}",
            promise.unwrap_or_default()
        ),
        saving,
    }))
}
