//! `outlier_step`: one step peaks far above the usual.

use super::evidence::{Evidence, FLOOR};
use crate::accounting::step_peaks::StepPeak;
use crate::accounting::tags::Tags;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Phase, build};

/// Fewer other steps don't show what is usual.
const LEAST_STEPS: usize = 8;
const CURE: &str = "Limit the length or size of a batch, or split the few large ones.";

/// The value that so many tenths of `values` don't exceed.
fn tenths(values: impl Iterator<Item = u64>, tenths: usize) -> u64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values[(values.len() - 1) * tenths / 10]
}

/// Steps are compared by what they add, so that a leak makes no outlier of the last one.
fn growth(step: &StepPeak) -> u64 {
    step.peak.saturating_sub(step.base)
}

/// The most that an ordinary one of these steps adds.
fn limit<'a>(steps: impl Iterator<Item = &'a StepPeak> + Clone) -> u64 {
    let growths = steps.map(growth);
    let (median, high) = (tenths(growths.clone(), 5), tenths(growths, 9));
    high + (high / 2).max(3 * (high - median))
}

/// What follows the step's number, and what ends the cure.
fn tags_and_hint(tags: &Tags) -> (String, &'static str) {
    match tags.0.is_empty() {
        true => (
            String::new(),
            " Give each step a `tag` with its batch's size, and it shows here.",
        ),
        false => (format!(" ({tags})"), ""),
    }
}

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    match evidence.summary.probe.observation_point {
        None => by_peaks(evidence),
        Some(_) => by_forward_ends(evidence),
    }
}

/// Where few steps are observed, all are compared by what their forward passes leave.
fn by_forward_ends(evidence: &Evidence<'_>) -> Option<Finding> {
    let history = &evidence.summary.history;
    let (outlier, tags) = history.sightings.highest_forward_end.as_ref()?;
    let step = outlier.step;
    let others = (history.sightings.forward_ends.sample.iter()).filter(|other| other.step != step);
    let observed = (history.step_peaks.sample.iter()).filter(|other| other.step != step);
    if others.clone().count() < LEAST_STEPS || observed.clone().count() == 0 {
        return None;
    }
    let (limit_of_ends, usual_growth) = (
        limit(others.clone()),
        tenths(observed.clone().map(growth), 5),
    );
    let ordinary = (others.filter(|other| growth(other) <= limit_of_ends))
        .chain(observed.filter(|other| growth(other) <= usual_growth + usual_growth / 2));
    let usual = ordinary.map(|other| other.peak).max()?;
    let worst = (evidence.summary.worst.as_ref()).filter(|worst| worst.step == Some(step));
    let (verb, peak) = worst.map_or(("needed at least", outlier.peak), |worst| {
        ("peaked at", worst.level.allocated)
    });
    let bytes = peak.saturating_sub(usual);
    let (tags, hint) = tags_and_hint(tags);
    (growth(outlier) > limit_of_ends && bytes >= FLOOR.max(peak / 10)).then(|| {
        build!(Finding {
            kind: FindingKind::OutlierStep,
            bytes,
            text: format!(
                "Step {step}{tags} {verb} {}, where an ordinary step was seen to need at most {}.",
                size(peak),
                size(usual)
            ),
            cure: format!("{CURE}{hint}"),
        })
    })
}

fn by_peaks(evidence: &Evidence<'_>) -> Option<Finding> {
    // An evaluation inside a step is rare by design.
    let moment = (evidence.moment()).filter(|moment| moment.position.phase != Phase::Eval)?;
    let (step, history) = (moment.step?, &evidence.summary.history);
    let others = || (history.step_peaks.sample.iter()).filter(|other| other.step != step);
    if others().count() < LEAST_STEPS {
        return None;
    }
    let limit = limit(others());
    let failure = evidence.fatal_failure();
    let requested = failure.and_then(|failure| failure.requested_bytes);
    let peak = (moment.level.allocated).saturating_add(requested.unwrap_or(0));
    let base = moment
        .start
        .max(tenths(others().map(|other| other.base), 5));
    let ordinary = others().filter(|other| growth(other) <= limit);
    let usual = ordinary.map(|other| other.peak).max()?;
    let bytes = peak.saturating_sub(usual);
    // The first step also tries out kernels.
    let floor = evidence.floor_beside_workspaces(step == 0);
    if peak.saturating_sub(base) <= limit || bytes < floor.max(peak / 10) {
        return None;
    }

    let evaluation = history.phases[Phase::Eval as usize].map_or(0, |visit| visit.peak.allocated);
    let next_peak = usual.max(evaluation).max(history.outside_peak);
    let saving =
        Some(peak.saturating_sub(next_peak)).filter(|&saving| saving > 0 && failure.is_none());
    let (tags, hint) = tags_and_hint(&moment.tags);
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
        cure: format!("{CURE}{}{hint}", promise.unwrap_or_default()),
        saving,
    }))
}
