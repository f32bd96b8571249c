//! Connects a compiled shim to the rest of this crate.

use crate::allocators::Allocator;
use crate::ffi::{Device, Listener, SHIM, Shim, TensorRef};
use crate::{backward, graphs, model_data, state};
use highwater::adapter::uncounted;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

/// Starts to measure libtorch's memory on the host, and its backward passes, for the rest of the
/// process's life. Only the first call counts. For GPUs, also call
/// [`listen_to_gpus`](crate::listen_to_gpus).
pub fn install(shim: &'static Shim) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let listener = Listener {
            allocated,
            freed,
            refused,
            reserved,
            operation_begins,
            gradient_stored,
            thread_leaves,
            witness_freed,
        };
        if shim.listen(&listener) {
            SHIM.get_or_init(|| shim);
            Allocator::of(Device::HOST);
        } else {
            highwater::warn(
                "libtorch_shim",
                "the program has given libtorch a CPU allocator that Highwater can't wrap, so no \
                 tensor is measured: use libtorch's default allocator",
            );
        }
    });
}

/// A panic must not unwind into C++.
fn shielded<T: Default>(work: impl FnOnce() -> T) -> T {
    uncounted(|| catch_unwind(AssertUnwindSafe(work)).unwrap_or_default())
}

extern "C" fn allocated(device: Device, address: u64, bytes: u64) {
    shielded(|| {
        Allocator::allocated(device, address, bytes);
        state::note_allocation(device, address, bytes);
    });
}

extern "C" fn freed(device: Device, address: u64, bytes: u64) {
    shielded(|| {
        Allocator::freed(device, address, bytes);
        state::note_free(device, address);
    });
}

extern "C" fn refused(device: Device, bytes: u64) {
    shielded(|| {
        Allocator::refused(device, bytes);
        backward::note_refusal(bytes);
    });
}

extern "C" fn reserved(device: Device, change: i64) {
    shielded(|| Allocator::reserved(device, change));
}

extern "C" fn operation_begins(forward_thread: u64, number: i64) -> bool {
    shielded(|| backward::begin_operation(forward_thread, number.try_into().ok()))
}

extern "C" fn gradient_stored(weight: TensorRef<'_>, gradient: TensorRef<'_>) {
    shielded(|| model_data::gradient_stored(weight, gradient));
}

extern "C" fn thread_leaves(has_failed: bool) {
    shielded(|| backward::leave(has_failed));
}

extern "C" fn witness_freed(witness: u64) {
    shielded(|| graphs::freed(witness));
}

#[cfg(test)]
mod tests;
