//! The lines of a recording.

use crate::breakdown::{ModelBytes, OriginBytes};
use crate::chunk::{ChunkState, Place, TensorState};
use crate::device::DeviceId;
use crate::exit::{Exit, ExitReason};
use crate::finding::Finding;
use crate::location::Phase;
use crate::macros::{is_false, named_enum, records};
use crate::moment::{Failure, Moment};
use crate::other_memory::{Card, Resident};
use crate::rows::PhasePeak;
use crate::status::Observed;
use serde::{Deserialize, Serialize};

/// One line of a recording, after the header.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The device that the figures after this line are from.
    Device(Device),
    /// Gives a scope's path a number, before its first use.
    Name(Name),
    /// A step, phase or scope began.
    Enter(Enter),
    /// A step, phase or scope ended.
    Leave(Leave),
    /// The ledger of model data changed.
    Ledger(Ledger),
    /// A period of the statistics collector ended.
    Period(Period),
    /// Something happened to a chunk.
    Chunk(Chunk),
    /// So many events outside steps are left out here, because there were too many to keep.
    OmittedOutside(u64),
    /// The run's worst moment so far. A later line of this kind replaces it.
    Worst(Box<Moment>),
    /// A step or the job failed.
    Failure(Box<Failure>),
    /// What holds for the whole run so far. A later line of this kind replaces it.
    Totals(Box<Totals>),
    /// A piece of the trainer's [evidence](crate::evidence) file.
    Evidence(Piece),
    /// So many events are missing here, because the buffer was full.
    Dropped(u64),
    /// The job ended. A file without this line was cut short.
    End(Exit),
}

named_enum! {
    /// What began or ended.
    Region {
        /// A training step.
        Step = "step",
        /// A phase.
        Phase = "phase",
        /// A named scope.
        #[default]
        Scope = "scope",
    }
}

named_enum! {
    /// What happened to a chunk.
    ChunkOp {
        /// Nothing: this is how it stood when a step began, or when it was made.
        #[default]
        Present = "present",
        /// It was accessed.
        Access = "access",
        /// It was released.
        Release = "release",
        /// It moved to the event's `place`.
        Move = "move",
        /// It was reduced.
        Reduce = "reduce",
        /// One of its tensors changed state.
        Transition = "transition",
        /// It was dropped.
        Remove = "remove",
    }
}

records! {
    /// The first line of a recording.
    pub struct Header {
        /// The id of the trainer.
        pub trainer: String,
        /// The name of the job.
        pub run: String,
        /// The trainer's rank.
        pub rank: u32,
        /// The number of ranks.
        pub world_size: u32,
        /// The executable's file name.
        pub program: String,
        /// The host name.
        pub host: String,
        /// The process id, in the process's own namespace.
        pub pid: Option<u32>,
        /// When the tracker was built, in seconds since the Unix epoch.
        pub started_at: f64,
    }

    /// A piece of a text that is too long for one line.
    pub struct Piece {
        /// How many more pieces the text has after this one.
        pub left: u64,
        /// The piece.
        pub text: String,
    }

    /// The recorded device.
    pub struct Device {
        /// Which device.
        pub device: DeviceId,
        /// A GPU's UUID.
        pub uuid: Option<String>,
        /// The name of its probe.
        pub probe: String,
        /// Whether that probe samples, and so can miss a peak.
        pub sampled: bool,
        /// As [`Observed::at`](crate::Observed::at). The steps that weren't observed have no samples.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub observed_at: Option<String>,
        /// What this process could use on an empty device.
        pub capacity: Option<u64>,
    }

    /// A scope's path, and the number that events use for it.
    pub struct Name {
        /// The number.
        pub id: u32,
        /// The path, such as `blocks.3.attn`.
        pub path: String,
        /// How many scopes enclose it.
        pub depth: u32,
    }

    /// The device's memory at an event, and its peak since the sample before.
    #[derive(Copy)]
    pub struct Sample {
        /// Bytes in live tensors.
        pub allocated: u64,
        /// The part of `allocated` that is model data.
        pub model: ModelBytes,
        /// The most that was allocated since the sample before.
        pub peak: u64,
        /// The model data in `peak`, where it differs from `model`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub peak_model: Option<ModelBytes>,
        /// The non-model data in `peak`, by origin.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub peak_origins: Option<OriginBytes>,
    }

    /// The start of a step, phase or scope.
    #[derive(Copy)]
    pub struct Enter {
        /// When.
        pub t: u64,
        /// A small number for the thread. Regions nest within each thread.
        pub thread: u32,
        /// The step's number, from 0.
        pub step: u64,
        /// Whether it came outside steps. `step` is then the number of steps that had begun.
        #[serde(skip_serializing_if = "is_false")]
        pub outside: bool,
        /// What began.
        pub region: Region,
        /// The phase that it is, or is in.
        pub phase: Phase,
        /// A scope's [`Name::id`].
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<u32>,
        /// Memory, unless the probe failed.
        pub memory: Option<Sample>,
    }

    /// The end of a step, phase or scope. It stands alone, in case its [`Enter`] was dropped.
    #[derive(Copy)]
    pub struct Leave {
        /// When.
        pub t: u64,
        /// The thread's number.
        pub thread: u32,
        /// The step's number.
        pub step: u64,
        /// Whether it came outside steps. `step` is then the number of steps that had begun.
        #[serde(skip_serializing_if = "is_false")]
        pub outside: bool,
        /// What ended.
        pub region: Region,
        /// The phase that it is, or is in.
        pub phase: Phase,
        /// A scope's [`Name::id`].
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<u32>,
        /// Memory, unless the probe failed.
        pub memory: Option<Sample>,
        /// What was allocated when it began.
        pub start: u64,
        /// The most that was allocated in it.
        pub peak: u64,
        /// The most non-model data in it.
        pub non_model_peak: u64,
        /// How it failed, if it did: `error`, `oom` or `panic`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub failure: Option<ExitReason>,
        /// Whether another thread's work overlapped it, so that its figures may include that
        /// thread's memory.
        #[serde(skip_serializing_if = "is_false")]
        pub estimate: bool,
    }

    /// A change of model data.
    #[derive(Copy)]
    pub struct Ledger {
        /// When.
        pub t: u64,
        /// Whether it came outside steps.
        #[serde(skip_serializing_if = "is_false")]
        pub outside: bool,
        /// Memory after the change.
        pub memory: Sample,
    }

    /// What holds for the whole run, including the steps that the recording leaves out.
    pub struct Totals {
        /// Finished steps.
        pub steps: u64,
        /// Steps that ended with an error or a panic.
        pub failed_steps: u64,
        /// The highest peak of each phase, in any step or outside steps.
        pub phases: Vec<PhasePeak>,
        /// What the trainer has worked out about its memory, largest first.
        pub findings: Vec<Finding>,
        /// As [`DeviceStatus::notes`](crate::DeviceStatus::notes).
        pub notes: Vec<String>,
        /// As [`DeviceStatus::observed`](crate::DeviceStatus::observed).
        #[serde(skip_serializing_if = "Option::is_none")]
        pub observed: Option<Observed>,
        /// As [`DeviceStatus::card`](crate::DeviceStatus::card), once the job has ended.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub card: Option<Card>,
        /// As [`Status::resident_peak`](crate::Status::resident_peak), once the job has ended.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub resident_peak: Option<Resident>,
    }

    /// A finished period: from the start of one scope that uses parameters to the next.
    pub struct Period {
        /// When it ended.
        pub t: u64,
        /// Its index in the step.
        pub index: u32,
        /// The path of the scope that began it.
        pub scope: String,
        /// That scope's phase.
        pub phase: Phase,
        /// Its model data.
        pub model: u64,
        /// The most that was allocated in it.
        pub peak: u64,
        /// The most non-model data in it.
        pub non_model: u64,
    }

    /// An operation on a chunk, and how the chunk stood after it.
    pub struct Chunk {
        /// When it ended.
        pub t: u64,
        /// Its host time in nanoseconds.
        pub duration: u64,
        /// What happened.
        pub op: ChunkOp,
        /// The chunk's id.
        pub id: u64,
        /// Its group's name.
        pub group: String,
        /// Its bytes, with padding.
        pub bytes: u64,
        /// Its place.
        pub place: Place,
        /// Its state.
        pub state: ChunkState,
        /// A transition's tensor states, before and after.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub change: Option<(TensorState, TensorState)>,
        /// The bytes that a move copied, which can be fewer than the chunk has.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub copied: Option<u64>,
    }
}
