//! Two runs, scope by scope.
//!
//! A run that is no worse in any peak or baseline should pass. So a scope that has grown fails only
//! if memory also peaks higher in it, its figures are no estimates, and the [`Trend`] allows it.

use super::limits::Limits;
use super::result::{Change, Figure};
use highwater_analysis::run::Run;
use highwater_analysis::summary::ScopeRow;
use highwater_status::Phase;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// How the new run's peaks and baselines compare with the old run's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trend {
    /// Its steps peak lower, and nothing is over. Whatever a scope now holds was a good trade.
    Better,
    /// A scope counts only if it is over in two steps, because a library's buffer for a new thread
    /// can land in any scope once.
    Same,
    /// Every scope that is over may be the cause.
    Worse,
}

/// Both figures of every scope: first those that are over, and then by the size of the change.
pub fn compare([old, new]: [&Run; 2], limits: &Limits, floor: u64, trend: Trend) -> Vec<Change> {
    let (before, after) = (&old.highest.usual, &new.highest.usual);
    let recurring = new
        .highest
        .recurring
        .as_ref()
        .filter(|_| trend != Trend::Worse);
    let mut rows = BTreeMap::<_, [Option<&ScopeRow>; 3]>::new();
    let sides = [
        &before.scopes,
        &after.scopes,
        recurring.unwrap_or(&after.scopes),
    ];
    for (side, table) in sides.into_iter().enumerate() {
        for row in table {
            rows.entry((row.phase, &row.scope, row.depth)).or_default()[side] = Some(row);
        }
    }
    let gone = rows.iter().filter(|(_, [_, new, _])| new.is_none());
    let renamed_in: BTreeSet<Phase> = gone.map(|(key, _)| key.0).collect();
    let known: BTreeSet<_> = (before.scopes.iter())
        .map(|row| (row.phase, &*row.scope))
        .collect();
    let phases: BTreeSet<Phase> = known.iter().map(|&(phase, _)| phase).collect();
    // A scope that only the new run has grew from nothing, unless it may have been there before:
    // under another name, left out of a status, as a part of its parent, or in a phase that the old
    // run didn't reach or measure.
    let is_addition = |row: &ScopeRow| {
        let mut parents = row.scope.match_indices('.').map(|(at, _)| &row.scope[..at]);
        (before.scopes_omitted, old.summary.dropped_events) == (0, 0)
            && phases.contains(&row.phase)
            && !renamed_in.contains(&row.phase)
            && !parents.any(|parent| known.contains(&(row.phase, parent)))
    };
    let nothing = ScopeRow::default();
    let mut changes = Vec::new();
    for ((phase, scope, _), [old, new, judged]) in rows {
        let estimate = old.iter().chain(&new).any(|row| row.estimate);
        let base = old.or_else(|| new.is_some_and(is_addition).then_some(&nothing));
        // A scope that needs more is no worse for it, as long as memory in it peaks no higher.
        let suspects = base.zip(judged).filter(|(old, new)| {
            trend != Trend::Better && !estimate && new.peak_bytes > old.peak_bytes
        });
        for figure in [Figure::ScopeGrowth, Figure::ScopeRetained] {
            let size = |row: &ScopeRow| size_of(figure, row);
            let over = |(old, new)| limits.is_over(Some(size(old)), Some(size(new)), floor);
            changes.push(Change {
                figure,
                phase: Some(phase),
                scope: Some(scope.clone()),
                old_bytes: old.map(size),
                new_bytes: new.map(size),
                over: suspects.is_some_and(over),
                estimate,
            });
        }
    }
    changes.sort_by_key(|it| Reverse((it.over, !it.estimate, it.difference().abs())));
    changes
}

/// A row sums what its scope retained over all visits, such as a step's micro-batches. No one visit
/// retained more than the scope's growth, so the comparison stops there.
fn size_of(figure: Figure, row: &ScopeRow) -> u64 {
    match figure {
        Figure::ScopeRetained => u64::try_from(row.retained_bytes)
            .unwrap_or(0)
            .min(row.growth_bytes),
        _ => row.growth_bytes,
    }
}
