//! What leaves a trainer: spans, the status, `last.bin` and the recording.
//!
//! Each part takes plain values, and knows no tracker.

pub(crate) mod abort;
mod analysis_schedule;
pub(crate) mod chunk_spans;
mod evidence;
pub(crate) mod evidence_file;
mod fault_warnings;
pub(crate) mod feed;
pub(crate) mod framework;
pub(crate) mod identity;
pub(crate) mod last_state;
mod lasting_copy;
mod measurements;
pub(crate) mod metrics;
mod moment;
pub(crate) mod out_of_memory;
pub(crate) mod outputs;
mod piles;
mod places;
mod publisher;
pub(crate) mod recorder;
pub(crate) mod spans;
pub(crate) mod status;
mod sweep;
