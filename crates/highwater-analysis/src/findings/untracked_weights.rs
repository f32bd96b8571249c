//! `untracked_weights`: much memory from before the first step stays, and nobody tracks it.

use super::promise::Verdict;
use super::run::{Run, total};
use crate::replay::{Change, Life, Lives};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};
use std::collections::HashSet;

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    let mut finding = untracked(run)?;
    let blocks = run.device.traces.iter().flat_map(|trace| &trace.blocks);
    let unread =
        blocks.filter(|it| it.is_unread && it.origin == Origin::Setup && it.kind.is_none());
    let unread: HashSet<_> = unread.map(|it| (it.bytes, it.source)).collect();
    let is_unread = |life: &Life| {
        let is_setup = life.origin == Origin::Setup && life.kind.is_none();
        is_setup
            && life
                .block
                .is_some_and(|it| unread.contains(&(it.bytes, it.source)))
    };
    let bytes = run.replay().map_or(0, |it| it.peak_of(is_unread));
    if bytes < finding.bytes / 2 {
        // The steps need this memory, so all that can be done is to say what it is.
        return Some(finding.into());
    }
    finding.text += &format!(" The first steps didn't read {} of it.", size(bytes));
    finding.cure = run.advice().unread.to_owned();
    let drop = |lives: &mut Lives| lives.lives.retain(|it| !is_unread(it));
    run.promise(finding, &[Change::Edit(&drop)])
}

pub(super) fn untracked(run: &Run<'_>) -> Option<Finding> {
    let moment = run.moment()?;
    let at_moment = moment.origins?[Origin::Setup];
    let bytes = match &run.measured.baseline {
        Some(baseline) => baseline.setup.min(at_moment),
        // While the job loads, its weights may yet be tracked.
        None => moment.step.map(|_| at_moment)?,
    };
    let all = moment.allocated;
    // An evaluation may have come before the first step.
    let has_evaluated = run.measured.phases.contains_key(&Phase::Eval);
    if bytes < run.floor_beside_workspaces(has_evaluated).max(all / 7) {
        return None;
    }

    let sources = &run.measured.setup_sources;
    // Model data that is counted by size alone is among the sources, and mustn't be blamed.
    let counted = total(sources.iter().map(|it| it.bytes)).saturating_sub(bytes);
    let heaviest = sources.iter().find(|it| it.source.is_some());
    let heaviest = heaviest.filter(|it| it.bytes > counted.max(bytes / 2));
    let source = heaviest.and_then(|it| it.source.clone());
    let place = (source.as_ref()).map(|source| format!(" Most of it was allocated at {source}."));
    Some(build!(Finding {
        kind: FindingKind::UntrackedWeights,
        bytes,
        phase: Some(Phase::Other),
        text: format!(
            "{} from before the first step stays alive and isn't counted as model data. That is {}.{}",
            size(bytes),
            run.share(bytes),
            place.unwrap_or_default()
        ),
        cure: run.advice().untracked.to_owned(),
        source,
    }))
}
