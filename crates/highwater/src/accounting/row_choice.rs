//! Chooses which scopes to publish when there are more than the limit.

use super::position::Position;
use super::rows::Row;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The rankings take turns to choose, so that no kind of row crowds out another: parents their
/// children, temporaries a scope that keeps memory, or evaluation the training step.
const RANKINGS: [fn(&Row) -> Option<u64>; 4] = [
    |row| row.is_from_training.then_some(row.figures.own_growth),
    |row| {
        u64::try_from(row.figures.own_retained)
            .ok()
            .filter(|&kept| kept > 0)
    },
    |row| row.is_from_training.then_some(row.figures.growth),
    |row| (!row.is_from_training).then_some(row.figures.growth),
];

/// Keeps at most `limit` of `rows`, in their order, and returns how many were left out.
///
/// Open rows and those at the `pinned` positions come first. A row in `chosen_before` keeps its
/// place until another is a quarter larger, so that series don't come and go.
pub(crate) fn choose(
    rows: &mut Vec<Row>,
    limit: usize,
    pinned: &[Position],
    chosen_before: &BTreeSet<Position>,
) -> u64 {
    let omitted = rows.len().saturating_sub(limit);
    if omitted == 0 {
        return 0;
    }
    let mut rankings = RANKINGS.map(|score| {
        let mut ranked: Vec<_> = (rows.iter().enumerate())
            .filter_map(|(index, row)| {
                let was_chosen = chosen_before.contains(&row.position);
                let score = u128::from(score(row)?) * if was_chosen { 5 } else { 4 };
                Some((Reverse((score, was_chosen)), index))
            })
            .collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, index)| index)
    });
    let is_pinned = |&index: &usize| rows[index].is_open || pinned.contains(&rows[index].position);
    let mut chosen: BTreeSet<usize> = (0..rows.len()).filter(is_pinned).take(limit).collect();
    // The first and the last ranking hold every row between them, so this ends.
    let mut turn = 0;
    while chosen.len() < limit {
        let next = rankings[turn % RANKINGS.len()].find(|index| !chosen.contains(index));
        chosen.extend(next);
        turn += 1;
    }
    *rows = chosen.into_iter().map(|index| rows[index]).collect();
    omitted as u64
}
