//! Choosing the few rows of a table that a reader should see.

use super::tables::{ScopeRow, Tables};
use crate::alike;
use crate::words::text::{bytes, change, count, plain};
use highwater_status::Phase;
use std::cmp::Reverse;
use std::collections::HashSet;

/// Fewer alike scopes than this each keep their row.
const MIN_ALIKE: usize = 3;
/// A share of no more than this is a string or a small vector, unless the whole run is tiny.
const CLUTTER_BYTES: u64 = 1024;

/// The figure by which scopes are ranked. It is always a scope's own share, so that a parent
/// doesn't take the place of the child that allocated the memory.
#[derive(Clone, Copy)]
pub enum Share {
    Growth,
    Retained,
}

impl Share {
    fn of(self, row: &ScopeRow) -> u64 {
        match self {
            Self::Growth => row.own_growth_bytes,
            Self::Retained => row.own_retained_bytes.try_into().unwrap_or(0),
        }
    }
}

pub struct Ranked<'a> {
    pub row: &'a ScopeRow,
    /// How many more scopes differ from it only by a number, and have about its figures.
    pub alike: u64,
}

impl Ranked<'_> {
    /// What to say after the scope's name.
    pub fn remarks(&self) -> Vec<String> {
        let row = self.row;
        let (growth, retained) = (bytes(row.growth_bytes), change(row.retained_bytes));
        let is_parent = row.has_children() && row.is_scope();
        let remarks = [
            (self.alike > 0).then(|| format!("and {} more alike", self.alike)),
            row.estimate.then(|| "estimate".into()),
            is_parent.then(|| format!("with its children {growth}, {retained}")),
        ];
        remarks.into_iter().flatten().collect()
    }
}

/// How far a step had come when it failed.
pub struct Progress<'a> {
    /// The outermost scopes and those directly inside an open one, in the order in which they ran.
    pub rows: Vec<&'a ScopeRow>,
    /// A sentence about the rows that had no room, if there are any.
    pub left_out: Option<String>,
}

impl Tables {
    /// The scopes with the largest share, leaving out those with next to none.
    pub fn ranked(&self, share: Share, limit: usize) -> Vec<Ranked<'_>> {
        let is_notable =
            |row: &&ScopeRow| share.of(row) > (row.peak_bytes / 1000).min(CLUTTER_BYTES);
        let mut rows: Vec<_> = self.rows().filter(is_notable).collect();
        // In a file without own shares, a parent ties with its only child, and the child says more.
        rows.sort_by_key(|row| (self.is_bystander(row), Reverse((share.of(row), row.depth))));
        let without_numbers = |path: &str| path.replace(|it: char| it.is_ascii_digit(), "");
        let family = |row: &&ScopeRow| (row.phase, row.estimate, without_numbers(&row.name()));
        let groups = alike::group(rows, family, |a, b| are_alike(a, b));
        let ranked = groups.into_iter().flat_map(|mut group| {
            let mut alike = 0;
            if group.len() >= MIN_ALIKE {
                alike = group.len() as u64 - 1;
                let marked = group.iter().position(|row| self.is_marked(row));
                group = vec![group[marked.unwrap_or(0)]];
            }
            group.into_iter().map(move |row| Ranked { row, alike })
        });
        ranked.take(limit).collect()
    }

    /// The rows that grew most with their children, in the order in which they ran.
    pub fn largest(&self, limit: usize) -> Vec<&ScopeRow> {
        let mut rows: Vec<_> = self.rows().enumerate().collect();
        rows.sort_by_key(|(_, row)| Reverse((self.is_marked(row), row.growth_bytes)));
        rows.truncate(limit);
        rows.sort_by_key(|&(index, _)| index);
        rows.into_iter().map(|(_, row)| row).collect()
    }

    /// Whether a scope only ran beside the training, as a data loader's does. Its figures may be
    /// mostly the training's memory, so it must not lead a table.
    pub fn is_bystander(&self, row: &ScopeRow) -> bool {
        row.estimate && row.phase == Phase::Other && !self.is_marked(row)
    }

    /// The scopes that were done and those that were open. Past `limit` rows, the finished scopes
    /// that retained least are left out.
    pub fn progress(&self, limit: usize) -> Progress<'_> {
        let done = self.scopes.iter().filter(|row| !row.open);
        let done: HashSet<_> = done.map(|row| (row.phase, row.scope.as_str())).collect();
        let is_inside_done = |row: &ScopeRow| {
            row.possible_parents()
                .any(|at| done.contains(&(row.phase, at)))
        };
        let mut rows: Vec<_> = self.rows().filter(|row| !is_inside_done(row)).collect();
        rows.retain(|row| row.is_scope() || row.growth_bytes > row.peak_bytes / 100);
        // Each open scope follows those that were done beside it, and leads those inside it.
        rows.sort_by_key(|row| (row.depth, row.is_open_scope(), row.phase, row.is_scope()));
        let mut by_size: Vec<usize> = (0..rows.len()).collect();
        by_size.sort_by_key(|&index| Reverse((rows[index].open, rows[index].retained_bytes)));
        let rest = by_size.split_off(limit.min(by_size.len()));
        by_size.sort_unstable();
        let retained: i128 = rest
            .iter()
            .map(|&i| i128::from(rows[i].retained_bytes))
            .sum();
        Progress {
            rows: by_size.into_iter().map(|index| rows[index]).collect(),
            left_out: (!rest.is_empty()).then(|| {
                let scopes = count(rest.len() as u64, "more scope");
                format!("{scopes} retained {} in all.", change(retained))
            }),
        }
    }
}

impl Progress<'_> {
    /// What to say after a scope's name.
    pub fn remarks(row: &ScopeRow) -> Vec<String> {
        let source = row.source.as_deref().filter(|_| row.open).map(plain);
        let estimate = row.estimate.then(|| "estimate".into());
        source.into_iter().chain(estimate).collect()
    }
}

fn are_alike(a: &ScopeRow, b: &ScopeRow) -> bool {
    let size = a.own_growth_bytes.max(a.own_retained_bytes.unsigned_abs());
    alike::is_small(a.own_growth_bytes.abs_diff(b.own_growth_bytes), size)
        && alike::is_small(a.own_retained_bytes.abs_diff(b.own_retained_bytes), size)
}
