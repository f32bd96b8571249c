//! Follows a recording's steps, phases and scopes, and divides its samples among them.

use super::history::History;
use super::rows::{Row, Usage};
use super::stage::RecordedStage;
use crate::cli::nesting::{Names, Nesting, OpenRegion, RegionKey};
use crate::cli::picture::{Level, Mark, Outcome};
use crate::summary::{Ending, Moment, Position, Stage, Step};
use anyhow::Result;
use highwater_status::recording::{Chunk, Enter, Leave, Sample};
use highwater_status::{ExitReason, Phase};

#[derive(Default)]
pub struct Regions {
    /// The step that the user asked for.
    pub wanted: Option<u64>,
    pub names: Names,
    pub history: History,
    /// Where the last failure arose.
    pub failure: Option<Ending>,
    pub out_of_memory: Option<Ending>,
    pub steps_overlap: bool,
    /// How many events the trainer left out of the stage that is being read.
    pub omitted: u64,
    nesting: Nesting<Usage>,
    current: RecordedStage,
    /// The latest time so far. Threads' events can be a little out of order.
    now: u64,
    allocated: u64,
    steps_begun: u64,
    /// The failure since the last region began. The enclosing regions repeat it as they end.
    unwinding: Option<ExitReason>,
}

impl Regions {
    /// Forgets all figures, because those of two devices can't stand in one table. It says whether
    /// there were any steps.
    pub fn start_afresh(&mut self) -> bool {
        let had_steps = !self.history.steps.is_empty();
        (self.history, self.current, self.nesting) = Default::default();
        had_steps
    }

    /// Makes the next event count as outside steps, after so many have begun.
    pub fn go_outside_steps(&mut self, steps_begun: u64) {
        let stage = Stage::outside_steps(steps_begun);
        if self.current.picture.stage != stage && self.current.picture.stage.step.is_none() {
            self.close(None);
            (self.current.picture.stage, self.steps_begun) = (stage, steps_begun);
        }
    }

    /// After missing events, what follows may be a step that has lost its beginning.
    pub fn note_gap(&mut self) {
        if self.current.picture.stage.step.is_none() {
            self.close(None);
        }
    }

    /// Adds the interval that ends with this sample. It belongs to `key`, or else to the innermost
    /// region of the thread that began the stage.
    pub fn sample(&mut self, t: u64, sample: Option<&Sample>, key: Option<RegionKey>) {
        self.now = self.now.max(t);
        let Some(sample) = sample else { return };
        self.allocated = sample.allocated;
        let Some(owner) = self.current.thread else {
            return self.sample_unrecorded(sample);
        };
        let innermost = self.nesting.innermost(owner);
        let key = key.or(innermost.as_ref().map(|open| open.key));
        let level = Level::at_peak(sample, key.unwrap_or(RegionKey::STEP));
        if let Some(open) = innermost {
            open.state.observe(level.parts.total());
        }
        self.current.add_level(self.now, level);
    }

    fn sample_unrecorded(&mut self, sample: &Sample) {
        let level = Level::at_peak(sample, RegionKey::STEP);
        let highest = &mut self.history.highest_unrecorded;
        if Some(level.parts.total()) > highest.as_ref().map(|moment| moment.bytes) {
            let at = Position::new(Stage::outside_steps(self.steps_begun), None);
            *highest = Some(Moment::divided(level.parts, level.origins, at));
        }
    }

    pub fn enter(&mut self, enter: &Enter, file: &str) -> Result<()> {
        let (key, thread) = (RegionKey::from(enter), enter.thread);
        self.unwinding = None;
        if key == RegionKey::STEP {
            self.close(None);
            // A step that is still open has lost its end.
            self.nesting.leave(thread, key);
            self.steps_overlap |= self.nesting.all().iter().any(|open| open.key == key);
            self.current.picture.stage = Stage::step(Some(enter.step));
            self.steps_begun = enter.step;
        }
        self.sample(enter.t, enter.memory.as_ref(), None);
        if self.current.thread.is_none() {
            self.current.begin(self.now, thread);
            // The sample's peak came before the stage, and isn't the stage's own.
            if let Some(sample) = &enter.memory {
                self.current.add_level(self.now, Level::at_end(sample, key));
            }
        }
        let region = OpenRegion {
            thread,
            key,
            since: self.now,
            state: Usage::new(self.allocated, self.allocated),
        };
        self.nesting.enter(region, file)
    }

    pub fn leave(&mut self, leave: &Leave) {
        let (key, thread) = (RegionKey::from(leave), leave.thread);
        let is_step = key == RegionKey::STEP;
        let stage = self.current.picture.stage;
        if is_step && stage != Stage::default() && stage.step != Some(leave.step) {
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
        self.add_visit(leave, open);
        if is_own {
            let since = open.map_or(0, |open| open.since);
            (self.current).add_span(key, self.names.depth(key), since, self.now);
        }
        if is_step {
            // If the step's beginning was dropped, only now is its number known.
            self.current.picture.stage = Stage::step(Some(leave.step));
            self.close(Some(Step {
                finished: leave.failure.is_none(),
                seconds: open.map(|open| (self.now - open.since) as f64 / 1e9),
                end_bytes: leave.memory.map(|memory| memory.allocated),
                ..Step::default()
            }));
        }
    }

    fn add_visit(&mut self, leave: &Leave, open: Option<OpenRegion<Usage>>) {
        let key = RegionKey::from(leave);
        let began_here = open.is_some_and(|open| open.since >= self.current.picture.start);
        // A region that lay around whole steps, such as an epoch, has their peak and not its own.
        let surrounds_steps = self.current.picture.stage.steps_before.is_some() && !began_here;
        let Some(memory) = leave.memory.filter(|_| !surrounds_steps) else {
            return;
        };
        let is_own = self.current.thread == Some(leave.thread);
        if is_own {
            // This is higher than every sample only where samples were dropped.
            self.current.raise_peak(Mark {
                bytes: leave.peak,
                level: None,
                key,
                t: self.now,
            });
        }
        let mut usage = open.map(|open| open.state).unwrap_or_default();
        (usage.start, usage.peak) = (leave.start, leave.peak);
        // A failed region's figures end at the failure, before its locals were dropped.
        let failed_at = self
            .current
            .picture
            .failure
            .filter(|_| leave.failure.is_some());
        let mut row = usage.into_row(key, failed_at.map_or(memory.allocated, |mark| mark.bytes));
        // The first release marked no estimates, and its other threads inherited no phase.
        row.estimate = leave.estimate || (!is_own && key.phase == Phase::Other);
        row.open = leave.failure.is_some();
        if let Some(parent) = self.nesting.innermost(leave.thread) {
            parent.state.add_child(&row);
        }
        self.current.rows.visit(row);
    }

    fn note_failure(&mut self, reason: ExitReason, leave: &Leave) {
        let key = RegionKey::from(leave);
        self.current.picture.failure = self.current.latest.map(|mark| Mark { key, ..mark });
        let stage = match self.current.picture.stage.steps_before {
            Some(_) => self.current.picture.stage,
            None => Stage::step(Some(leave.step)),
        };
        let at = self.names.position(stage, key);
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
        self.current.picture.add_chunk(self.now, chunk, running);
    }

    /// What was running when the file ended.
    pub fn running(&mut self) -> Option<Position> {
        let key = self.nesting.innermost(self.current.thread?)?.key;
        Some(self.names.position(self.current.picture.stage, key))
    }

    /// Ends the current stage. `end` is what a step's last event told.
    pub fn close(&mut self, end: Option<Step>) {
        let mut stage = std::mem::take(&mut self.current);
        let Some(thread) = stage.thread else { return };
        if let Some(step) = stage.picture.stage.step {
            self.steps_begun = step.saturating_add(1);
        }
        stage.picture.omitted = std::mem::take(&mut self.omitted);
        let is_cut_off = end.is_none() && self.add_open_regions(&mut stage, thread);
        stage.picture.outcome = match end {
            Some(end) if !end.finished => Outcome::Failed,
            None if is_cut_off || stage.picture.stage.step.is_some() => Outcome::Unfinished,
            None if stage.picture.failure.is_some() => Outcome::Failed,
            _ => Outcome::Finished,
        };
        self.history.add(stage, end, self.wanted);
    }

    /// Gives rows to the regions that a stage leaves open, and says whether there were any.
    fn add_open_regions(&self, stage: &mut RecordedStage, thread: u32) -> bool {
        let (start, mut child) = (stage.picture.start, None::<Row>);
        let open = self.nesting.all().iter().rev();
        for open in open.filter(|open| open.thread == thread && open.since >= start) {
            let mut usage = open.state;
            child.iter().for_each(|child| usage.add_child(child));
            let row = child.insert(usage.into_row(open.key, self.allocated));
            row.open = true;
            stage.rows.visit(*row);
            stage.add_span(open.key, self.names.depth(open.key), open.since, self.now);
        }
        child.is_some()
    }
}
