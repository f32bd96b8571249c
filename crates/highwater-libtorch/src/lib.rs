//! What Highwater's adapters for tch and for PyTorch share: the Rust side of a small C++ shim.
//!
//! Trainers use `highwater-tch` or the Python package, and not this crate. An adapter compiles
//! [`SHIM_SOURCE`] against its user's libtorch, and hands the result to [`install`]. Until then,
//! scopes and phases work, but see none of libtorch's memory.

mod allocators;
mod backward;
mod callers;
mod ffi;
pub mod flow;
mod gpu;
mod graph_pools;
mod graphs;
mod listener;
mod model_data;
mod quiet;
mod replaced;
mod room;
mod state;
mod step;
mod sync;
mod tapes;
mod trials;
mod weights;
mod workspaces;

pub use allocators::find_sources_with;
pub use backward::{Backward, builds_unused_graph};
pub use ffi::{Shim, TensorRef, is_grad_enabled, with_views_for_zeros};
pub use gpu::{find_gpus, libtorchs_own_peak, sample_whole_gpu};
pub use graph_pools::GraphPool;
pub use listener::{install, resume_in_child};
pub use model_data::{ForeignBlock, is_foreign, mark, mark_named, unmark};
pub use quiet::Recomputation;
pub use replaced::{has_replaced, take_replaced, watch_for_replacement};
pub use state::{FirstUpdate, KeptBlocks};
pub use step::Step;
pub use tapes::Call;
pub use weights::{Weights, is_weight, note_gradient_of, note_unseen_gradient, unseen_gradients};

/// The shim's C++ source. It defines one symbol, `HIGHWATER_SHIM`, which is a [`Shim`].
pub const SHIM_SOURCE: &str = concat!(
    include_str!("../shim/operations.h"),
    include_str!("../shim/shim.cpp")
);
