//! `unused_gradients`: the backward pass leaves blocks that are no trained weight's gradient.

use super::run::Run;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Kind, Level, Origin, Phase, build};

pub(super) fn find(run: &Run<'_>) -> Option<Finding> {
    let bytes = run.kept_through_optimizer(Origin::Backward)?;
    // Where nobody counts the real gradients, they look the same.
    let used = run.phase(Phase::Optimizer)?.model[Kind::Gradients];
    if used == 0 {
        return None;
    }
    // How many of them exist at the backward pass's peak is unknown, so this is only a limit.
    let limit = run.saving(|_, visit| visit.at_peak[Origin::Backward].min(bytes));
    let limit = limit.map(|limit| format!(" That can save up to {}.", size(limit)));
    let cure = run.cures().unused_gradients;
    Some(build!(Finding {
        kind: FindingKind::UnusedGradients,
        level: Level::Fault,
        bytes,
        phase: Some(Phase::Backward),
        text: format!(
            "The backward pass leaves {} that no update uses, beside {} of gradients for the trained \
             weights. These are usually gradients of frozen weights or of inputs.",
            size(bytes),
            size(used)
        ),
        cure: format!("{cure}{}", limit.unwrap_or_default()),
    }))
}
