//! Replays the run without the blocks that a leak's cure lets go of.

use super::super::piles::free_headers;
use super::super::run::Run;
use crate::replay::{Change, Life, Lives, NEVER};
use highwater_status::measurements::{GrowingSite, SourceBytes};
use highwater_status::{Finding, Origin};

/// Which blocks a cure frees.
pub(super) struct LetGo<'a> {
    /// Picks the blocks that may be kept.
    pub is_kept: &'a dyn Fn(&Life) -> bool,
    /// The share of each that is still needed after the cure.
    pub stays: f64,
    /// Given their bytes, it tells how many of them go at most. The oldest go first.
    pub most: &'a dyn Fn(f64) -> f64,
}

/// Whether a block is from before its stretch, and from one of these sites.
pub(super) fn is_old_at(run: &Run<'_>, life: &Life, sites: &[&GrowingSite]) -> bool {
    let scope = life
        .scope
        .and_then(|it| run.evidence.scopes.get(it as usize));
    let path = scope.map_or("", |scope| &scope.path);
    let source = life
        .block
        .and_then(|it| run.evidence.sources.get(it.source? as usize));
    let is_at = |site: &&GrowingSite| {
        // What has come before the first step shares its site with the data set.
        let has_line =
            |it: &SourceBytes| it.piled_up > 0 && source.is_some() && it.source.as_ref() == source;
        let is_alike = life.origin != Origin::Setup || site.sources.iter().any(has_line);
        is_alike && site.location.phase == life.phase && site.location.scope == path
    };
    let is_old = life.origin == Origin::Earlier || (life.born == 0 && life.freed == NEVER);
    is_old && life.kind.is_none() && sites.iter().any(is_at)
}

/// Adds the saving to a finding and its cure, unless it is too small to promise. `also` is what
/// else the cure changes.
pub(super) fn promise(
    run: &Run<'_>,
    finding: &mut Finding,
    let_go: &LetGo<'_>,
    also: impl Fn(&mut Lives),
) {
    let edit = |stretch: &mut Lives| {
        let is_kept = |life: &&mut Life| (let_go.is_kept)(life);
        let kept = Vec::from_iter(stretch.lives.iter_mut().filter(is_kept));
        let all: f64 = kept.iter().map(|life| life.bytes).sum();
        let mut left = (let_go.most)(all).max(0.0);
        let share = (left / all.max(1.0)).min(1.0 - let_go.stays);
        for life in kept {
            let freed = (life.bytes * (1.0 - let_go.stays)).min(left);
            (life.bytes, left) = (life.bytes - freed, left - freed);
        }
        if finding.holder.is_some() {
            free_headers(run, stretch, share);
        }
    };
    if let Some(verdict) = run.promise(finding.clone(), &[Change::Edit(&edit), Change::Edit(&also)])
    {
        *finding = verdict.finding;
    }
}
