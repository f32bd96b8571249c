//! Highwater's calls to NVIDIA's libraries: the CUDA driver and NVML. Both are loaded at run time,
//! so a build needs no CUDA toolkit.
//!
//! This crate is internal: its items may change in any release.
#![allow(unsafe_code)]

mod capture;
pub mod driver;
mod error;
mod figures;
mod gpu;
#[cfg(feature = "nvml")]
pub mod nvml;

pub use capture::RelaxedCapture;
pub use driver::Driver;
pub use error::Error;
pub use figures::{Memory, Process};
pub use gpu::{Gpu, PoolFigure};
