//! What Highwater's crates need to live inside someone else's process without disturbing it.
//!
//! This crate is internal: its items may change in any release. Adapters use `highwater::adapter`.

mod background;
mod bus_error;
pub mod embedding;
mod environment;
mod fork;
mod launcher;
mod lock;
mod parent_only_file;
pub mod problem;
mod short_lock;
mod signals;
mod uncounted;
mod warning;
mod workload;

pub use background::{BackgroundThread, enter_background, spawn_background};
pub use bus_error::BusErrorGuard;
pub use environment::Environment;
pub use fork::{ProcessLocal, ProcessMark};
pub use launcher::Launch;
pub use lock::{Lock, LockGuard};
pub use parent_only_file::ParentOnlyFile;
pub use short_lock::{ShortGuard, ShortLock, push_and_prefetch};
pub use signals::with_signals_blocked;
pub use uncounted::{Uncounted, uncounted};
pub use warning::{Warnings, copy_warnings, print_warning, warn_process};
pub use workload::Workload;
