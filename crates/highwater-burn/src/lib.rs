//! Highwater for [burn]: memory by step, phase and layer, on flex, CUDA and wgpu. It needs no fork
//! of burn and no edit to a layer. Losses, gradients and saved records stay the same to the bit.
//!
//! With burn's `SupervisedTraining`, wrap the model with [`track`], call [`backward`] in its
//! `TrainStep`, and start the training with `launch`. A loop of your own looks like this:
//!
//! ```
//! use burn::nn::LinearConfig;
//! use burn::optim::{AdamWConfig, GradientsParams};
//! use burn::prelude::*;
//! use highwater_burn as hw;
//!
//! # let directory = tempfile::tempdir().unwrap();
//! # unsafe { std::env::set_var("HIGHWATER_DIR", directory.path()) };
//! hw::highwater::run(|| {
//!     let device = Device::flex().autodiff();
//!     let mut model = hw::track(LinearConfig::new(8, 1).init(&device));
//!     let mut optimizer = AdamWConfig::new().init();
//!     for _ in 0..3 {
//!         model = hw::step(|| {
//!             let loss = model.forward(Tensor::<2>::ones([4, 8], &device)).square().mean();
//!             let gradients = GradientsParams::from_grads(hw::backward(&loss), &model);
//!             hw::optimize(&mut optimizer, 1e-3, model, gradients)
//!         })?;
//!     }
//!     Ok(())
//! })?;
//! # Ok::<(), hw::StepError>(())
//! ```
//!
//! For a GPU, turn on the `cuda` or the `wgpu` feature. Peaks and layers then come from a few
//! observed steps, and every output says from which.

mod booking;
mod device;
mod error;
mod facts;
#[cfg_attr(not(feature = "cubecl"), path = "gpu/absent.rs")]
mod gpu;
mod graph;
mod layers;
mod ledger;
mod names;
mod optimizer_state;
mod prefix;
mod primitive;
mod route;
mod session;
mod tags;
mod ticks;
mod timeline;
mod tracked;
#[cfg(feature = "train")]
mod train;
mod update;
mod verbs;
mod watch;
mod weights;

pub use error::StepError;
pub use highwater::adapter::batch_size;
pub use highwater::{self, count_allocations, is_out_of_memory};
pub use names::name;
pub use tracked::{Tracked, track};
#[cfg(feature = "train")]
pub use train::{launch::launch, metric::PeakMemory};
pub use verbs::{Step, backward, enter_step, evaluate, optimize, scope, step};

#[cfg(all(doctest, feature = "train"))]
#[doc = include_str!("../../../docs/burn.md")]
struct Manual;
