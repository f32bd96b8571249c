//! The arithmetic: from readings and block events to peaks, rows, origins and the worst moment.
//!
//! A [`meter::Meter`] owns a device's probe. Each tracker has an [`account::Account`] at it, which
//! it reaches through a [`device::Device`]. The account keeps the totals and the rows. All that
//! concerns blocks goes through a [`log::Log`] to a [`fold::Fold`]. Nothing here writes a
//! file or emits a span.

pub(crate) mod account;
pub(crate) mod books;
pub(crate) mod card;
pub(crate) mod chunks;
pub(crate) mod described_stretches;
pub(crate) mod description;
pub(crate) mod device;
mod device_list;
pub(crate) mod devices;
pub(crate) mod fold;
pub(crate) mod history;
pub(crate) mod holders;
pub(crate) mod ledger;
pub(crate) mod level;
pub(crate) mod log;
pub(crate) mod meter;
pub(crate) mod names;
pub(crate) mod observation;
pub(crate) mod open_regions;
pub(crate) mod other_memory;
pub(crate) mod position;
pub(crate) mod progress;
pub(crate) mod recent;
pub(crate) mod region_info;
pub(crate) mod role;
pub(crate) mod row_choice;
pub(crate) mod rows;
pub(crate) mod shared_meters;
pub(crate) mod snapshot;
pub(crate) mod step_peaks;
pub(crate) mod summary;
pub(crate) mod tags;
pub(crate) mod weights;
