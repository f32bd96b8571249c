//! The NVML queries whose form depends on the driver's version. Highwater's trainers and its
//! exporter share them.
//!
//! NVML has several versions of some calls, and `nvml-wrapper` uses only the newest. Each query
//! here tries another version when one is missing or fails, and turns NVML's values for "not
//! available" into `None`.

mod answer;
mod memory;
mod mig;
mod processes;

pub use crate::figures::{Memory, Process};
pub use answer::optional;
pub use memory::memory;
pub use mig::gpu_instance_id;
pub use processes::processes;
