//! Highwater for [candle](candle_core): each layer's memory, forward and backward, with no fork of
//! candle and no copy of an activation. Losses and gradients stay the same to the bit.
//!
//! ```
//! use candle_core::{DType, Device, Module, Tensor};
//! use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap};
//! use highwater_candle as hw;
//!
//! # fn main() -> candle_core::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! # unsafe { std::env::set_var("HIGHWATER_DIR", directory.path()) };
//! hw::highwater::run(|| {
//!     let varmap = VarMap::new();
//!     let vb = VarBuilder::from_varmap(&varmap, DType::F32, &Device::Cpu);
//!     let hidden = candle_nn::linear(8, 32, vb.pp("hidden"))?;
//!     let head = hw::Scoped::new("head", candle_nn::linear(32, 1, vb.pp("head"))?);
//!     let loss = |batch: &Tensor| {
//!         let x = hw::scope("hidden", || hidden.forward(batch)?.relu())?;
//!         head.forward(&x)?.sqr()?.mean_all()
//!     };
//!
//!     hw::track(&varmap);
//!     let mut optimizer = hw::optimizer_state(varmap.all_vars(), |vars| AdamW::new_lr(vars, 1e-3))?;
//!     let batch = Tensor::ones((4, 8), DType::F32, &Device::Cpu)?;
//!     for _ in 0..3 {
//!         hw::step(|| {
//!             // This frees the activations, which the optimizer doesn't need.
//!             let gradients = hw::backward_and_free(loss(&batch)?)?;
//!             hw::optimize(|| optimizer.step(&gradients))
//!         })?;
//!     }
//!     Ok(())
//! })
//! # }
//! ```
//!
//! For a model that doesn't fit, [`DryRun`] tells what it needs and [`Offload`] trains it. They
//! take the default feature `offload`.
//!
//! The `cuda` feature turns on candle's feature of that name.

mod allocation;
mod backward;
mod builders;
mod checkpoint;
mod counter;
mod device;
mod driver;
mod facts;
mod frozen;
mod gradients;
mod graft;
mod layers;
mod ledger;
mod link;
mod missing_gradients;
#[cfg(feature = "offload")]
mod offload;
mod optimizer;
mod parameters;
mod pass;
mod plan;
mod scope;
mod setup_graphs;
mod shapes;
mod step;
mod tape;
mod tracking;
mod unreached;
mod weight_names;

pub use builders::{detached, freeze, freeze_tensor, track_builder};
pub use checkpoint::{checkpoint, checkpoint_many, dropout, keep_random};
pub use gradients::{Gradients, backward, backward_and_free};
pub use highwater::adapter::batch_size;
pub use highwater::{self, count_allocations, is_out_of_memory};
#[cfg(feature = "offload")]
pub use highwater_chunk::Placement;
pub use layers::spans::{hook_spans, span_layer};
#[cfg(feature = "offload")]
pub use offload::{DryRun, Fit, Offload, OffloadedAdamW};
pub use optimizer::{Counted, optimizer_state, track_loaded};
pub use parameters::{Parameter, Parameters};
pub use scope::{Scoped, scope, try_scope};
pub use step::{Step, enter_step, evaluate, optimize, step, try_optimize};
pub use tracking::{name, track, untrack};
