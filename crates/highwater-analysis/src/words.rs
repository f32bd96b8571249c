//! The wording that the trainer, the reports and the dashboards share.

pub(crate) mod advice;
pub mod changes;
pub(crate) mod cures;
pub(crate) mod holders;
pub mod names;
pub mod out_of_memory;
pub(crate) mod piles;
pub mod text;
pub mod warning;
