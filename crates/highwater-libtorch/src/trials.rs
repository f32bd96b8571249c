//! Leaves the workspace of `cudnn.benchmark` out of the figures.
//!
//! To time cuDNN's algorithms, PyTorch borrows as much as the hungriest of them wants, or less if
//! that isn't free. The job doesn't need that memory. Only the function that asks for it tells this
//! block from a real workspace, so a block that raises the reserve or the peak gets a stack trace.

use crate::allocators::Allocator;
use crate::callers::Functions;
use crate::ffi::{Device, SHIM};
use std::cell::Cell;

static PLANNER: Functions = Functions::named(&["_ZN2at6native25generate_and_filter_plans"]);

thread_local! {
    /// Whether this thread has raised the reserve since its last block.
    static HAS_GROWN: Cell<bool> = const { Cell::new(false) };
    /// The most that was allocated with one of this thread's blocks.
    static HIGHEST: Cell<u64> = const { Cell::new(0) };
    static WORKSPACE: Cell<Option<(Device, u64)>> = const { Cell::new(None) };
}

pub(crate) fn note_reserve(change: i64) {
    HAS_GROWN.set(change > 0);
}

/// Whether the block that is being allocated is a trial's workspace.
pub(crate) fn claim(device: Device, address: u64, bytes: u64) -> bool {
    if device == Device::HOST {
        return false;
    }
    let level = Allocator::level(device) + bytes;
    let is_trial = (HAS_GROWN.take() || level > HIGHEST.get()) && is_running();
    match is_trial {
        true => WORKSPACE.set(Some((device, address))),
        false => HIGHEST.set(level.max(HIGHEST.get())),
    }
    is_trial
}

/// Whether the block that is being freed is a trial's workspace.
pub(crate) fn release(device: Device, address: u64) -> bool {
    WORKSPACE.get() == Some((device, address)) && WORKSPACE.take().is_some()
}

/// Whether this thread is asking for a trial's workspace.
#[cold]
pub(crate) fn is_running() -> bool {
    SHIM.get().is_some_and(|shim| (shim.is_benchmarking)()) && PLANNER.are_running()
}
