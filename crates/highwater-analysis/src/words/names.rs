//! What each kind of memory, of finding and of ending is called.

use super::advice::NEUTRAL;
use super::cures::Cures;
use highwater_status::measurements::Framework;
use highwater_status::{ExitReason, FindingKind, Kind, Origin};

/// A part of a device's memory, in words.
#[derive(Clone, Copy, Debug)]
pub struct PartName {
    /// Its name in a table or a legend.
    pub label: &'static str,
    /// The words that follow its size in a sentence.
    pub phrase: &'static str,
}

/// The name of a kind of model data.
pub fn model_data(kind: Kind) -> PartName {
    let (label, phrase) = match kind {
        Kind::Parameters => ("parameters", "of weights"),
        Kind::Gradients => ("gradients", "of gradients"),
        Kind::Optimizer => ("optimizer state", "of optimizer state"),
        _ => ("other model data", "of other model data"),
    };
    PartName { label, phrase }
}

/// The name of an origin of non-model data.
pub fn origin(origin: Origin) -> PartName {
    let same = |name| (name, name);
    let (label, phrase) = match origin {
        Origin::Setup => ("from setup", "from before the first step"),
        Origin::Forward => ("from forward", "from the forward pass"),
        Origin::Backward => ("from backward", "from the backward pass"),
        Origin::Optimizer => ("from the optimizer", "from the optimizer's update"),
        Origin::Eval => same("from evaluation"),
        Origin::Other => same("from outside the phases"),
        Origin::Earlier => same("from earlier steps"),
        _ => same("of unknown origin"),
    };
    PartName { label, phrase }
}

/// How a job ended.
pub fn ending(reason: ExitReason) -> &'static str {
    match reason {
        ExitReason::Finished => "finished",
        ExitReason::OutOfMemory => "out of memory",
        ExitReason::Panic => "panic",
        ExitReason::Killed => "killed",
        ExitReason::Error => "error",
        _ => "stopped without finishing",
    }
}

/// The name of a kind of finding.
pub fn finding(kind: FindingKind) -> String {
    kind.as_str().replace('_', " ")
}

/// The cure for a reader who knows only a finding's kind, as a dashboard does.
pub fn usual_cure(kind: FindingKind) -> Option<&'static str> {
    let cures = Cures::of(Framework::Other);
    Some(match kind {
        FindingKind::Leak => cures.look_for_leak,
        FindingKind::GraphKept => NEUTRAL.free_graph,
        FindingKind::ResultsKept => NEUTRAL.reduce_results,
        FindingKind::CheckpointingOff => "Put the model into training mode.",
        FindingKind::Activations | FindingKind::Batch => NEUTRAL.split_batch,
        FindingKind::OptimizerTemporaries => NEUTRAL.fused,
        FindingKind::UnusedGradients => "Freeze the weights that no optimizer updates.",
        FindingKind::GradientCopies => NEUTRAL.bucket_view,
        FindingKind::LargeBlock => NEUTRAL.large_block,
        FindingKind::OutlierStep => NEUTRAL.outlier_step,
        FindingKind::UntrackedWeights => NEUTRAL.untracked,
        FindingKind::NoGradient => NEUTRAL.no_gradient,
        FindingKind::ModelData => NEUTRAL.smaller_model,
        FindingKind::Cache => NEUTRAL.cache,
        FindingKind::Neighbour => NEUTRAL.neighbour,
        FindingKind::OutsideAllocator => cures.outside,
        _ => return None,
    })
}
