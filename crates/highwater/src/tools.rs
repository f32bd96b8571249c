//! Tools that are built on a tracker: the statistics collector, monitors, watches, chunk reporting
//! and `scope_layer`.

pub(crate) mod chunk;
pub(crate) mod collector;
#[cfg(feature = "layer")]
pub(crate) mod layer;
pub(crate) mod monitor;
pub(crate) mod watch;
