//! Exact, always-on memory accounting for training with [`tch`].
//!
//! ```
//! use highwater_tch::{self as hw, Scoped};
//! use tch::nn::{self, Module, OptimizerConfig};
//! use tch::{Device, Kind, TchError, Tensor};
//!
//! # let directory = tempfile::tempdir()?;
//! # unsafe { std::env::set_var("HIGHWATER_DIR", directory.path()) };
//! hw::run(|| {
//!     let weights = nn::VarStore::new(Device::Cpu);
//!     let head = Scoped::new("head", nn::linear(weights.root() / "head", 9, 1, Default::default()));
//!     let mut optimizer = nn::AdamW::default().build(&weights, 1e-3)?;
//!     hw::track(&weights);
//!
//!     let batch = Tensor::ones([4, 9], (Kind::Float, Device::Cpu));
//!     hw::step(|| {
//!         optimizer.zero_grad();
//!         hw::backward(&head.forward(&batch).square().mean(None))?;
//!         hw::optimize(|| optimizer.step());
//!         Ok::<_, TchError>(())
//!     })?;
//!
//!     let status = hw::highwater::Tracker::current().unwrap().status();
//!     assert_eq!(status.devices[0].model[hw::highwater::Kind::Parameters], 40);
//!     Ok::<_, TchError>(())
//! })?;
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```
//!
//! Most of tch's functions panic when memory runs out. A panic names its scope just as an error does.

mod scope;
mod shim;
mod step;
mod weights;

pub use highwater;
pub use scope::{Scoped, ScopedT, scope};
pub use shim::install;
pub use step::{backward, evaluate, optimize, run, step};
pub use weights::{name, track};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/tch.md")]
struct Manual;
