//! `outlier_step`: one step peaks far above the usual.

use super::promise::saving_sentence;
use super::run::{FLOOR, Run, scope_of};
use crate::plan::LEAST_SAVING_DIVISOR;
use crate::words::text::tag_list;
use highwater_status::measurements::{ForwardEnds, StepPeak};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Phase, build};
use std::collections::BTreeMap;

/// Fewer other steps don't show what is usual.
pub(super) const LEAST_STEPS: usize = 8;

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
    high.saturating_add((high / 2).max((high - median).saturating_mul(3)))
}

/// What follows the step's number, and what ends the cure.
fn tags_and_hint(run: &Run<'_>, tags: &BTreeMap<String, String>) -> (String, String) {
    match tag_list(tags) {
        None => (String::new(), format!(" {}", run.advice().tag)),
        Some(list) => (format!(" ({list})"), String::new()),
    }
}

pub(super) fn find(run: &Run<'_>) -> Option<Finding> {
    match &run.measured.forward_ends {
        None => by_peaks(run),
        Some(ends) => by_forward_ends(run, ends),
    }
}

/// Where few steps are observed, all are compared by what their forward passes leave.
fn by_forward_ends(run: &Run<'_>, ends: &ForwardEnds) -> Option<Finding> {
    let outlier = ends.highest.as_ref()?;
    let step = outlier.step;
    let others = (ends.sample.iter()).filter(|other| other.step != step);
    let observed = (run.measured.step_peaks.iter()).filter(|other| other.step != step);
    if others.clone().count() < LEAST_STEPS || observed.clone().count() == 0 {
        return None;
    }
    let (limit_of_ends, usual_growth) = (
        limit(others.clone()),
        tenths(observed.clone().map(growth), 5),
    );
    let ordinary = (others.filter(|other| growth(other) <= limit_of_ends)).chain(
        observed.filter(|other| growth(other) <= usual_growth.saturating_add(usual_growth / 2)),
    );
    let usual = ordinary.map(|other| other.peak).max()?;
    let worst = (run.measured.worst.as_ref()).filter(|worst| worst.step == Some(step));
    let (verb, peak) = worst.map_or(("needed at least", outlier.peak), |worst| {
        ("peaked at", worst.allocated)
    });
    let bytes = peak.saturating_sub(usual);
    let (tags, hint) = tags_and_hint(run, &ends.tags);
    (growth(outlier) > limit_of_ends && bytes >= FLOOR.max(peak / 10)).then(|| {
        build!(Finding {
            kind: FindingKind::OutlierStep,
            bytes,
            text: format!(
                "Step {step}{tags} {verb} {}, where an ordinary step was seen to need at most {}.",
                size(peak),
                size(usual)
            ),
            cure: format!("{}{hint}", run.advice().outlier_step),
        })
    })
}

fn by_peaks(run: &Run<'_>) -> Option<Finding> {
    // An evaluation inside a step is rare by design.
    let moment = (run.moment()).filter(|moment| moment.location.phase != Phase::Eval)?;
    let step = moment.step?;
    let others = || (run.measured.step_peaks.iter()).filter(|other| other.step != step);
    if others().count() < LEAST_STEPS {
        return None;
    }
    let limit = limit(others());
    let failure = run.fatal_failure();
    let requested = failure.and_then(|failure| Some(failure.request.as_ref()?.bytes));
    let peak = (moment.allocated).saturating_add(requested.unwrap_or(0));
    let base = moment
        .start?
        .max(tenths(others().map(|other| other.base), 5));
    let ordinary = others().filter(|other| growth(other) <= limit);
    let usual = ordinary.map(|other| other.peak).max()?;
    let bytes = peak.saturating_sub(usual);
    // The first step also tries out kernels.
    let floor = run.floor_beside_workspaces(step == 0);
    if peak.saturating_sub(base) <= limit || bytes < floor.max(peak / 10) {
        return None;
    }

    let evaluation = run
        .measured
        .phases
        .get(&Phase::Eval)
        .map_or(0, |visit| visit.peak);
    let next_peak = usual.max(evaluation).max(run.measured.peak_outside_steps);
    let saving =
        Some(peak.saturating_sub(next_peak)).filter(|&saving| saving > 0 && failure.is_none());
    let (tags, hint) = tags_and_hint(run, &moment.tags);
    let verb = if failure.is_some() {
        "needed at least"
    } else {
        "peaked at"
    };
    if failure.is_none() && saving? <= peak / LEAST_SAVING_DIVISOR {
        return None;
    }
    let promise = saving.map(|saving| saving_sentence(saving, peak));
    Some(build!(Finding {
        kind: FindingKind::OutlierStep,
        bytes,
        phase: Some(moment.location.phase),
        scope: scope_of(&moment.location),
        text: format!(
            "Step {step}{tags} {verb} {}, where an ordinary step needs at most {}.",
            size(peak),
            size(usual)
        ),
        cure: format!(
            "{}{}{hint}",
            run.advice().outlier_step,
            promise.unwrap_or_default()
        ),
        saving,
    }))
}
