//! The account of one device in one run. Every table and page shows it, and `--json` prints it.
//!
//! The field names are a published format (docs/reports.md). Add to them, and never change one.

mod account;
mod chunks;
mod emphasis;
mod ending;
mod finding;
mod moment;
mod position;
mod ranking;
mod status;
mod steps;
mod tables;

pub use account::{BLIND, Device, LatestStep, Source, Summary};
pub use chunks::Chunks;
pub use ending::{Ending, Failure};
pub use finding::Finding;
pub use moment::{Moment, Parts, fit_origins};
pub use position::{Position, Stage, place_name};
pub use ranking::{Progress, Share};
pub use steps::{NOISE_BYTES, Step, rise_per_step};
pub use tables::{PhaseRow, ScopeRow, Tables};
