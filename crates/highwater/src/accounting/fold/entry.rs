//! What the log holds: the allocator's events, and the account's entries between them.

use crate::accounting::description::Description;
use crate::accounting::ledger::Line;
use crate::accounting::level::Level;
use crate::accounting::position::Site;
use crate::source::backtrace::StackId;
use highwater_status::evidence::{self, Event, Reading};
use highwater_status::recording::Region;
use highwater_status::{Kind, Phase, build};

/// What happens to a block, on any thread.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BlockEvent {
    Allocated {
        address: u64,
        bytes: u64,
        site: Site,
        stack: Option<StackId>,
    },
    Freed {
        address: u64,
        /// Whether a garbage collector has freed it.
        is_garbage: bool,
    },
    /// The block counts toward `line` from now on, or with `None` is non-model data again.
    Marked {
        address: u64,
        bytes: u64,
        line: Option<Line>,
    },
    Described {
        address: u64,
        description: Description,
    },
    /// A scope of a quiet step begins or ends between the blocks.
    Passed(ScopeEdge),
}

/// A scope's boundary that has no reading.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScopeEdge {
    pub site: Site,
    pub thread: u32,
    /// How many scopes make up the path of its site.
    pub path_depth: u16,
    pub is_end: bool,
    pub has_failed: bool,
}

/// What an adapter tells of the running stretch.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Note {
    /// Its blocks are being described.
    Described,
    AllReadsDescribed,
    /// A forward pass begins.
    Batch {
        is_training: bool,
        size: u64,
    },
}

/// What an account tells the fold. Each scope costs two of these, so they are kept small.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Entry {
    Boundary(Boundary),
    /// The last reading of the time between two steps.
    Read(Reading),
    PhaseBegan(Phase),
    /// The step that this thread has just begun is quiet.
    QuietBegan(u32),
    Noted(Note),
    /// The model data of one kind in the peak of the phase that ends next.
    ModelAtPeak(Kind, u64),
    /// A phase has ended, or the time between two phases.
    PhaseEnded {
        peak: u64,
        end: Totals,
        is_observed: bool,
    },
    StepEnded {
        step: u64,
        end: Totals,
        /// Whether the step has finished, and its peak is known.
        is_measured: bool,
    },
    StretchBegan {
        start: StretchStart,
        /// Whether the stretch before holds the run's peak so far.
        was_worst: bool,
    },
    /// Model data has come or gone, and nobody has told its addresses.
    Booked {
        kind: Kind,
        bytes: i64,
    },
    /// This block holds some of that model data.
    Located {
        address: u64,
        line: Line,
    },
    /// An allocation or a free of model data has begun. They may nest.
    ChangeBegan,
    /// It has ended. The blocks that it has made and kept hold `bytes` of booked model data.
    ChangeEnded {
        line: Line,
        bytes: u64,
    },
}

/// The start or the end of a region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Boundary {
    pub reading: Reading,
    pub site: Site,
    pub thread: u32,
    pub region: Region,
    pub is_end: bool,
    pub has_failed: bool,
    /// Whether the reading holds the peak.
    pub is_observed: bool,
}

impl Boundary {
    pub(super) fn reading(&self) -> Option<Reading> {
        self.is_observed.then_some(self.reading)
    }

    pub(super) fn event(&self) -> Event {
        let event = if self.is_end {
            Event::Leave
        } else {
            Event::Enter
        };
        event(build!(evidence::Boundary {
            region: self.region,
            site: self.site.bits(),
            thread: self.thread,
            reading: self.reading(),
            failed: self.has_failed,
        }))
    }
}

/// As much of a [`Level`] as it takes to divide it by origin.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub allocated: u64,
    pub non_model: u64,
}

impl From<Level> for Totals {
    #[inline]
    fn from(level: Level) -> Self {
        Self {
            allocated: level.allocated,
            non_model: level.non_model(),
        }
    }
}

/// The start of a step, or of the time between two steps.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StretchStart {
    pub is_step: bool,
    pub steps_before: u64,
    pub allocated: u64,
}
