//! The public entry points. This layer builds and connects the parts below it, and ends the job.

pub(crate) mod attached;
pub(crate) mod blocks;
pub(crate) mod builder;
pub(crate) mod context;
mod ending;
pub(crate) mod estimates;
pub(crate) mod future;
pub(crate) mod handle;
pub(crate) mod hooks;
mod lifecycle;
pub(crate) mod model_data;
pub(crate) mod observation;
pub(crate) mod outcome;
pub(crate) mod quiet;
pub(crate) mod regions;
mod sampler;
mod settings;
