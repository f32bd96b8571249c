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
    /// The visits that aren't shown yet.
    gathering: Option<Figures>,
    /// The visits of this stretch that are shown already.
    earlier_in_stretch: Option<Figures>,
    shown: Option<(Figures, Until)>,
}

/// The table of rows. A *stretch* is a step, or the time between two steps.
#[derive(Debug, Default)]
pub(crate) struct Rows {
    entries: Vec<Entry>,
    /// For each scope and phase: its index in `entries` plus one, or zero.
    index: Vec<u32>,
    gathering: Vec<u32>,
    earlier_in_stretch: Vec<u32>,
    stretch: u64,
    last_step: u64,
    last_evaluation: u64,
}

impl Rows {
    #[inline]
    pub fn add(&mut self, position: Position, visit: &Figures, is_in_step: bool) {
        let index = self.index_of(position);
        match &mut self.entries[index as usize].gathering {
            Some(sum) => sum.merge(visit, is_in_step),
            first => {
                *first = Some(*visit);
                self.gathering.push(index);
            }
        }
    }

    /// Adds a visit that failed outside steps. The stretch has it, but the gauges never show it.
    pub fn add_unshown(&mut self, position: Position, visit: &Figures) {
        let index = self.index_of(position);
        self.keep_for_stretch(index, visit);
    }

    fn keep_for_stretch(&mut self, index: u32, visit: &Figures) {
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
        // `UNSCOPED` wraps around to the first slots.
        let slot =
            position.scope.wrapping_add(1) as usize * Phase::ALL.len() + position.phase as usize;
        match self.index.get(slot) {
            Some(&index) if index > 0 => index - 1,
            _ => self.insert(slot, position),
        }
    }

    #[cold]
    fn insert(&mut self, slot: usize, position: Position) -> u32 {
        if self.index.len() <= slot {
            self.index.resize(slot + 1, 0);
        }
        self.entries.push(Entry {
            position,
            gathering: None,
            earlier_in_stretch: None,
            shown: None,
        });
        self.index[slot] = self.entries.len() as u32;
        self.index[slot] - 1
    }

    /// Takes bytes that have turned out to be its children's off a row that is being gathered.
    pub fn reduce_own_share(&mut self, position: Position, bytes: u64) {
        let entry = (self.entries.iter_mut()).find(|entry| entry.position == position);
        if let Some(figures) = entry.and_then(|entry| entry.gathering.as_mut()) {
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
        for place in 0..self.gathering.len() {
            let index = self.gathering[place];
            if let Some(visits) = self.entries[index as usize].gathering {
                self.keep_for_stretch(index, &visits);
            }
        }
        self.show(Until::Replaced);
    }

    #[inline]
    fn show(&mut self, until: Until) {
        for index in self.gathering.drain(..) {
            let entry = &mut self.entries[index as usize];
            let until = if entry.position.phase == Phase::Eval {
                self.last_evaluation = self.stretch;
                Until::NextEvaluation(self.stretch)
            } else {
                until
            };
            entry.shown = entry.gathering.take().map(|figures| (figures, until));
        }
    }

    /// Begins the next stretch. What hasn't been shown, as after a failed step, is forgotten.
    pub fn begin_stretch(&mut self) {
        self.stretch += 1;
        for index in self
            .gathering
            .drain(..)
            .chain(self.earlier_in_stretch.drain(..))
        {
            let entry = &mut self.entries[index as usize];
            (entry.gathering, entry.earlier_in_stretch) = (None, None);
        }
    }

    /// The rows that stand, in order of first use.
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
        let entry = |&index: &u32| &self.entries[index as usize];
        let only_gathering =
            (self.gathering.iter().map(entry)).filter(|entry| entry.earlier_in_stretch.is_none());
        let entries = self
            .earlier_in_stretch
            .iter()
            .map(entry)
            .chain(only_gathering);
        let row = |entry: &Entry| {
            let mut figures = entry.earlier_in_stretch.or(entry.gathering)?;
            if let (Some(_), Some(newer)) = (entry.earlier_in_stretch, &entry.gathering) {
                figures.merge(newer, false);
            }
            Some(Row {
                position: entry.position,
                figures,
                is_open: false,
                is_from_training: is_step && entry.position.phase != Phase::Eval,
            })
        };
        entries.filter_map(row).collect()
    }
}
