//! What Highwater works out from a trainer's evidence. A trainer and the readers of its files run
//! the same code, so they agree.
//!
//! | module | leads from | to |
//! | --- | --- | --- |
//! | [`rows`] | the readings at a region's boundaries | its growth and what it retained |
//! | [`fold`] | the events of a recording or a trace | the rows and the timeline of each stretch |
//! | [`replay`] | traces, and changes to the program | the peak that it would have |
//! | [`plan`] | a replay and a capacity | the largest batch, and the changes that fit |
//! | [`findings`] | a device's evidence | causes and cures |
//! | [`summary`] | a device's status | the moments, tables and endings that a reader is shown |
//! | [`run`] | a folder's or a recording's contents | all of these for one run |
//! | [`fit`] | runs at a few small sizes | the peak at any size, and the largest size that fits |
//! | [`ranks`] | the trainers of a directory | its launches, their worst ranks, and how ranks differ |
//! | [`words`] | figures | the names and sentences that all outputs share |
//!
//! Everything here is a pure function of plain values: there is no I/O, no thread and no tracker.
//! Only Highwater's own crates use this crate, and any release may change it.
#![forbid(unsafe_code)]

mod alike;
pub mod findings;
pub mod fit;
#[allow(missing_docs, reason = "many fields need no more than their names")]
pub mod fold;
mod growth;
pub mod plan;
pub mod ranks;
pub mod replay;
pub mod rows;
pub mod run;
#[allow(missing_docs, reason = "docs/reports.md describes the fields")]
pub mod summary;
pub mod words;
