//! Exact, always-on memory accounting for model training.
//!
//! Wrap the job in [`run`], each iteration in [`step`], and its parts in [`phase`] and [`scope`].
//! Tell the ledger what is [`ModelData`]. Highwater reads the allocator's high-water mark at each
//! boundary, so no peak is too short to be seen. It emits `tracing` spans, and publishes a
//! [`Status`] for `highwater-exporter`. With candle, use `highwater-candle`, which adds hooks.
//!
//! ```
//! use highwater::{DeviceId, Kind, ModelData, Phase, Tracker, probe::CountingAllocator};
//! use std::io;
//!
//! // On a GPU the CUDA pool is found unasked. On the host, this makes the figures exact.
//! #[global_allocator]
//! static ALLOCATOR: CountingAllocator = CountingAllocator::new();
//!
//! fn main() -> io::Result<()> {
//! #   let directory = tempfile::tempdir()?;
//! #   unsafe { std::env::set_var("HIGHWATER_DIR", directory.path()) };
//!     highwater::run(|| {
//!         let weights = vec![0_u8; 4000];
//!         let mut parameters = ModelData::new(DeviceId::Cpu, Kind::Parameters);
//!         parameters.add(weights.len() as u64);
//!
//!         highwater::step(|| {
//!             highwater::phase(Phase::Forward, || {
//!                 highwater::scope("attn", || {
//!                     std::hint::black_box(vec![0_u8; 50_000]);
//!                     io::Result::Ok(())
//!                 })
//!             })
//!         })?;
//!
//!         let status = Tracker::current().unwrap().status();
//!         let attn = status.devices[0].scope("attn", Phase::Forward).unwrap();
//!         assert_eq!((attn.growth, attn.retained), (50_000, 0));
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Nothing here panics, blocks on I/O in a step or synchronizes the GPU. Trouble costs one warning
//! and a counter. Without a tracker, every function does nothing.

mod account;
mod builder;
pub mod chunk;
mod collector;
mod current;
mod devices;
mod ending;
mod failure;
#[cfg(feature = "layer")]
mod layer;
mod ledger;
mod meter;
mod monitor;
mod names;
mod own;
pub mod probe;
mod problem;
mod publisher;
mod recorder;
mod region;
mod settings;
mod snapshot;
mod span;
mod stack;
mod table;
mod tracker;
mod watch;
mod worker;

pub use builder::Builder;
pub use collector::{Collector, CollectorError, Departure};
pub use current::{Attached, is_active};
pub use highwater_status as status;
pub use highwater_status::{DeviceId, Kind, ModelBytes, Phase, Profile, Status};
#[cfg(feature = "layer")]
pub use layer::scope_layer;
pub use ledger::ModelData;
pub use monitor::Monitor;
pub use problem::warn;
pub use region::{
    Guard, ScopeId, current_phase, enter_phase, enter_scope, enter_step, imply_phase, phase, scope,
    step,
};
pub use tracker::{Tracker, run};
pub use watch::{Usage, Watch};
