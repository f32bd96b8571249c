//! Exact, always-on memory accounting for model training.
//!
//! Wrap the job in [`run`], each iteration in [`step`], and its parts in [`phase`] and [`scope`].
//! Tell the ledger what is [`ModelData`]. Highwater reads the allocator's high-water mark at each
//! boundary, so no peak is too short to be seen. It emits `tracing` spans, and publishes a
//! [`Status`] for `highwater-exporter`. With candle, use `highwater-candle`, which adds hooks.
//!
//! ```
//! use highwater::{DeviceId, Kind, ModelData, Phase, Tracker};
//! use std::io;
//!
//! // On a GPU the CUDA pool is found unasked. On the host, this makes the figures exact.
//! highwater::count_allocations!();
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

// The layers, from the top. Each uses only those below it: docs/architecture.md has the map.
pub mod adapter;

mod tools;

mod tracker;

mod region;

mod output;

mod accounting;

mod source;

// These modules only re-export.
pub mod chunk;
pub mod future;
pub mod probe;

pub use accounting::log::stack_budget::Stacks;
pub use highwater_status as status;
pub use highwater_status::{DeviceId, Kind, ModelBytes, Phase, Profile, Status};
pub use tools::collector::{Collector, CollectorError};
#[cfg(feature = "layer")]
pub use tools::layer::scope_layer;
pub use tools::monitor::Monitor;
pub use tracker::attached::Attached;
pub use tracker::builder::{Builder, run};
pub use tracker::handle::Tracker;
pub use tracker::model_data::ModelData;
pub use tracker::outcome::{Outcome, is_out_of_memory};
pub use tracker::regions::{
    Guard, ScopeId, current_phase, enter_phase, enter_scope, enter_step, imply_phase, is_active,
    phase, scope, step, tag, warn,
};

// Only Highwater's other crates use these.
#[doc(hidden)]
pub use tools::collector::Departure;
#[doc(hidden)]
pub use tools::watch::{Usage, Watch};
