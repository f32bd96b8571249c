//! For those who connect Highwater to a framework.
//!
//! An adapter wraps the crate's [`step`](crate::step), [`phase`](crate::phase) and
//! [`scope`](crate::scope) in the framework's terms, under the names `step`, `scope`, `backward`,
//! `optimize`, `evaluate` and `track`. This module has the rest of what it needs:
//!
//! | to | use |
//! | --- | --- |
//! | measure the framework's own allocator | [`register_probe`], [`ignore_cuda_pools`] |
//! | look for peaks only in some steps, where that is costly | [`Observation`] |
//! | report its blocks, for origins, source lines and leaks | [`BlockEvents`] |
//! | count a block as model data until it is freed | [`Block`] |
//! | count lazy state as model data while it is being made | [`NewBlocks`] |
//! | name the scratch space that a library keeps on the heap | [`name_workspaces`] |
//! | carry the open step, phase and scope to another thread | [`Context`] |
//! | find the scope that an operation of the backward pass belongs to | [`Tape`] |
//! | add rows for layers that can't be hooked going forward | [`scope_inside`], [`add_estimates`] |
//! | give a scope the user's line, and not the adapter's | `#[track_caller]`, or [`enter_scope_at`] |
//! | spare scopes their readings, if every block is reported | [`make_step_quiet`], [`QuietPass`] |
//! | enter a layer's scope without handling its name | [`enter_child`] |
//! | measure a model's `tracing` spans under names of your choice | `hooked_layer`, with the `layer` feature |
//! | have cures use the framework's words | [`set_framework`] |
//! | name the variables that keep memory alive | [`suspect_memory`], [`report_holder`] |
//! | show the class of a numbered layer | [`name_class`] |
//! | tell what the loop already does | [`update_facts`], [`note_call`], [`note_weight`] |
//! | report weights that get no gradient | [`note_gradient`] |
//! | tell what blocks hold, and which grow with the batch | [`is_described`], [`Description`], [`note_batch`] |
//! | show warnings that a framework's subscriber would hide in a file | [`copy_warnings`] |
//! | tell of an exit that runs no exit handlers | [`note_exit`] |
//! | make a call that may start the framework's threads | [`with_signals_blocked`] |
//! | keep its own bookkeeping out of the host's figures | [`uncounted`] |
//!
//! `examples/arena_adapter.rs` in this crate is a whole adapter for a toy framework.

mod described;
mod framework;
mod holders;
mod rust_facts;
mod tape;

use crate::source::workspaces;

pub use crate::accounting::description::Description;
pub use crate::accounting::holders::HeldBlock;
pub use crate::source::built_in::ignore_cuda_pools;
#[cfg(feature = "layer")]
pub use crate::tools::layer::{SpanHooks, SpanScopes, hooked_layer};
pub use crate::tracker::blocks::{Block, BlockEvents, NewBlocks, register_probe};
pub use crate::tracker::context::{Context, EnteredContext};
pub use crate::tracker::estimates::{Estimate, add_estimates, scope_inside, scope_inside_at};
pub use crate::tracker::observation::Observation;
pub use crate::tracker::quiet::{QuietPass, make_step_quiet, take_reading};
pub use crate::tracker::regions::{enter_child, enter_scope_at};
pub use described::{is_described, note_all_reads_described, note_batch};
pub use framework::{name_class, note_gradient, set_framework, update_facts};
pub use highwater_runtime::with_signals_blocked;
pub use highwater_status::facts;
pub use highwater_status::holder;
pub use highwater_status::measurements::Framework;
pub use highwater_status::other_memory::{AUTOGRAD_GRAPH, GRAPH_POOLS};
pub use holders::{report_holder, suspect_memory, update_holders};
pub use rust_facts::{
    batch_size, note_call, note_checkpointing, note_likely_batch, note_trained_batch, note_weight,
};
pub use tape::{CallId, Tape};

/// Has `listener` called with each warning that goes to a `tracing` subscriber, and so not to
/// standard error. It is for a framework that installs a subscriber of its own, which the user
/// doesn't read. Only the first listener of a process counts.
pub fn copy_warnings(listener: fn(&str)) {
    highwater_runtime::copy_warnings(listener);
}

/// Gives a name to the heap blocks of exactly this layout that any thread has allocated since the
/// first call, such as a library's scratch space for each thread. Call it as steps begin and end.
///
/// It needs the [counting allocator](crate::probe::CountingAllocator), and an alignment of 32 bytes
/// or more. A process can have only one such layout.
pub fn name_workspaces(name: &str, layout: std::alloc::Layout) {
    workspaces::expect(layout);
    if crate::is_active() {
        workspaces::take_new(|address, bytes| {
            Block::new(crate::DeviceId::Cpu, address, bytes).mark_named(name);
        });
    }
}

/// Ends all jobs as the process's exit does, for an exit that runs no exit handlers.
pub fn note_exit(status: i32) {
    crate::tracker::hooks::on_process_exit(Some(status));
}

/// Runs `work`, and leaves what it allocates on this thread out of the host's figures.
///
/// The memory stays uncounted when it grows later, and may be freed anywhere.
#[inline]
pub fn uncounted<T>(work: impl FnOnce() -> T) -> T {
    highwater_runtime::uncounted(work)
}
