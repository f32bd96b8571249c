//! What Highwater's adapters for tch and for PyTorch share: the Rust side of a small C++ shim.
//!
//! Trainers use `highwater-tch` or the Python package, and not this crate. An adapter compiles
//! [`SHIM_SOURCE`] against its user's libtorch, and hands the result to [`install`]. Until then,
//! scopes and phases work, but see none of libtorch's memory.

mod allocators;
mod backward;
mod ffi;
mod gpu;
mod graphs;
mod listener;
mod model_data;
mod state;
mod step;
mod sync;
mod tapes;

pub use allocators::find_sources_with;
pub use backward::Backward;
pub use ffi::{Shim, TensorRef};
pub use gpu::{find_gpus, libtorchs_own_peak, listen_to_gpus, sample_whole_gpu};
pub use listener::install;
pub use model_data::{ForeignBlock, expect_gradient, mark, mark_named};
pub use state::{FirstUpdate, OpaqueUpdate};
pub use step::Step;
pub use tapes::Call;

/// The shim's C++ source. It defines one symbol, `HIGHWATER_SHIM`, which is a [`Shim`].
pub const SHIM_SOURCE: &str = include_str!("../shim/shim.cpp");
