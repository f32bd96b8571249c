//! What each scope and phase did on one device. Rows are gathered during a step, and shown after it.

use super::position::Position;
pub(crate) use highwater_analysis::rows::{Figures, rows_of, unscoped, visits_add_up};
use highwater_status::Phase;

/// A copy of one row. A phase's row has the scope `ROOT`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub position: Position,
    pub figures: Figures,
    /// Whether the region is still running.
    pub is_open: bool,
    /// Whether the row comes from a training step, as opposed to evaluation or loading.
    pub is_from_training: bool,
}

/// Adds a visit to the copy of a stretch's rows.
pub(crate) fn add_to_rows(
    rows: &mut Vec<Row>,
    position: Position,
    figures: Figures,
    is_open: bool,
    is_step: bool,
) {
    match rows.iter_mut().rfind(|row| row.position == position) {
        Some(row) => {
            (row.figures).merge(&figures, visits_add_up(is_step, position.phase));
            row.is_open |= is_open;
        }
        None => rows.push(Row {
            position,
            figures,
            is_open,
            is_from_training: is_step,
        }),
    }
}

/// Until when a shown row stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Until {
    /// The step after this one has finished.
    NextStep(u64),
    /// An evaluation in a later stretch than this one has finished. Evaluation comes once in many
    /// steps, and its series shouldn't flicker.
    NextEvaluation(u64),
    Replaced,
}

#[derive(Debug)]
struct Entry {
    position: Position,
    /// The visits of this stretch that are shown already.
    earlier_in_stretch: Option<Figures>,
    shown: Option<(Figures, Until)>,
}

/// The visits that aren't shown yet, in the order in which they first ended. They lie side by side,
/// since a scope that ends finds the caches cold.
#[derive(Debug, Default)]
struct Gathering {
    visits: Vec<(Position, Figures)>,
    /// For each slot, where in `visits` its position has last been. It is never cleared.
    places: Vec<u32>,
}

impl Gathering {
    #[inline]
    fn place_of(&self, position: Position) -> Option<usize> {
        let place = *self.places.get(slot_of(position))? as usize;
        (self.visits.get(place)?.0 == position).then_some(place)
    }

    #[inline]
    fn add(&mut self, position: Position, visit: &Figures, is_in_step: bool) {
        if let Some(place) = self.place_of(position) {
            return self.visits[place]
                .1
                .merge(visit, visits_add_up(is_in_step, position.phase));
        }
        *slot_in(&mut self.places, position) = self.visits.len() as u32;
        self.visits.push((position, *visit));
    }
}

#[inline]
fn slot_of(position: Position) -> usize {
    // `UNSCOPED` wraps around to the first slots.
    position.scope.wrapping_add(1) as usize * Phase::ALL.len() + position.phase as usize
}

/// The position's element in a list by slots, which grows with zeros.
#[inline]
fn slot_in(list: &mut Vec<u32>, position: Position) -> &mut u32 {
    let slot = slot_of(position);
    if list.len() <= slot {
        list.resize(slot + 1, 0);
    }
    &mut list[slot]
}

/// The table of rows. A *stretch* is a step, or the time between two steps.
#[derive(Debug, Default)]
pub(crate) struct Rows {
    entries: Vec<Entry>,
    /// For each slot: its index in `entries` plus one, or zero.
    index: Vec<u32>,
    gathering: Gathering,
    earlier_in_stretch: Vec<u32>,
    stretch: u64,
    last_step: u64,
    last_evaluation: u64,
}

impl Rows {
    #[inline]
    pub fn add(&mut self, position: Position, visit: &Figures, is_in_step: bool) {
        self.gathering.add(position, visit, is_in_step);
    }

    /// Adds a visit to the stretch alone, as for one that failed outside steps. No gauge shows it.
    pub fn add_unshown(&mut self, position: Position, visit: &Figures) {
        let index = self.index_of(position);
        match &mut self.entries[index as usize].earlier_in_stretch {
            Some(earlier) => earlier.merge(visit, false),
            first => {
                *first = Some(*visit);
                self.earlier_in_stretch.push(index);
            }
        }
    }

    #[inline]
    fn index_of(&mut self, position: Position) -> u32 {
        let index = slot_in(&mut self.index, position);
        if *index == 0 {
            self.entries.push(Entry {
                position,
                earlier_in_stretch: None,
                shown: None,
            });
            *index = self.entries.len() as u32;
        }
        *index - 1
    }

    /// Takes bytes that have turned out to be its children's off a row that is being gathered.
    pub fn reduce_own_share(&mut self, position: Position, bytes: u64) {
        if let Some(place) = self.gathering.place_of(position) {
            let figures = &mut self.gathering.visits[place].1;
            figures.own_growth = figures.own_growth.saturating_sub(bytes);
            figures.own_retained = figures.own_retained.saturating_sub_unsigned(bytes);
        }
    }

    /// Shows what a finished step has gathered, in place of the step before.
    pub fn show_step(&mut self) {
        self.last_step = self.stretch;
        self.show(Until::NextStep(self.stretch));
    }

    /// Shows what has been gathered outside steps.
    #[inline]
    pub fn show_outside(&mut self) {
        for place in 0..self.gathering.visits.len() {
            let (position, visits) = self.gathering.visits[place];
            self.add_unshown(position, &visits);
        }
        self.show(Until::Replaced);
    }

    #[inline]
    fn show(&mut self, until: Until) {
        for place in 0..self.gathering.visits.len() {
            let (position, figures) = self.gathering.visits[place];
            let until = if position.phase == Phase::Eval {
                self.last_evaluation = self.stretch;
                Until::NextEvaluation(self.stretch)
            } else {
                until
            };
            let index = self.index_of(position);
            self.entries[index as usize].shown = Some((figures, until));
        }
        self.gathering.visits.clear();
    }

    /// Begins the next stretch. What hasn't been shown, as after a failed step, is forgotten.
    pub fn begin_stretch(&mut self) {
        self.stretch += 1;
        self.gathering.visits.clear();
        for index in self.earlier_in_stretch.drain(..) {
            self.entries[index as usize].earlier_in_stretch = None;
        }
    }

    /// The rows that stand, in the order in which they were first shown.
    pub fn shown(&self) -> Vec<Row> {
        let row = |entry: &Entry| {
            let (figures, until) = entry.shown?;
            let stands = match until {
                Until::NextStep(step) => step == self.last_step,
                Until::NextEvaluation(stretch) => stretch == self.last_evaluation,
                Until::Replaced => true,
            };
            stands.then_some(Row {
                position: entry.position,
                figures,
                is_open: false,
                is_from_training: matches!(until, Until::NextStep(_)),
            })
        };
        self.entries.iter().filter_map(row).collect()
    }

    /// The rows of the stretch that is running, in the order in which they first ended.
    pub fn of_stretch(&self, is_step: bool) -> Vec<Row> {
        let mut newer: Vec<_> = self.gathering.visits.iter().map(Some).collect();
        let mut all = Vec::new();
        for &index in &self.earlier_in_stretch {
            let entry = &self.entries[index as usize];
            let mut figures = entry.earlier_in_stretch.unwrap_or_default();
            let place = self.gathering.place_of(entry.position);
            if let Some((_, visits)) = place.and_then(|place| newer[place].take()) {
                figures.merge(visits, false);
            }
            all.push((entry.position, figures));
        }
        let row = |(position, figures): (Position, Figures)| Row {
            position,
            figures,
            is_open: false,
            is_from_training: is_step && position.phase != Phase::Eval,
        };
        all.extend(newer.into_iter().flatten());
        all.into_iter().map(row).collect()
    }
}
