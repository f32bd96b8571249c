//! Records each stretch, and keeps the worst one, the highest step, a typical and a described one.

use super::entry::{Note, StretchStart};
use super::recorded::{Described, Recorded};
use super::table::{Block, BlockTable, Time};
use super::trace_buffer::{LazyTrace, Notes, TraceBuffer};
use crate::accounting::description::Description;
use highwater_status::ModelBytes;
use highwater_status::evidence::{Event, Reading};
use std::mem::{replace, swap, take};

/// A stretch with more events in one pass, or in all, is recorded in parts, of which the one with the
/// peak is kept. A step needs room for three whole passes and the running one.
const MAX_EVENTS_IN_PASS: usize = 150_000;
const MAX_EVENTS: usize = 4 * MAX_EVENTS_IN_PASS;
/// The first step makes the optimizer's state, so the second is the first usual one. Both have a
/// stack trace for each block.
const EARLY_STEPS: u64 = 2;

/// A place in a buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bookmark {
    buffer: u64,
    /// The events that the buffer had recorded, with those that it has removed.
    events: usize,
}

impl Bookmark {
    fn within(self, buffer: &TraceBuffer) -> Option<usize> {
        (self.buffer == buffer.number).then(|| buffer.passes.place(self.events))?
    }
}

/// The buffer of a stretch that has ended.
#[derive(Debug, Default)]
#[expect(clippy::large_enum_variant, reason = "there are only four")]
enum Kept {
    #[default]
    Nothing,
    Buffer(TraceBuffer, Bookmark),
    Trace(LazyTrace),
}

impl Kept {
    fn buffer(&mut self) -> Option<&mut TraceBuffer> {
        match self {
            Self::Buffer(buffer, _) => Some(buffer),
            _ => None,
        }
    }

    fn trace(&mut self, table: &BlockTable) -> Option<LazyTrace> {
        let trace = match take(self) {
            Self::Nothing => return None,
            Self::Buffer(buffer, peak) => {
                let moment = peak.within(&buffer);
                buffer.into_trace(table, moment)
            }
            Self::Trace(trace) => trace,
        };
        *self = Self::Trace(trace.clone());
        Some(trace)
    }
}

/// What tells steps apart: the number of new blocks, and the peak less the start.
#[derive(Clone, Copy, Debug, Default)]
struct Shape([u64; 2]);

impl Shape {
    fn is_like(self, other: Self) -> bool {
        (self.0.into_iter().zip(other.0)).all(|(a, b)| a.abs_diff(b) <= a.max(b) / 16)
    }
}

#[derive(Debug, Default)]
pub(super) struct Traces {
    current: TraceBuffer,
    /// Of the running stretch's earlier parts, the one with the highest peak.
    highest_part: Option<TraceBuffer>,
    /// What was allocated when the running stretch began, and the time of the table then.
    start: (u64, Time),
    /// The model data, and the bytes in no listed block, at the last reading.
    model: ModelBytes,
    pub unlisted: u64,
    notes: Notes,
    worst: Kept,
    is_worst_a_step: bool,
    /// The highest step, unless that is `worst`, and in any case its peak.
    worst_step: Kept,
    worst_step_peak: u64,
    typical: Kept,
    described: Kept,
    /// Whether the stretch that is ending becomes the typical step, and the described one.
    is_typical: bool,
    is_described: bool,
    measured_steps: u64,
    typical_shape: Shape,
    last_shape: Shape,
    /// A buffer without events. It begins when the first step begins, and when any step ends.
    pub step_boundary: TraceBuffer,
}

impl Traces {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            buffer: self.current.number,
            events: self.current.events.len() + self.current.passes.removed(),
        }
    }

    /// Call this once the table shows the event.
    #[inline(always)]
    pub fn record(&mut self, event: Recorded, table: &BlockTable) {
        self.current.events.push(event);
        self.current.highest.0 = self.current.highest.0.max(table.sums.total);
        let events = self.current.events.len();
        if events >= MAX_EVENTS.min(self.current.passes.running_from() + MAX_EVENTS_IN_PASS) {
            self.begin_next_part(table);
        }
    }

    pub fn describe(&mut self, address: u64, description: Description) {
        // An adapter may describe the same blocks without end.
        if self.current.descriptions.len() < 2 * MAX_EVENTS {
            self.current.descriptions.push(Described {
                events_before: self.current.events.len(),
                address,
                description,
            });
        }
    }

    pub fn note(&mut self, note: Note) {
        let notes = &mut self.notes;
        match note {
            Note::Described => notes.is_described = true,
            Note::AllReadsDescribed => notes.has_all_reads = true,
            Note::Batch { is_training, size } => {
                notes.batch = notes.batch.max(Some((is_training, size)));
            }
        }
    }

    /// Records an event that has a reading, or would have one if the device were observed.
    pub fn record_reading(
        &mut self,
        event: Event,
        reading: Option<Reading>,
        model: ModelBytes,
        table: &BlockTable,
    ) {
        if replace(&mut self.model, model) != model {
            self.current
                .events
                .push(Recorded::Other(Event::Model(model)));
        }
        if let Some(reading) = reading {
            self.current.highest.1 = self.current.highest.1.max(reading.peak);
            self.unlisted = reading.allocated.saturating_sub(table.sums.total);
        }
        self.record(Recorded::Other(event), table);
        let buffer = &mut self.current;
        if let Event::Enter(at) | Event::Leave(at) = &event
            && buffer.start.is_step
            && let is_end = matches!(event, Event::Leave(_))
            && buffer.passes.note_boundary(at, is_end, buffer.events.len())
        {
            (buffer.passes).shorten(&mut buffer.events, &mut buffer.descriptions);
        }
    }

    /// Takes a block that the table no longer has in this form.
    #[inline]
    pub fn note_gone(&mut self, address: u64, block: &Block) {
        // No buffer began later than the current one.
        if block.listed_at < self.current.began {
            let kept = [
                &mut self.worst,
                &mut self.worst_step,
                &mut self.typical,
                &mut self.described,
            ];
            let others = (kept.into_iter().filter_map(Kept::buffer)).chain(&mut self.highest_part);
            for buffer in others.chain([&mut self.current, &mut self.step_boundary]) {
                buffer.note_gone(address, block);
            }
        }
    }

    pub fn note_step_boundary(&mut self, table: &BlockTable) {
        (self.step_boundary.began, self.step_boundary.ages) = (table.now, table.ages);
        self.step_boundary.gone.clear();
    }

    /// Decides whether the step that has just finished becomes the typical one. It does if it is
    /// like the step before, and the typical one isn't.
    pub fn note_measured_step(&mut self, peak: u64, now: Time) {
        let shape = Shape([now - self.start.1, peak.saturating_sub(self.start.0)]);
        let repeats = shape.is_like(replace(&mut self.last_shape, shape));
        self.is_typical =
            self.measured_steps < EARLY_STEPS || repeats && !shape.is_like(self.typical_shape);
        self.is_described = self.notes.is_described;
        self.measured_steps += 1;
        if self.is_typical {
            self.typical_shape = shape;
        }
    }

    /// Ends the running stretch, whose peak of so many bytes came at `peak`.
    pub fn end_stretch(&mut self, bytes: u64, peak: Bookmark, is_worst: bool) {
        let number = self.current.number;
        if let Some(mut part) = self.highest_part.take()
            && part.highest >= self.current.highest
        {
            swap(&mut self.current, &mut part);
        }
        self.current.notes = self.notes;
        if take(&mut self.is_described) {
            self.described = Kept::Buffer(self.current.clone(), peak);
        }
        if take(&mut self.is_typical) {
            self.typical = Kept::Buffer(self.current.clone(), peak);
        }
        let is_step = self.current.start.is_step;
        let is_worst_step = is_step && (is_worst || bytes > self.worst_step_peak);
        if is_worst_step {
            self.worst_step_peak = bytes;
        }
        if is_worst && replace(&mut self.is_worst_a_step, is_step) && !is_step {
            swap(&mut self.worst, &mut self.worst_step);
        }
        if is_worst || is_worst_step {
            let kept = if is_worst {
                &mut self.worst
            } else {
                &mut self.worst_step
            };
            // Under a leak every step is the worst, so the old one's memory is used again.
            let spare = kept.buffer().map(take).unwrap_or_default();
            *kept = Kept::Buffer(replace(&mut self.current, spare), peak);
        }
        self.current.number = number;
    }

    pub fn begin_stretch(&mut self, start: StretchStart, model: ModelBytes, table: &BlockTable) {
        (self.start, self.model) = ((start.allocated, table.now), model);
        self.unlisted = start.allocated.saturating_sub(table.sums.total);
        self.notes = Notes::default();
        self.begin_buffer(start, false, table);
    }

    #[cold]
    fn begin_next_part(&mut self, table: &BlockTable) {
        let (number, start) = (self.current.number, self.current.start);
        self.current.is_partial = true;
        if (self.highest_part.as_ref()).is_none_or(|part| part.highest < self.current.highest) {
            let spare = self.highest_part.take().unwrap_or_default();
            self.highest_part = Some(replace(&mut self.current, spare));
        }
        self.current.number = number;
        let allocated = self.unlisted + table.sums.total;
        self.begin_buffer(StretchStart { allocated, ..start }, true, table);
    }

    fn begin_buffer(&mut self, start: StretchStart, is_partial: bool, table: &BlockTable) {
        let current = &mut self.current;
        current.events.clear();
        current.descriptions.clear();
        current.gone.clear();
        current.passes.clear();
        current.number += 1;
        (current.began, current.ages) = (table.now, table.ages);
        (current.start, current.model, current.is_partial) = (start, self.model, is_partial);
        current.highest = (table.sums.total, start.allocated);
    }

    /// The running stretch up to the reading `last`, for its moment `at`.
    pub fn running(&self, at: Bookmark, last: Option<Reading>, table: &BlockTable) -> LazyTrace {
        let has_moment = |part: &&TraceBuffer| match at.within(&self.current) {
            Some(_) => false,
            None => at.within(part).is_some() || part.highest >= self.current.highest,
        };
        let mut buffer =
            (self.highest_part.as_ref().filter(has_moment).cloned()).unwrap_or_else(|| {
                let mut current = self.current.clone();
                (current.events).extend(last.map(Event::Read).map(Recorded::Other));
                current
            });
        buffer.notes = self.notes;
        let moment = at.within(&buffer);
        buffer.into_trace(table, moment)
    }

    /// The worst of the stretches that have ended.
    pub fn worst(&mut self, table: &BlockTable) -> Option<LazyTrace> {
        self.worst.trace(table)
    }

    /// The highest of the steps that have ended.
    pub fn worst_step(&mut self, table: &BlockTable) -> Option<LazyTrace> {
        match self.is_worst_a_step {
            true => self.worst.trace(table),
            false => self.worst_step.trace(table),
        }
    }

    /// The latest described step that has finished.
    pub fn described(&mut self, table: &BlockTable) -> Option<LazyTrace> {
        self.described.trace(table)
    }

    pub fn typical(&mut self, table: &BlockTable) -> Option<LazyTrace> {
        self.typical.trace(table)
    }
}
