//! Reads the node's GPUs through NVML on background threads, so that a scrape never waits for it.
//!
//! One thread ([`supervisor`]) opens and closes NVML, and one thread for each GPU ([`reader`])
//! queries it. A call to a GPU that fell off the bus never returns. That blocks only the GPU's own
//! thread, which is not replaced, and the GPU counts as down once its last reading is old.

mod gpu;
mod pause;
mod peaks;
mod process;
mod query;
mod reader;
mod readings;
mod session;
mod supervisor;
mod watcher;

#[cfg(feature = "page")]
pub use gpu::DriverFailure;
pub use gpu::{Gpu, Gpus};
pub use pause::PauseFiles;
pub use process::Process;
pub use watcher::{Readiness, Watcher};
