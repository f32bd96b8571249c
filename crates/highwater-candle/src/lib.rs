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
//!
//!     hw::track(&varmap);
//!     let mut optimizer = hw::optimizer_state(varmap.all_vars(), |vars| AdamW::new_lr(vars, 1e-3))?;
//!     let batch = Tensor::ones((4, 8), DType::F32, &Device::Cpu)?;
//!     for _ in 0..3 {
//!         hw::step(|| {
//!             let x = hw::scope("hidden", || hidden.forward(&batch)?.relu())?;
//!             let loss = head.forward(&x)?.sqr()?.mean_all()?;
//!             let gradients = hw::backward(&loss)?;
//!             hw::optimize(|| optimizer.step(&gradients))
//!         })?;
//!     }
//!     Ok(())
//! })
//! # }
//! ```
//!
//! For a model that doesn't fit, [`DryRun`] tells what it needs and [`Offload`] trains it.
//!
//! The `cuda` feature turns on candle's feature of that name.

mod backward;
mod device;
mod driver;
mod dry_run;
mod gradients;
mod link;
mod offload;
mod optimizer;
mod parameters;
mod plan;
mod registry;
mod scope;
mod sites;
mod stage;
mod step;
mod tape;
mod weight;

pub use backward::backward;
pub use dry_run::{DryRun, Fit};
pub use gradients::Gradients;
pub use highwater;
pub use highwater_chunk as chunk;
pub use highwater_chunk::Placement;
pub use offload::{Offload, OffloadedAdamW};
pub use optimizer::{Counted, optimizer_state};
pub use parameters::{Parameters, track, untrack};
pub use scope::{Scoped, scope};
pub use step::{evaluate, optimize, step};
