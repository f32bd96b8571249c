//! Connects a compiled shim to the rest of this crate.

use crate::allocators::Allocator;
use crate::ffi::{Device, Listener, Pool, SHIM, Shim, TensorRef};
use crate::{
    backward, flow, gpu, graph_pools, graphs, quiet, replaced, state, trials, weights, workspaces,
};
use highwater::adapter::uncounted;
use highwater::probe::read_pinned_with;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

/// Starts to measure libtorch's memory and its backward passes, for the rest of the process's life.
/// Only the first call counts. It doesn't start CUDA: a GPU is measured once the program uses it.
pub fn install(shim: &'static Shim) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let listener = Listener {
            allocated,
            freed,
            refused,
            reserved,
            cuda_grows,
            operation_begins,
            operation_found,
            gradient_stored,
            thread_leaves,
            witness_freed,
        };
        if shim.listen(&listener) {
            SHIM.get_or_init(|| shim);
            Allocator::of(Device::HOST);
            read_pinned_with(|| SHIM.get()?.pinned());
            gpu::find_gpus();
        } else {
            highwater::warn(
                "libtorch_shim",
                "the program has given libtorch a CPU allocator that Highwater can't wrap, so no \
                 tensor is measured: use libtorch's default allocator",
            );
        }
    });
}

/// Measures again in a forked child that has a tracker of its own. The tensors that it has
/// inherited count only if they are model data.
pub fn resume_in_child() {
    if let Some(shim) = SHIM.get() {
        Allocator::of(Device::HOST);
        (shim.resume_in_child)();
    }
}

/// A panic must not unwind into C++.
#[inline(always)]
pub(crate) fn shielded<T: Default>(work: impl FnOnce() -> T) -> T {
    uncounted(|| catch_unwind(AssertUnwindSafe(work)).unwrap_or_default())
}

extern "C" fn allocated(device: Device, pool: Pool, address: u64, bytes: u64) {
    shielded(|| {
        if !trials::claim(device, address, bytes) {
            graph_pools::note_use(device, pool, bytes.cast_signed());
            Allocator::allocated(device, address, bytes);
            flow::note_allocation(device, address, bytes);
            state::note_allocation(device, address, bytes);
            workspaces::note_allocation(device, address, bytes);
        }
    });
}

extern "C" fn freed(device: Device, pool: Pool, address: u64, bytes: u64) {
    shielded(|| {
        if !trials::release(device, address) {
            graph_pools::note_use(device, pool, -bytes.cast_signed());
            Allocator::freed(device, address, bytes);
            flow::note_free(device, address);
            state::note_free(device, address);
            replaced::note_free(device, address);
            workspaces::note_free(device, address);
        }
    });
}

extern "C" fn refused(device: Device, bytes: u64) {
    shielded(|| {
        if !trials::is_running() {
            Allocator::refused(device, bytes);
            flow::note_refusal(device, bytes);
            backward::note_refusal();
        }
    });
}

extern "C" fn reserved(device: Device, pool: Pool, change: i64) {
    shielded(|| {
        trials::note_reserve(change);
        workspaces::note_reserve(change);
        graph_pools::note_reserve(device, pool, change);
        Allocator::reserved(device, change);
    });
}

extern "C" fn cuda_grows() {
    shielded(gpu::listen_if_started);
}

extern "C" fn operation_begins(forward_thread: u64, number: i64) -> bool {
    shielded(|| backward::begin_operation(forward_thread, number.try_into().ok()))
}

extern "C" fn operation_found(forward_thread: u64, number: u64) {
    shielded(|| quiet::move_to(forward_thread, Some(number)));
}

extern "C" fn gradient_stored(weight: TensorRef<'_>, gradient: TensorRef<'_>) {
    shielded(|| weights::gradient_stored(weight, gradient));
}

extern "C" fn thread_leaves(has_failed: bool) {
    shielded(|| backward::leave(has_failed));
}

extern "C" fn witness_freed(witness: u64) {
    shielded(|| graphs::freed(witness));
}

#[cfg(test)]
mod tests;
