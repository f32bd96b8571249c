//! `untracked_weights`: much memory from before the first step stays, and nobody tracks it.

use super::cures::Cures;
use super::evidence::{Evidence, percent};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};
use std::cmp::Reverse;

/// How many of the heaviest stack traces are resolved.
const STACKS: usize = 24;

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let (moment, summary) = (evidence.moment()?, evidence.summary);
    let at_moment = moment.breakdown.origins[Origin::Setup];
    let bytes = match summary.history.baseline {
        Some(baseline) => baseline.setup.min(at_moment),
        // While the job loads, its weights may yet be tracked.
        None => moment.step.map(|_| at_moment)?,
    };
    let all = moment.level.allocated;
    // An evaluation may have come before the first step.
    let has_evaluated = summary.history.phases[Phase::Eval as usize].is_some();
    if bytes < evidence.floor_beside_workspaces(has_evaluated).max(all / 7) {
        return None;
    }

    let mut stacks = summary.kept_stacks.setup.to_vec();
    stacks.sort_by_key(|stack| Reverse(stack.bytes));
    // Model data that is counted by size alone is among the stacks, and mustn't be blamed.
    let counted = (stacks.iter().map(|stack| stack.bytes).sum::<u64>()).saturating_sub(bytes);
    let heaviest = evidence.heaviest_source(stacks.iter().take(STACKS), |stack| stack.bytes);
    let source = heaviest.filter(|(_, weight)| *weight > counted.max(bytes / 2));
    let source = source.map(|(source, _)| source);
    let place = (source.as_ref()).map(|source| format!(" Most of it was allocated at {source}."));
    let cures = Cures::of(evidence.framework);
    Some(build!(Finding {
        kind: FindingKind::UntrackedWeights,
        bytes,
        phase: Some(Phase::Other),
        text: format!(
            "{} from before the first step stays alive and isn't counted as model data. That is {} of {}.{}",
            size(bytes),
            percent(bytes, all),
            evidence.moment_name(),
            place.unwrap_or_default()
        ),
        cure: format!(
            "{} If it is no longer needed, drop it. {}",
            cures.track, cures.name
        ),
        source,
    }))
}
