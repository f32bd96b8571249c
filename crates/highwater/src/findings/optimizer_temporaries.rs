//! `optimizer_temporaries`: the optimizer's own blocks make the peak.

use super::cures::Cures;
use super::evidence::{Evidence, FLOOR, percent};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let moment = (evidence.moment()).filter(|moment| moment.position.phase == Phase::Optimizer)?;
    let (own, all) = (
        moment.breakdown.origins[Origin::Optimizer],
        moment.level.allocated,
    );
    let history = &evidence.summary.history;
    // State that the first update makes is no temporary. If that update fails, nothing tells them apart.
    let state = match evidence.fatal_failure() {
        Some(_) if history.last_step.is_none() && evidence.framework.has_workspaces() => {
            return None;
        }
        Some(_) => 0,
        None => history.phases[Phase::Optimizer as usize]?.at_end[Origin::Optimizer],
    };
    let bytes = own.saturating_sub(state);
    if bytes < FLOOR.max(all / 10) {
        return None;
    }
    let relief = |phase, _: &_| if phase == Phase::Optimizer { bytes } else { 0 };
    let limit = evidence.saving(relief);
    if evidence.fatal_failure().is_none() && limit? < all / 20 {
        return None;
    }
    let largest = moment.breakdown.largest.iter().flatten();
    let largest = largest
        .copied()
        .find(|block| block.origin == Origin::Optimizer);
    let limit = limit.map(|limit| format!(" That can save up to {}.", size(limit)));
    let cure = Cures::of(evidence.framework).optimizer;
    Some(build!(Finding {
        kind: FindingKind::OptimizerTemporaries,
        bytes,
        phase: Some(Phase::Optimizer),
        scope: evidence.places.path(moment.position.scope),
        source: largest.and_then(|block| evidence.places.source(block.stack?)),
        text: format!(
            "The optimizer's own temporaries take {}, which is {} of {}.",
            size(bytes),
            percent(bytes, all),
            evidence.moment_name()
        ),
        cure: format!("{cure}{}", limit.unwrap_or_default()),
    }))
}
