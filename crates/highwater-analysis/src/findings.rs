//! The rules that lead from one device's evidence to causes and cures, one file for each.
//!
//! A wrong accusation is worse than none, so each rule is tested beside a healthy run that looks
//! like its fault. A file can claim any figure, so the rules' arithmetic saturates.

mod activations;
mod cache;
mod cached_graphs;
mod checkpointing_off;
mod evaluation_batch;
mod freezing;
mod gradient_copies;
mod graph_kept;
mod large_block;
mod leak;
mod logits;
mod neighbour;
mod no_gradient;
mod optimizer_temporaries;
mod orphaned_graphs;
mod other_memory;
mod outlier_step;
mod outside_allocator;
mod piles;
mod promise;
mod results_kept;
mod run;
mod running_out;
mod untracked_weights;
mod unused_gradients;

use crate::growth::STEADY_RISES;
use crate::plan::Plan;
use crate::words::text::count;
use highwater_status::evidence::{DeviceEvidence, Evidence, IN_FUNCTION};
use highwater_status::other_memory::Memory;
use highwater_status::{Finding, FindingKind, Level, Phase};
use promise::Verdict;
use run::Run;
use std::cmp::Reverse;

const RULES: [fn(&Run<'_>) -> Option<Finding>; 5] = [
    neighbour::find,
    outside_allocator::find,
    cache::find,
    outlier_step::find,
    no_gradient::find,
];

const RULES_WITH_REPLAY: [fn(&Run<'_>) -> Option<Verdict>; 12] = [
    graph_kept::after_backward,
    graph_kept::without_backward,
    |run| graph_kept::in_evaluation(run).or_else(|| orphaned_graphs::find(run)),
    results_kept::find,
    checkpointing_off::find,
    unused_gradients::find,
    gradient_copies::find,
    optimizer_temporaries::find,
    activations::find,
    evaluation_batch::makes_the_peak,
    large_block::find,
    |run| cached_graphs::find(run).or_else(|| untracked_weights::find(run)),
];

/// A run of fewer steps can have no outlier.
pub(crate) const STEPS_TO_JUDGE_OUTLIERS: u64 = outlier_step::LEAST_STEPS as u64 + 1;

/// How many steps the leak rule needs to find steady growth. A coarse probe reads more than tensors.
pub(crate) fn steps_to_judge_growth(is_coarse: bool) -> u64 {
    let rises = if is_coarse {
        leak::COARSE_STEPS
    } else {
        STEADY_RISES
    };
    // The first step warms up, a block is old one step later, and a span ends with a step too.
    rises + 3
}

/// One device's findings with the faults first, and the notes that accuse nothing. Of `evidence`,
/// only the tables are read.
pub fn find(evidence: &Evidence, device: &DeviceEvidence) -> (Vec<Finding>, Vec<String>) {
    let run = Run::new(evidence, device);
    let (findings, notes) = leaks_and_plain_findings(&run);
    let mut verdicts: Vec<_> = findings.into_iter().map(Verdict::from).collect();
    verdicts.extend(RULES_WITH_REPLAY.iter().filter_map(|rule| rule(&run)));
    (verdicts.iter_mut()).for_each(|it| it.finding.level = it.finding.level());
    (verdicts.iter_mut()).for_each(|it| leak::holders::add_holder(&run, &mut it.finding));
    (verdicts.iter_mut()).for_each(|it| piles::add_holder(&run, &mut it.finding));
    let all: Vec<_> = verdicts.iter().map(|it| it.finding.clone()).collect();
    verdicts.retain(|it| !all.iter().any(|cause| explains(&run, cause, &it.finding)));
    verdicts.sort_by_key(|Verdict { finding, .. }| {
        let worth = finding.saving.filter(|_| finding.level == Level::Option);
        (finding.level, Reverse(worth), Reverse(finding.bytes))
    });
    running_out::lead_with_cause(&run, &mut verdicts);
    let findings = verdicts.into_iter().map(|it| with_plain_source(it.finding));
    (findings.collect(), notes)
}

/// The leaks, the findings of [`RULES`], and the notes.
fn leaks_and_plain_findings(run: &Run<'_>) -> (Vec<Finding>, Vec<String>) {
    let (mut findings, mut notes) = leak::find(run);
    other_memory::add_leaks(run, &mut findings, &mut notes);
    if run.device.blocks_omitted > 0 {
        notes.push(format!(
            "The trainer had no room to follow {}. Totals are exact, but that memory has no \
             origin, scope or line, and no finding names it.",
            count(run.device.blocks_omitted, "block")
        ));
    }
    findings.extend(RULES.iter().filter_map(|rule| rule(run)));
    (findings, notes)
}

/// A finding's source is only the user's line. The library's function that follows it in a block's
/// source belongs in the text.
fn with_plain_source(mut finding: Finding) -> Finding {
    if let Some(source) = &mut finding.source
        && let Some((line, _)) = source.rsplit_once(IN_FUNCTION)
    {
        let length = line.len();
        if !finding.text.contains(&*source) {
            finding.text += &format!(" It is allocated at {source}.");
        }
        source.truncate(length);
    }
    finding
}

/// Whether `other` only tells of the memory that `cause` accounts for, and would go with its cure.
fn explains(run: &Run<'_>, cause: &Finding, other: &Finding) -> bool {
    use FindingKind::*;
    let holders = cause.holder.as_ref().zip(other.holder.as_ref());
    let has_same_holder = holders.is_some_and(|(own, others)| own.is_same(others));
    let is_larger = cause.bytes >= other.bytes / 2;
    match (cause.kind, other.kind) {
        // A graph also keeps what other phases have made for it, such as its batch.
        (Leak, Leak) => has_same_holder && cause.bytes > other.bytes,
        (Leak, _) if has_same_holder => true,
        (Leak, OutsideAllocator) => cause.memory == Some(Memory::Outside),
        // That leak has filled the card, so neither the request nor the cache is at fault.
        (Leak, Cache | LargeBlock) if cause.memory == Some(Memory::Outside) => {
            run.out_of_memory().is_some()
        }
        (Leak, LargeBlock) => {
            other.source.is_some() && (cause.phase, &cause.source) == (other.phase, &other.source)
        }
        (Leak, GraphKept | ResultsKept) => is_larger && cause.phase == other.phase,
        (GraphKept | ResultsKept | Leak, Activations) if other.phase == Some(Phase::Eval) => {
            is_larger
        }
        (GraphKept, ResultsKept) => is_larger && cause.phase == Some(Phase::Eval),
        (GraphKept, GraphKept | Activations | OutlierStep) => {
            is_larger && (cause.level, other.level) == (Level::Fault, Level::Option)
        }
        (Activations, LargeBlock) if cause.phase == Some(Phase::Eval) => true,
        // A layer's block is only one of many.
        (Activations, LargeBlock) => other.scope.is_some() && other.bytes < cause.bytes / 4,
        (ResultsKept, LargeBlock) | (CheckpointingOff, Activations) => true,
        _ => false,
    }
}

/// The run's batch size, and the largest that would fit on its device.
pub fn batch_sizes(evidence: &Evidence, device: &DeviceEvidence) -> (Option<u64>, Option<u64>) {
    match Plan::of(evidence, device, None) {
        Ok(plan) => (plan.replay.batch().ok(), plan.largest_batch(&[]).ok()),
        Err(_) => (None, None),
    }
}
