//! `graph_kept`: the forward pass's blocks are alive in the optimizer, or pile up in evaluation.

use super::cures::Cures;
use super::evidence::{Evidence, FLOOR};
use super::leak;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};

/// Evaluation has piled up when it holds the blocks of so many forward passes. A larger batch has
/// larger blocks, but no more of them.
const PILED_PASSES: u64 = 3;

fn promise(evidence: &Evidence<'_>, cure: &str, saving: Option<u64>) -> String {
    let peak = evidence.summary.lifetime_peak;
    match saving {
        Some(saving) => format!("{cure} The peak would be {}.", size(peak - saving)),
        None if evidence.fatal_failure().is_some() => cure.to_owned(),
        None => format!("{cure} The run's peak lies in another phase, and would stay."),
    }
}

pub(super) fn in_optimizer(evidence: &Evidence<'_>) -> Option<Finding> {
    let kept = evidence.kept_through_optimizer(Origin::Forward)?;
    // A growing cache is made anew in each forward pass. It is a leak, and no graph.
    let cached = leak::bytes_of_growing_caches(evidence, Phase::Forward);
    // The batch and the model's outputs usually stay, and are a small part of all activations.
    let activations = evidence.phase(Phase::Forward)?.at_end[Origin::Forward];
    if kept.saturating_sub(cached) <= activations.saturating_sub(cached) / 2 {
        return None;
    }
    let saving = evidence.saving(|phase, visit| match phase {
        Phase::Optimizer | Phase::Other => visit.at_peak.origins[Origin::Forward],
        _ => 0,
    });
    let peak = evidence.phase(Phase::Optimizer)?.peak.allocated;
    Some(build!(Finding {
        kind: FindingKind::GraphKept,
        bytes: kept,
        phase: Some(Phase::Forward),
        text: format!(
            "{} of the forward pass's activations are still alive in the optimizer, which peaks at {}.",
            size(kept),
            size(peak)
        ),
        cure: promise(evidence, Cures::of(evidence.framework).free_graph, saving),
        saving,
    }))
}

pub(super) fn in_evaluation(evidence: &Evidence<'_>) -> Option<Finding> {
    let (evaluation, forward) = (
        evidence.phase(Phase::Eval)?,
        evidence.phase(Phase::Forward)?,
    );
    let piled = evaluation.at_peak.origins[Origin::Eval];
    let blocks = u64::from(evaluation.at_peak.counts[Phase::Eval as usize]);
    let blocks_of_pass = u64::from(forward.at_peak.counts[Phase::Forward as usize]);
    // Predictions that are collected are many blocks too, but small beside one pass's activations.
    let least = FLOOR.max(forward.at_peak.origins[Origin::Forward] * 3 / 2);
    let matters = piled >= least.max(evaluation.peak.allocated / 10);
    if !matters || blocks_of_pass == 0 || blocks < PILED_PASSES * blocks_of_pass {
        return None;
    }
    let one_pass = piled / blocks * blocks_of_pass;
    let saving =
        evidence.saving(|_, visit| visit.at_peak.origins[Origin::Eval].saturating_sub(one_pass));
    Some(build!(Finding {
        kind: FindingKind::GraphKept,
        bytes: piled - one_pass,
        phase: Some(Phase::Eval),
        text: format!(
            "Evaluation piles up {} in {blocks} blocks, where one forward pass keeps {blocks_of_pass}. \
             Its batches stay alive until it ends.",
            size(piled)
        ),
        cure: promise(evidence, Cures::of(evidence.framework).evaluate, saving),
        saving,
    }))
}
