//! `graph_kept`: the forward pass's blocks are alive in the optimizer, or pile up in evaluation.

use super::leak;
use super::run::{FLOOR, Run};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Level, Origin, Phase, build};

/// Evaluation has piled up when it holds the blocks of so many forward passes. A larger batch has
/// larger blocks, but no more of them.
const PILED_PASSES: u64 = 3;

fn promise(run: &Run<'_>, cure: &str, saving: Option<u64>) -> String {
    let peak = run.measured.peak;
    match saving {
        Some(saving) => format!("{cure} The peak would be {}.", size(peak - saving)),
        None if run.fatal_failure().is_some() => cure.to_owned(),
        None => format!("{cure} The run's peak lies in another phase, and would stay."),
    }
}

pub(super) fn in_optimizer(run: &Run<'_>) -> Option<Finding> {
    let kept = run.kept_through_optimizer(Origin::Forward)?;
    // A growing cache is made anew in each forward pass. It is a leak, and no graph.
    let cached = leak::bytes_of_growing_caches(run, Phase::Forward);
    // The batch and the model's outputs usually stay, and are a small part of all activations.
    let activations = run.phase(Phase::Forward)?.at_end[Origin::Forward];
    if kept.saturating_sub(cached) <= activations.saturating_sub(cached) / 2 {
        return None;
    }
    let saving = run.saving(|phase, visit| match phase {
        Phase::Optimizer | Phase::Other => visit.at_peak[Origin::Forward],
        _ => 0,
    });
    let peak = run.phase(Phase::Optimizer)?.peak;
    Some(build!(Finding {
        kind: FindingKind::GraphKept,
        bytes: kept,
        phase: Some(Phase::Forward),
        text: format!(
            "{} of the forward pass's activations are still alive in the optimizer, which peaks at {}.",
            size(kept),
            size(peak)
        ),
        cure: promise(run, run.cures().free_graph, saving),
        saving,
    }))
}

pub(super) fn in_evaluation(run: &Run<'_>) -> Option<Finding> {
    let (evaluation, forward) = (run.phase(Phase::Eval)?, run.phase(Phase::Forward)?);
    let piled = evaluation.at_peak[Origin::Eval];
    let (blocks, blocks_of_pass) = (evaluation.blocks, forward.blocks);
    // Predictions that are collected are many blocks too, but small beside one pass's activations.
    let least = FLOOR.max(forward.at_peak[Origin::Forward].saturating_mul(3) / 2);
    let matters = piled >= least.max(evaluation.peak / 10);
    if !matters || blocks_of_pass == 0 || blocks / PILED_PASSES < blocks_of_pass {
        return None;
    }
    let one_pass = piled / blocks * blocks_of_pass;
    let saving = run.saving(|_, visit| visit.at_peak[Origin::Eval].saturating_sub(one_pass));
    Some(build!(Finding {
        kind: FindingKind::GraphKept,
        level: Level::Fault,
        bytes: piled - one_pass,
        phase: Some(Phase::Eval),
        text: format!(
            "Evaluation piles up {} in {blocks} blocks, where one forward pass keeps {blocks_of_pass}. \
             Its batches stay alive until it ends.",
            size(piled)
        ),
        cure: promise(run, run.cures().evaluate, saving),
        saving,
    }))
}
