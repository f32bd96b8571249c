//! Replays the run without the blocks that a leak's cure lets go of.

use super::super::piles::free_headers;
use super::super::run::Run;
use crate::replay::{Change, Life, Lives};
use highwater_status::measurements::GrowingSite;
use highwater_status::{Finding, Origin};

/// Which of the blocks that are alive at a stretch's start a cure frees.
pub(super) struct LetGo<'a> {
    /// Picks the blocks that may be kept.
    pub is_kept: &'a dyn Fn(&Life) -> bool,
    /// Given their bytes, it tells how many of them go. The oldest go first.
    pub freed: &'a dyn Fn(f64) -> f64,
}

/// Whether a block is from an earlier step, and from one of these sites.
pub(super) fn is_old_at(run: &Run<'_>, life: &Life, sites: &[&GrowingSite]) -> bool {
    let scope = life
        .scope
        .and_then(|it| run.evidence.scopes.get(it as usize));
    let path = scope.map_or("", |scope| &scope.path);
    let is_at =
        |site: &&GrowingSite| site.location.phase == life.phase && site.location.scope == path;
    life.origin == Origin::Earlier && life.kind.is_none() && sites.iter().any(is_at)
}

/// Adds the saving to a finding and its cure, unless it is too small to promise.
pub(super) fn promise(run: &Run<'_>, finding: &mut Finding, let_go: &LetGo<'_>) {
    let edit = |stretch: &mut Lives| {
        let is_kept = |life: &&mut Life| life.born == 0 && (let_go.is_kept)(life);
        let kept = Vec::from_iter(stretch.lives.iter_mut().filter(is_kept));
        let all: f64 = kept.iter().map(|life| life.bytes).sum();
        let mut left = (let_go.freed)(all).max(0.0);
        let share = (left / all.max(1.0)).min(1.0);
        for life in kept {
            let freed = life.bytes.min(left);
            (life.bytes, left) = (life.bytes - freed, left - freed);
        }
        if finding.holder.is_some() {
            free_headers(run, stretch, share);
        }
    };
    if let Some(verdict) = run.promise(finding.clone(), &[Change::Edit(&edit)]) {
        *finding = verdict.finding;
    }
}
