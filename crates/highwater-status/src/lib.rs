//! The file formats that leave a Highwater trainer: their types, writers and readers.
//!
//! - [`Status`] is a trainer's whole state, which it writes about once a second.
//! - [`directory`] finds trainers, dead or alive, in a status directory.
//! - [`evidence`] holds the life of every block in a few steps.
//! - [`recording`] holds every event of a few steps.
//! - [`Profile`] holds what one step needs, period by period.
//! - [`Series`] holds the peaks of the jobs that a monitor has watched.
//!
//! Each format carries a version, and readers ignore the fields that they don't know.
//!
//! ```
//! use highwater_status::directory;
//!
//! for root in directory::default_roots() {
//!     for folder in directory::folders(&root).into_iter().flatten() {
//!         match directory::read(&folder) {
//!             Ok(status) => println!("{} has done {} steps", status.run, status.steps),
//!             Err(error) => eprintln!("{}: {error}", folder.display()),
//!         }
//!     }
//! }
//! ```

mod breakdown;
mod chunk;
mod device;
pub mod directory;
mod draft;
mod error;
pub mod evidence;
mod exit;
pub mod facts;
mod finding;
mod fit;
mod format;
pub mod holder;
mod limits;
mod location;
mod macros;
pub mod measurements;
mod moment;
pub mod other_memory;
pub mod pile;
mod privacy;
mod profile;
pub mod recording;
mod rows;
mod series;
mod status;
pub mod trend;

// The writers of a trainer's folder. Only Highwater's own crates use them, and they may change.
#[doc(hidden)]
pub mod folder;
#[doc(hidden)]
pub mod last_state;

// Only Highwater's own crates use this.
#[doc(hidden)]
pub mod text;

pub use breakdown::{Kind, ModelBytes, NamedBytes, Origin, OriginBytes};
pub use chunk::{
    ChunkEntry, ChunkState, ChunkStatus, ChunkTotal, Place, TensorState, Traffic, TransitionCount,
};
pub use device::{DeviceId, ParseDeviceError};
pub use error::ReadError;
pub use exit::{Exit, ExitReason, OutOfMemory};
pub use finding::{Finding, FindingKind, Level};
pub use location::{Location, Phase};
pub use moment::{Block, Failure, Moment};
pub use profile::{Period, PeriodMemory, Profile};
pub use rows::{PhasePeak, ScopeRow};
pub use series::{Job, Series};
pub use status::{DeviceStatus, LastStep, Observed, Status, StepSummary, Workload};

/// Struct-literal syntax for this crate's `#[non_exhaustive]` records; other fields default.
#[doc(hidden)]
#[macro_export]
macro_rules! build {
    ($type:ty { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut record = <$type>::default();
        $(record.$field = $crate::build!(@value $field $($value)?);)*
        record
    }};
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
}

/// Now, as every format spells a time: seconds since the Unix epoch.
#[doc(hidden)]
pub fn unix_now() -> f64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0.0, |since| since.as_secs_f64())
}
