//! The figures of each phase and scope, by the same rules as the trainer's gauges.

use crate::cli::nesting::{Names, RegionKey};
use crate::summary::{PhaseRow, Position, ScopeRow, Tables};
use highwater_status::Phase;
use highwater_status::recording::Region;
use std::collections::{BTreeMap, HashMap};

/// What is known about a region while it is open.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// What was allocated when it began.
    pub start: u64,
    pub peak: u64,
    has_children: bool,
    children_retained: i64,
    own_growth: u64,
}

impl Usage {
    pub fn new(start: u64, peak: u64) -> Self {
        Self {
            start,
            peak,
            ..Self::default()
        }
    }

    /// Notes the peak of an interval in which no region inside this one was open.
    pub fn observe(&mut self, peak: u64) {
        let base = self.start.saturating_add_signed(self.children_retained);
        self.own_growth = self.own_growth.max(peak.saturating_sub(base));
        self.peak = self.peak.max(peak);
    }

    pub fn add_child(&mut self, child: &Row) {
        self.has_children = true;
        self.children_retained = self.children_retained.saturating_add(child.retained);
        self.peak = self.peak.max(child.peak);
    }

    /// The row of a region that ends with `end` bytes allocated.
    pub fn into_row(self, key: RegionKey, end: u64) -> Row {
        let retained = i128::from(end) - i128::from(self.start);
        let retained = retained.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let growth = self.peak.saturating_sub(self.start);
        Row {
            key,
            peak: self.peak,
            growth,
            retained,
            own_growth: if self.has_children {
                self.own_growth
            } else {
                growth
            },
            own_retained: retained.saturating_sub(self.children_retained),
            estimate: false,
            open: false,
        }
    }
}

/// See [`ScopeRow`] for the figures.
#[derive(Clone, Copy)]
pub struct Row {
    pub key: RegionKey,
    peak: u64,
    growth: u64,
    retained: i64,
    own_growth: u64,
    own_retained: i64,
    pub estimate: bool,
    pub open: bool,
}

impl Row {
    /// Merges two rows of one region. Each function chooses one figure from two.
    fn merge(self, other: Self, size: fn(u64, u64) -> u64, retained: fn(i64, i64) -> i64) -> Self {
        Self {
            key: self.key,
            peak: size(self.peak, other.peak),
            growth: size(self.growth, other.growth),
            retained: retained(self.retained, other.retained),
            own_growth: size(self.own_growth, other.own_growth),
            own_retained: retained(self.own_retained, other.own_retained),
            estimate: self.estimate || other.estimate,
            open: self.open || other.open,
        }
    }

    fn named(&self, scope: String, depth: u32) -> ScopeRow {
        ScopeRow {
            scope,
            phase: self.key.phase,
            depth,
            peak_bytes: self.peak,
            growth_bytes: self.growth,
            retained_bytes: self.retained,
            own_growth_bytes: self.own_growth,
            own_retained_bytes: self.own_retained,
            estimate: self.estimate,
            open: self.open,
            source: None,
        }
    }
}

/// Rows in the order in which their regions first ended.
#[derive(Default)]
pub struct Rows {
    rows: Vec<Row>,
    index: HashMap<RegionKey, usize>,
}

impl Rows {
    /// Adds one visit within a stage: the highest peak, the highest growth, the sum retained.
    pub fn visit(&mut self, row: Row) {
        self.fold(row, i64::saturating_add);
    }

    /// Adds another stage, and keeps the highest of each figure.
    pub fn keep_highest(&mut self, stage: &Self) {
        for &row in &stage.rows {
            self.fold(row, i64::max);
        }
    }

    /// Adds another step, and keeps the second highest of each figure. `highest` holds the highest
    /// figures before that step.
    pub fn keep_second_highest(&mut self, highest: &Self, step: &Self) {
        for row in &step.rows {
            if let Some(&index) = highest.index.get(&row.key) {
                self.fold(row.merge(highest.rows[index], u64::min, i64::min), i64::max);
            }
        }
    }

    fn fold(&mut self, new: Row, retained: fn(i64, i64) -> i64) {
        let index = *self.index.entry(new.key).or_insert(self.rows.len());
        match self.rows.get_mut(index) {
            Some(row) => *row = row.merge(new, u64::max, retained),
            None => self.rows.push(new),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn tables(&self, names: &Names, marked: Position) -> Tables {
        let scope = |row: &Row| Some(row.named(names.path(row.key)?, names.depth(row.key)));
        Tables {
            stage: marked.stage,
            phases: self.phases(),
            scopes: self.rows.iter().filter_map(scope).collect(),
            unscoped: self.unscoped(),
            marked,
            ..Tables::default()
        }
    }

    fn phases(&self) -> Vec<PhaseRow> {
        // Nobody has to open the phase `other`, so its scopes make it up. An estimate may hold
        // the peak of another thread's phase.
        let counts = |row: &&Row| match row.key.region {
            Region::Scope => row.key.phase == Phase::Other && !row.estimate,
            region => region == Region::Phase,
        };
        let phase_row = |row: Row| PhaseRow {
            phase: row.key.phase,
            peak_bytes: row.peak,
            growth_bytes: Some(row.growth),
        };
        by_phase(self.rows.iter().filter(counts))
            .map(phase_row)
            .collect()
    }

    /// The own share of a phase, or of the step itself, is the memory that no scope covered.
    fn unscoped(&self) -> Vec<ScopeRow> {
        let outer = self
            .rows
            .iter()
            .filter(|row| row.key.region != Region::Scope);
        let own_share = |row: Row| ScopeRow {
            growth_bytes: row.own_growth,
            retained_bytes: row.own_retained,
            ..row.named(ScopeRow::UNSCOPED.into(), 0)
        };
        by_phase(outer).map(own_share).collect()
    }
}

/// Merges the rows of each phase into one.
fn by_phase<'a>(rows: impl Iterator<Item = &'a Row>) -> impl Iterator<Item = Row> {
    let mut phases = BTreeMap::<Phase, Row>::new();
    for &row in rows {
        let merge = |all: &mut Row| *all = all.merge(row, u64::max, i64::saturating_add);
        phases.entry(row.key.phase).and_modify(merge).or_insert(row);
    }
    phases.into_values()
}
