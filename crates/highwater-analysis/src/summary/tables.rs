//! What each phase and scope did in one stretch of a run.

use super::moment::Moment;
use super::position::{Position, Stretch};
use crate::words::text::layer;
use highwater_status::{Phase, PhasePeak};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::HashMap;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tables {
    #[serde(flatten)]
    pub stretch: Stretch,
    pub phases: Vec<PhaseRow>,
    pub scopes: Vec<ScopeRow>,
    /// For each phase, the memory that no scope covered.
    pub unscoped: Vec<ScopeRow>,
    pub scopes_omitted: u64,
    /// Set if the tables also have the last evaluation, as those of a status's last step do.
    #[serde(skip)]
    pub with_evaluation: bool,
    /// Set for a status of the first release, whose rows have their whole figures as own shares.
    #[serde(skip)]
    pub lacks_own_shares: bool,
    /// The place to point out: that of the stretch's failure, or else of its peak.
    #[serde(skip)]
    pub marked: Position,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct PhaseRow {
    pub phase: Phase,
    pub peak_bytes: u64,
    pub growth_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ScopeRow {
    pub scope: String,
    /// The class of a layer whose name is a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    pub phase: Phase,
    pub depth: u32,
    pub peak_bytes: u64,
    pub growth_bytes: u64,
    pub retained_bytes: i64,
    /// Its growth apart from the scopes inside it.
    pub own_growth_bytes: u64,
    /// What it retained apart from the scopes inside it.
    pub own_retained_bytes: i64,
    /// Whether its figures may include another thread's memory.
    pub estimate: bool,
    /// Whether it failed, or was still running.
    pub open: bool,
    pub source: Option<String>,
}

impl From<&highwater_status::ScopeRow> for ScopeRow {
    fn from(row: &highwater_status::ScopeRow) -> Self {
        let (own_growth_bytes, own_retained_bytes) = row.own_share();
        Self {
            scope: row.scope.clone(),
            class: row.class.clone(),
            phase: row.phase,
            depth: row.depth,
            peak_bytes: row.peak,
            growth_bytes: row.growth,
            retained_bytes: row.retained,
            own_growth_bytes,
            own_retained_bytes,
            estimate: row.estimate,
            open: row.open,
            source: row.source.clone(),
        }
    }
}

impl ScopeRow {
    pub const UNSCOPED: &'static str = highwater_status::ScopeRow::UNSCOPED;

    /// The scope, with its class: `3 (GELU)`.
    pub fn name(&self) -> String {
        layer(&self.scope, self.class.as_deref())
    }

    fn key(&self) -> (Phase, String, u32) {
        (self.phase, self.scope.clone(), self.depth)
    }

    /// The paths that its parent may have, longest first. A scope's own name can hold dots.
    pub fn possible_parents(&self) -> impl Iterator<Item = &str> {
        const MAX_TRIED: usize = 32;
        let tried = if self.depth > 0 { MAX_TRIED } else { 0 };
        let dots = self.scope.rmatch_indices('.').take(tried);
        dots.map(|(dot, _)| &self.scope[..dot])
    }

    /// False for the row of a phase's memory in no scope.
    pub fn is_scope(&self) -> bool {
        self.scope != Self::UNSCOPED
    }

    /// Whether it is a scope that failed or was still running.
    pub fn is_open_scope(&self) -> bool {
        self.open && self.is_scope()
    }

    /// Whether scopes inside it account for a part of its figures.
    pub fn has_children(&self) -> bool {
        (self.own_growth_bytes, self.own_retained_bytes) != (self.growth_bytes, self.retained_bytes)
    }
}

impl Tables {
    /// Tables with no rows, of the stretch in which `marked` lies.
    pub(crate) fn marked_at(marked: Position) -> Self {
        Self {
            stretch: marked.stretch,
            marked,
            ..Self::default()
        }
    }

    pub(crate) fn new(
        marked: Position,
        phases: &[PhasePeak],
        [scopes, unscoped]: [&[highwater_status::ScopeRow]; 2],
        scopes_omitted: u64,
    ) -> Self {
        let phase_row = |row: &PhasePeak| PhaseRow {
            phase: row.phase,
            peak_bytes: row.peak,
            growth_bytes: None,
        };
        let mut phases: Vec<_> = phases.iter().map(phase_row).collect();
        // Phases from a later release all read as `other`, and the highest stands for them.
        keep_highest_phases(&mut phases);
        Self {
            phases,
            scopes: scopes.iter().map(ScopeRow::from).collect(),
            unscoped: unscoped.iter().map(ScopeRow::from).collect(),
            scopes_omitted,
            ..Self::marked_at(marked)
        }
    }

    pub(crate) fn of_moment(moment: &highwater_status::Moment) -> Self {
        let marked = Position::new(
            Stretch::new(moment.step, moment.steps_before),
            Some(&moment.location),
        );
        let rows = [&moment.scopes[..], &moment.unscoped[..]];
        Self::new(marked, &moment.phases, rows, moment.scopes_omitted)
    }

    /// Fills in the rows that the trainer left out, from the `replayed` events of the same stretch.
    pub(crate) fn complete_from(&mut self, replayed: Self) {
        for row in &mut self.phases {
            let same = replayed.phases.iter().find(|same| same.phase == row.phase);
            row.growth_bytes = same.and_then(|same| same.growth_bytes);
        }
        let listed = self.scopes.len() as u64;
        if self.scopes_omitted == 0 || replayed.scopes.len() as u64 <= listed {
            return;
        }
        let mut told: HashMap<_, _> = self.scopes.drain(..).map(|row| (row.key(), row)).collect();
        let rows = replayed.scopes.into_iter();
        self.scopes = rows
            .map(|row| told.remove(&row.key()).unwrap_or(row))
            .collect();
        let mut unrecorded: Vec<_> = told.into_values().collect();
        unrecorded.sort_by_cached_key(ScopeRow::key);
        self.scopes.append(&mut unrecorded);
        let added = self.scopes.len() as u64 - listed;
        self.scopes_omitted = self.scopes_omitted.saturating_sub(added);
    }

    /// Raises the peaks of the phase and the scopes that held `peak`, if it lay in this stretch.
    pub(crate) fn raise_to(&mut self, peak: &Moment) {
        let Position {
            stretch,
            phase,
            scope,
            ..
        } = &peak.at;
        // The row of the phase `other` covers only its scopes.
        let has_rows = *phase != Some(Phase::Other) || scope.is_some();
        if *stretch != self.stretch || *stretch == Stretch::default() || !has_rows {
            return;
        }
        let held_it = |row: &&mut ScopeRow| {
            let rest = scope
                .as_ref()
                .and_then(|scope| scope.strip_prefix(&row.scope));
            Some(row.phase) == *phase && rest.is_some_and(|it| it.is_empty() || it.starts_with('.'))
        };
        let phases = self.phases.iter_mut().filter(|it| Some(it.phase) == *phase);
        let scopes = self.scopes.iter_mut().filter(held_it);
        let peaks =
            (phases.map(|it| &mut it.peak_bytes)).chain(scopes.map(|it| &mut it.peak_bytes));
        peaks.for_each(|bytes| *bytes = peak.bytes.max(*bytes));
    }

    /// Adds the rows that `other` has in some phases. Of two rows of one phase or scope, the one
    /// with the higher peak is kept.
    pub fn keep_highest(&mut self, other: &Self, is_wanted: impl Fn(Phase) -> bool) {
        (self.phases).extend(other.phases.iter().filter(|row| is_wanted(row.phase)));
        keep_highest_phases(&mut self.phases);
        for (rows, more) in [
            (&mut self.scopes, &other.scopes),
            (&mut self.unscoped, &other.unscoped),
        ] {
            rows.extend(more.iter().filter(|row| is_wanted(row.phase)).cloned());
            rows.sort_by_cached_key(|row| (row.key(), Reverse(row.peak_bytes)));
            rows.dedup_by_key(|row| row.key());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.phases.is_empty() && self.rows().next().is_none()
    }

    /// The scopes, and then the rows of memory in no scope that have anything to say.
    pub fn rows(&self) -> impl Iterator<Item = &ScopeRow> {
        let is_used = |row: &&ScopeRow| (row.own_growth_bytes, row.own_retained_bytes) != (0, 0);
        self.scopes
            .iter()
            .chain(self.unscoped.iter().filter(is_used))
    }

    pub fn is_marked(&self, row: &ScopeRow) -> bool {
        let scope = self.marked.scope.as_deref().unwrap_or(ScopeRow::UNSCOPED);
        self.marked.phase == Some(row.phase) && scope == row.scope
    }

    /// What the figures of a ranking cover.
    pub fn share_hint(&self) -> &'static str {
        match self.lacks_own_shares {
            true => "each with the scopes inside it",
            false => "each without the scopes inside it",
        }
    }

    /// The end of a table's title, such as ` in step 5 and the last evaluation`.
    pub fn suffix(&self) -> String {
        match (self.stretch.suffix(), self.with_evaluation) {
            (stretch, true) if !stretch.is_empty() => stretch + " and the last evaluation",
            (stretch, _) => stretch,
        }
    }
}

fn keep_highest_phases(phases: &mut Vec<PhaseRow>) {
    phases.sort_by_key(|row| (row.phase, Reverse(row.peak_bytes)));
    phases.dedup_by_key(|row| row.phase);
}
