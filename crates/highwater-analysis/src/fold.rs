//! The fold from events to rows and timelines. It follows the steps, phases and scopes of a
//! recording or a trace, and divides the samples among them.

mod history;
mod live_blocks;
mod nesting;
mod rows;
mod slices;
mod stretch;
mod timeline;
mod trace;

pub use history::HighestRows;
pub use live_blocks::{BlockGroup, BlockLife};
pub use nesting::{Names, Nesting, OpenRegion, RegionKey, TooManyOpen};
pub use slices::Slice;
pub use timeline::{Condition, Lane, Level, Mark, Outcome, Timeline};

use crate::rows::{Figures, OwnShare, Repeats, visits_add_up};
use crate::summary::{Ending, Moment, Position, Step, Stretch};
use highwater_status::recording::{Chunk, Enter, Leave, Sample};
use highwater_status::{ExitReason, Phase};
use history::History;
use stretch::FoldedStretch;

/// What is known about a region while it is open.
#[derive(Clone, Copy)]
struct Usage {
    start: u64,
    peak: u64,
    own: OwnShare,
    has_children: bool,
}

impl Usage {
    fn starting_at(start: u64) -> Self {
        Self {
            start,
            peak: start,
            own: OwnShare::starting_at(start),
            has_children: false,
        }
    }

    fn figures(&self, end: u64) -> Figures {
        let figures = Figures::between(self.start, self.peak, end, &self.own);
        // The end of a region tells its whole figures even where samples inside it were dropped.
        match self.has_children {
            true => figures,
            false => Figures {
                own_growth: figures.growth,
                own_retained: figures.retained,
                ..figures
            },
        }
    }
}

/// The end of a region.
#[derive(Clone, Copy)]
struct End {
    thread: u32,
    key: RegionKey,
    has_failed: bool,
    is_estimate: bool,
}

#[derive(Default)]
pub(crate) struct Fold {
    /// The step that the user asked for.
    pub wanted: Option<u64>,
    pub names: Names,
    pub history: History,
    /// Where the last failure arose.
    pub failure: Option<Ending>,
    pub out_of_memory: Option<Ending>,
    pub steps_overlap: bool,
    /// How many events the trainer left out of the stretch that is being read.
    pub omitted: u64,
    nesting: Nesting<Usage>,
    repeats: Repeats,
    current: FoldedStretch,
    /// The latest time so far. Threads' events can be a little out of order.
    now: u64,
    allocated: u64,
    steps_begun: u64,
    /// The failure since the last region began. The enclosing regions repeat it as they end.
    unwinding: Option<ExitReason>,
}

impl Fold {
    /// A fold that keeps the step that is `wanted` in full.
    pub fn new(wanted: Option<u64>) -> Self {
        Self {
            wanted,
            ..Self::default()
        }
    }

    /// Forgets all figures, because those of two devices can't stand in one table. It says whether
    /// there were any steps.
    pub fn start_afresh(&mut self) -> bool {
        let had_steps = !self.history.steps.is_empty();
        (self.history, self.current, self.nesting) = Default::default();
        had_steps
    }

    /// Makes the next event count as outside steps, after so many have begun.
    pub fn go_outside_steps(&mut self, steps_begun: u64) {
        let stretch = Stretch::outside_steps(steps_begun);
        if self.current.timeline.stretch != stretch && self.current.timeline.stretch.step.is_none()
        {
            self.close(None);
            (self.current.timeline.stretch, self.steps_begun) = (stretch, steps_begun);
        }
    }

    /// After missing events, what follows may be a step that has lost its beginning.
    pub fn note_gap(&mut self) {
        if self.current.timeline.stretch.step.is_none() {
            self.close(None);
        }
    }

    /// Adds the interval that ends with this sample. It belongs to `key`, or else to the innermost
    /// region of the thread that began the stretch.
    pub fn sample(&mut self, t: u64, sample: Option<&Sample>, key: Option<RegionKey>) {
        self.now = self.now.max(t);
        let Some(sample) = sample else { return };
        self.allocated = sample.allocated;
        let Some(owner) = self.current.thread else {
            return self.sample_unrecorded(sample);
        };
        let key = key.or(self.nesting.innermost(owner).map(|open| open.key));
        let level = Level::at_peak(sample, key.unwrap_or(RegionKey::STEP));
        let peak = level.parts.total();
        for OpenRegion { state, .. } in self.nesting.all() {
            state.peak = state.peak.max(peak);
            state.own.fold(peak);
        }
        self.current.add_level(self.now, level);
    }

    fn sample_unrecorded(&mut self, sample: &Sample) {
        let level = Level::at_peak(sample, RegionKey::STEP);
        let highest = &mut self.history.highest_unrecorded;
        if Some(level.parts.total()) > highest.as_ref().map(|moment| moment.bytes) {
            let at = Position::new(Stretch::outside_steps(self.steps_begun), None);
            *highest = Some(Moment::divided(level.parts, level.origins, at));
        }
    }

    pub fn enter(&mut self, enter: &Enter) -> Result<(), TooManyOpen> {
        let (key, thread) = (RegionKey::from(enter), enter.thread);
        self.unwinding = None;
        if key == RegionKey::STEP {
            self.close(None);
            // A step that is still open has lost its end.
            self.nesting.leave(thread, key);
            self.steps_overlap |= self.nesting.all().iter().any(|open| open.key == key);
            self.current.timeline.stretch = Stretch::step(Some(enter.step));
            self.steps_begun = enter.step;
        }
        self.sample(enter.t, enter.memory.as_ref(), None);
        if self.current.thread.is_none() {
            self.current.begin(self.now, thread);
            // The sample's peak came before the stretch, and isn't the stretch's own.
            if let Some(sample) = &enter.memory {
                self.current.add_level(self.now, Level::at_end(sample, key));
            }
        }
        self.open(thread, key)
    }

    fn open(&mut self, thread: u32, key: RegionKey) -> Result<(), TooManyOpen> {
        if let Some(parent) = self.nesting.innermost(thread) {
            parent.state.own.child_begins(self.allocated);
            parent.state.has_children = true;
        }
        let region = OpenRegion {
            thread,
            key,
            since: self.now,
            state: Usage::starting_at(self.allocated),
        };
        self.nesting.enter(region)
    }

    pub fn leave(&mut self, leave: &Leave) {
        let (key, thread) = (RegionKey::from(leave), leave.thread);
        let is_step = key == RegionKey::STEP;
        let stretch = self.current.timeline.stretch;
        if is_step && stretch != Stretch::default() && stretch.step != Some(leave.step) {
            self.close(None);
        }
        if self.current.thread.is_none() {
            self.current.begin(self.now.max(leave.t), thread);
        }
        let is_own = self.current.thread == Some(thread);
        // A region whose beginning was dropped stands in for the innermost one.
        let stand_in = (is_own && !self.nesting.is_open(thread, key)).then_some(key);
        self.sample(leave.t, leave.memory.as_ref(), stand_in);
        let open = self.nesting.leave(thread, key).map(|(open, _)| open);
        if let Some(reason) = leave.failure
            && self.unwinding.replace(reason) != Some(reason)
        {
            self.note_failure(reason, leave);
        }
        let end = End {
            thread,
            key,
            has_failed: leave.failure.is_some(),
            // The first release marked no estimates, and its other threads inherited no phase.
            is_estimate: leave.estimate || (!is_own && key.phase == Phase::Other),
        };
        let levels = leave
            .memory
            .map(|it| (leave.start, leave.peak, it.allocated));
        self.end_region(end, open, levels);
        if is_step {
            // If the step's beginning was dropped, only now is its number known.
            self.current.timeline.stretch = Stretch::step(Some(leave.step));
            self.close(Some(Step {
                finished: leave.failure.is_none(),
                seconds: open.map(|open| (self.now - open.since) as f64 / 1e9),
                end_bytes: leave.memory.map(|memory| memory.allocated),
                ..Step::default()
            }));
        }
    }

    /// Counts a region that has been taken off the open ones. `open` is `None` if its beginning is
    /// missing. `levels` are the bytes at its start, its peak and its end, if they were read.
    fn end_region(
        &mut self,
        end: End,
        open: Option<OpenRegion<Usage>>,
        levels: Option<(u64, u64, u64)>,
    ) {
        let End {
            thread,
            key,
            has_failed,
            is_estimate,
        } = end;
        let timeline = &self.current.timeline;
        let began_here = open.is_some_and(|open| open.since >= timeline.start);
        let is_in_step = timeline.stretch.steps_before.is_none();
        // A failed region's figures end at the failure, before its locals were dropped.
        let failed_at = timeline
            .failure
            .filter(|_| has_failed)
            .map(|mark| mark.bytes);
        let last = failed_at
            .or(levels.map(|levels| levels.2))
            .unwrap_or(self.allocated);
        if let Some(OpenRegion {
            state: parent,
            since,
            ..
        }) = self.nesting.innermost(thread)
        {
            if open.is_none() {
                parent
                    .own
                    .child_begins(levels.map_or(last, |levels| levels.0));
                parent.has_children = true;
            }
            parent.own.child_ends(last);
            if !visits_add_up(is_in_step, key.phase) {
                self.repeats.note(key.row(), *since, &mut parent.own, last);
            }
        }
        let is_own = self.current.thread == Some(thread);
        if is_own {
            let since = open.map_or(0, |open| open.since);
            (self.current).add_span(key, self.names.depth(key), since, self.now);
        }
        // A region that lay around whole steps, such as an epoch, has their peak and not its own.
        let Some((start, peak, _)) = levels.filter(|_| is_in_step || began_here) else {
            return;
        };
        if is_own {
            // This is higher than every sample only where samples were dropped.
            self.current.raise_peak(Mark {
                bytes: peak,
                level: None,
                key,
                t: self.now,
            });
        }
        let usage = open.map_or(Usage::starting_at(start), |open| open.state);
        let figures = Figures {
            is_estimate,
            ..Usage {
                start,
                peak,
                ..usage
            }
            .figures(last)
        };
        let (names, around) = (&self.names, self.nesting.all().iter_mut().rev());
        let is_as_deep =
            |open: RegionKey| open.scope.is_some() && names.depth(open) >= names.depth(key);
        (around.filter(|open| open.thread == thread))
            .take_while(|open| key.scope.is_some() && is_as_deep(open.key))
            .for_each(|open| open.state.own.exclude(figures.retained));
        self.current
            .rows
            .visit(key, figures, has_failed, is_in_step);
    }

    fn note_failure(&mut self, reason: ExitReason, leave: &Leave) {
        let key = RegionKey::from(leave);
        self.current.timeline.failure = self.current.latest.map(|mark| Mark { key, ..mark });
        let stretch = match self.current.timeline.stretch.steps_before {
            Some(_) => self.current.timeline.stretch,
            None => Stretch::step(Some(leave.step)),
        };
        let at = self.names.position(stretch, key);
        self.failure = Some(Ending {
            reason,
            at,
            ..Ending::default()
        });
        if reason == ExitReason::OutOfMemory {
            self.out_of_memory.clone_from(&self.failure);
        }
    }

    pub fn chunk(&mut self, chunk: &Chunk) {
        self.now = self.now.max(chunk.t);
        let owner = self.current.thread;
        let running = owner.and_then(|owner| Some(self.nesting.innermost(owner)?.key));
        self.current.timeline.add_chunk(self.now, chunk, running);
    }

    /// What was running when the file ended.
    pub fn running(&mut self) -> Option<Position> {
        let key = self.nesting.innermost(self.current.thread?)?.key;
        Some(self.names.position(self.current.timeline.stretch, key))
    }

    /// Ends the current stretch. `end` is what a step's last event told.
    pub fn close(&mut self, end: Option<Step>) {
        let mut stretch = std::mem::take(&mut self.current);
        let Some(thread) = stretch.thread else { return };
        if let Some(step) = stretch.timeline.stretch.step {
            self.steps_begun = step.saturating_add(1);
        }
        stretch.timeline.omitted = std::mem::take(&mut self.omitted);
        let is_cut_off = end.is_none() && self.add_open_regions(&mut stretch, thread);
        stretch.timeline.outcome = match end {
            Some(end) if !end.finished => Outcome::Failed,
            // A trace stops at its failure.
            None if !stretch.timeline.is_timed && stretch.timeline.failure.is_some() => {
                Outcome::Failed
            }
            None if is_cut_off || stretch.timeline.stretch.step.is_some() => Outcome::Unfinished,
            None if stretch.timeline.failure.is_some() => Outcome::Failed,
            _ => Outcome::Finished,
        };
        self.history.add(stretch, end, self.wanted);
    }

    /// Gives rows to the regions that a stretch leaves open, and says whether there were any.
    fn add_open_regions(&mut self, stretch: &mut FoldedStretch, thread: u32) -> bool {
        let (start, mut has_any) = (stretch.timeline.start, false);
        let is_in_step = stretch.timeline.stretch.steps_before.is_none();
        let open = self.nesting.all().iter().rev();
        for open in open.filter(|open| open.thread == thread && open.since >= start) {
            (stretch.rows).visit(
                open.key,
                open.state.figures(self.allocated),
                true,
                is_in_step,
            );
            stretch.add_span(open.key, self.names.depth(open.key), open.since, self.now);
            has_any = true;
        }
        has_any
    }
}
