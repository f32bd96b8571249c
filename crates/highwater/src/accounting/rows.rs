//! What each scope and phase did on one device. Rows are gathered during a step, and shown after it.

use super::position::{Position, ROOT, UNSCOPED};
use highwater_status::Phase;
use highwater_status::recording::Region;

/// What one region did, or several visits of it together.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub peak: u64,
    pub growth: u64,
    pub retained: i64,
    /// Growth and retained bytes apart from the regions inside it.
    pub own_growth: u64,
    pub own_retained: i64,
    /// Whether another thread's work overlapped it.
    pub is_estimate: bool,
}

impl Figures {
    /// The figures of a scope of which only the retained bytes are known.
    pub fn estimated(peak: u64, retained: u64, own_retained: u64) -> Self {
        Self {
            peak,
            growth: retained,
            retained: retained.cast_signed(),
            own_growth: own_retained,
            own_retained: own_retained.cast_signed(),
            is_estimate: true,
        }
    }

    /// Adds another visit. Outside steps nothing bounds the number of visits, so the most that was
    /// retained is kept there, and not the sum.
    #[inline]
    pub fn merge(&mut self, visit: &Self, is_in_step: bool) {
        let combine = if is_in_step {
            i64::saturating_add
        } else {
            i64::max
        };
        self.peak = self.peak.max(visit.peak);
        self.growth = self.growth.max(visit.growth);
        self.retained = combine(self.retained, visit.retained);
        self.own_growth = self.own_growth.max(visit.own_growth);
        self.own_retained = combine(self.own_retained, visit.own_retained);
        self.is_estimate |= visit.is_estimate;
    }

    /// Cuts the figures to what the region's thread can have allocated.
    pub fn cap(&mut self, bytes: u64) {
        let limit = i64::try_from(bytes).unwrap_or(i64::MAX);
        self.growth = self.growth.min(bytes);
        self.own_growth = self.own_growth.min(bytes);
        self.retained = self.retained.clamp(-limit, limit);
        self.own_retained = self.own_retained.clamp(-limit, limit);
    }

    /// The region's own share, as the figures of a row of its own.
    pub fn own_share(self) -> Self {
        Self {
            growth: self.own_growth,
            retained: self.own_retained,
            ..self
        }
    }
}

pub(crate) fn unscoped(phase: Phase) -> Position {
    Position {
        scope: UNSCOPED,
        phase,
    }
}

/// The rows that a region counts toward.
#[inline]
pub(crate) fn rows_of(
    kind: Region,
    position: Position,
    figures: Figures,
) -> impl Iterator<Item = (Position, Figures)> {
    let whole = (kind != Region::Step).then_some(match kind {
        Region::Scope => position,
        _ => Position {
            scope: ROOT,
            ..position
        },
    });
    let second = match kind {
        // Nobody has to open the phase `other`: its scopes make it up, unless they ran beside others.
        Region::Scope => (position.phase == Phase::Other && !figures.is_estimate).then_some((
            Position {
                scope: ROOT,
                ..position
            },
            figures,
        )),
        _ => (figures.own_growth > 0 || figures.own_retained != 0)
            .then(|| (unscoped(position.phase), figures.own_share())),
    };
    whole
        .map(|position| (position, figures))
        .into_iter()
        .chain(second)
}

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
            return self.visits[place].1.merge(visit, is_in_step);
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
