//! Works out the rows of a quiet step, whose scopes have taken no readings.
//!
//! The blocks give the level at each boundary, and the boundaries then go through the same
//! arithmetic as an account's. That waits until someone asks, so most steps never pay for it.

use super::Fold;
use super::entry::{Boundary, ScopeEdge};
use crate::accounting::level::Level;
use crate::accounting::open_regions::OpenRegions;
use crate::accounting::position::{Position, ROOT, UNSCOPED};
use crate::accounting::region_info::RegionInfo;
use crate::accounting::role::Role;
use crate::accounting::rows::{Row, Rows, rows_of, visits_add_up};
use highwater_status::build;
use highwater_status::evidence::Reading;
use highwater_status::recording::Region;
use std::collections::BTreeSet;

/// The most boundaries that wait for a question.
const MAX_WAITING: usize = 1 << 14;

/// What the scopes of a quiet step have done.
pub(crate) struct Layers {
    rows: Vec<Row>,
    pub peak_at: Position,
    /// The innermost open region.
    pub open: Position,
}

impl Layers {
    /// Adds the scopes to an account's rows, which have taken all their memory for unscoped.
    pub fn add_to(&self, rows: &mut Vec<Row>) {
        let known = BTreeSet::from_iter(self.rows.iter().map(|row| row.position));
        rows.retain(|Row { position, .. }| match position.scope {
            ROOT => true,
            UNSCOPED => !known.contains(&Position {
                scope: ROOT,
                ..*position
            }),
            _ => !known.contains(position),
        });
        rows.extend(self.rows.iter().filter(|row| row.position.scope != ROOT));
    }
}

/// The boundaries of one quiet step.
#[derive(Debug, Default)]
struct Step {
    /// Each boundary, with the number of scopes in its path.
    waiting: Vec<(Boundary, u16)>,
    regions: OpenRegions,
    entered: u64,
    rows: Rows,
    peak: (u64, Position),
}

impl Step {
    #[inline]
    fn add(&mut self, boundary: Boundary, path_depth: u16) {
        self.waiting.push((boundary, path_depth));
        if self.waiting.len() == MAX_WAITING {
            self.catch_up();
        }
    }

    fn catch_up(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        for (boundary, path_depth) in waiting.drain(..) {
            self.take_peak(boundary.reading.peak);
            match boundary.is_end {
                _ if boundary.region == Region::Step => {}
                false => self.enter(&boundary, path_depth),
                true => _ = self.leave(&boundary),
            }
        }
        self.waiting = waiting;
    }

    fn take_peak(&mut self, allocated: u64) {
        let at = self.regions.position();
        self.regions.fold(&level(allocated), allocated, at);
        if allocated > self.peak.0 {
            self.peak = (allocated, at);
        }
    }

    fn enter(&mut self, boundary: &Boundary, path_depth: u16) {
        self.entered += 1;
        let info = RegionInfo {
            key: self.entered,
            parent: self.regions.leading().map_or(0, |parent| parent.key),
            kind: boundary.region,
            position: boundary.site.position(),
            site: boundary.site,
            path_depth,
            step: Some(0),
            role: Role::Leader,
            team: 0,
        };
        (self.regions).enter(info, level(boundary.reading.allocated), None);
    }

    fn leave(&mut self, boundary: &Boundary) -> Option<()> {
        let Reading {
            allocated, peak, ..
        } = boundary.reading;
        let open = self.regions.iter().map(|region| region.info);
        let info =
            (open.rev()).find(|it| (it.site, it.kind) == (boundary.site, boundary.region))?;
        let (regions, region) = self.regions.closing(info.key)?;
        let end = if boundary.has_failed { peak } else { allocated };
        let figures = regions.figures(region, end, None);
        self.regions.pop(allocated, figures.retained);
        if !visits_add_up(true, info.position.phase) {
            self.regions.note_repeat(&info, allocated);
        }
        for (position, figures) in rows_of(info.kind, info.position, figures) {
            self.rows.add(position, &figures, true);
        }
        Some(())
    }

    /// The figures of the open regions end at `end` bytes.
    fn layers(&mut self, end: u64, is_estimate: bool) -> Layers {
        self.catch_up();
        let mut rows = self.rows.of_stretch(true);
        self.regions.add_rows(&mut rows, end, None, true);
        (rows.iter_mut()).for_each(|row| row.figures.is_estimate = is_estimate);
        Layers {
            rows,
            peak_at: self.peak.1,
            open: self.regions.position(),
        }
    }
}

fn level(allocated: u64) -> Level {
    Level {
        allocated,
        ..Level::default()
    }
}

#[derive(Debug, Default)]
pub(super) struct QuietSteps {
    /// The number of the stack whose step is quiet, if the running stretch is such a step.
    thread: Option<u32>,
    running: Step,
    /// The last finished step, if `was_last_quiet`.
    last: Step,
    was_last_quiet: bool,
    /// How many boundaries have ever gone without a reading.
    pub edges: u64,
}

impl QuietSteps {
    pub fn begin(&mut self, thread: u32) {
        let step = &mut self.running;
        step.waiting.clear();
        step.rows.begin_stretch();
        (step.regions, step.peak) = Default::default();
        self.thread = Some(thread);
    }

    pub fn end_step(&mut self, is_measured: bool) {
        let was_quiet = self.thread.take().is_some();
        if is_measured {
            self.was_last_quiet = was_quiet;
            std::mem::swap(&mut self.running, &mut self.last);
        }
    }
}

impl Fold {
    /// The level now, and its peak since the last boundary, as the blocks tell them.
    #[inline]
    fn reading_of_blocks(&self) -> Reading {
        let (now, unlisted) = (self.table.sums.total, self.traces.unlisted);
        let before = self.boundary_peak.as_ref().map(|peak| peak.blocks.total);
        build!(Reading {
            allocated: unlisted + now,
            peak: unlisted + now.max(before.unwrap_or(0)),
        })
    }

    /// An account's reading looks back to its own last boundary. In a quiet step, this cuts the
    /// reading's peak to the time since the last scope's.
    pub(super) fn narrowed(&self, mut reading: Reading) -> Reading {
        if self.quiet.thread.is_some() {
            let peak = self.reading_of_blocks().peak;
            reading.peak = reading.peak.min(peak.max(reading.allocated));
        }
        reading
    }

    /// Takes in a boundary at which an account has taken a reading.
    pub(super) fn add_boundary(&mut self, mut boundary: Boundary) {
        if self.quiet.thread == Some(boundary.thread) {
            boundary.reading = self.narrowed(boundary.reading);
            self.quiet.running.add(boundary, 0);
        } else {
            self.quiet_peak_at();
        }
        self.pass_boundary(boundary.event(), boundary.reading());
        self.high_since_reading = None;
    }

    pub(super) fn add_edge(&mut self, edge: ScopeEdge) {
        let boundary = Boundary {
            reading: self.reading_of_blocks(),
            site: edge.site,
            thread: edge.thread,
            region: Region::Scope,
            is_end: edge.is_end,
            has_failed: edge.has_failed,
            is_observed: true,
        };
        self.quiet.edges += 1;
        if self.quiet.thread == Some(edge.thread) {
            self.quiet.running.add(boundary, edge.path_depth);
        }
        self.pass_boundary(boundary.event(), boundary.reading());
    }

    /// The highest level since the last boundary of a quiet step.
    pub fn peak_of_scope(&mut self) -> Level {
        self.note_peaks();
        let blocks = self.boundary_peak.unwrap_or_default().blocks;
        Level {
            allocated: self.traces.unlisted + blocks.total,
            model: self.origins.model(blocks.model),
        }
    }

    /// Where the running step has had its peak so far, if it is quiet.
    pub fn quiet_peak_at(&mut self) -> Option<Position> {
        self.quiet.thread?;
        self.quiet.running.catch_up();
        let peak = self.reading_of_blocks().peak;
        self.quiet.running.take_peak(peak);
        Some(self.quiet.running.peak.1)
    }

    /// The running step, if it is quiet. The figures of its open regions end at `end` bytes.
    pub fn quiet_layers(&mut self, end: u64) -> Option<Layers> {
        self.quiet_peak_at()?;
        Some(self.quiet.running.layers(end, self.blocks_omitted > 0))
    }

    /// The last finished step, if it was quiet.
    pub fn last_quiet_layers(&mut self) -> Option<Layers> {
        (self.quiet.was_last_quiet).then(|| self.quiet.last.layers(0, self.blocks_omitted > 0))
    }

    /// How many boundaries have ever gone without a reading.
    pub fn quiet_boundaries(&self) -> u64 {
        self.quiet.edges
    }
}
