//! `highwater._native`: the core's calls, for the Python package. `_native.pyi` describes them.

mod calls;
mod chunks;
mod holders;
mod kv_caches;
mod libraries;
mod model_data;
mod modules;
mod nccl;
mod objects;
mod passes;
mod places;
mod regions;
mod routine;
mod setters;
#[cfg(feature = "otlp")]
mod spans;
mod text;
mod vectorcall;

use highwater::Tracker;
use highwater::adapter::{self, BlockEvents, Framework};
use highwater_runtime::ProcessLocal;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;
use text::Text;

static TRACKER: ProcessLocal<OnceLock<Tracker>> = ProcessLocal::new();

fn tracker() -> Option<&'static Tracker> {
    TRACKER.get()?.get()
}

#[pyfunction]
fn start(program: Text) -> bool {
    TRACKER.get_or_init(|| {
        adapter::set_framework(Framework::PyTorch);
        adapter::ignore_cuda_pools();
        highwater_libtorch::resume_in_child();
        let tracker = Tracker::builder().program(&*program).build();
        tracker.set_default();
        tracker
    });
    highwater::is_active()
}

#[pyfunction]
fn set_rank(rank: u32, local_rank: u32, world_size: u32) {
    tracker().inspect(|tracker| tracker.set_rank(rank, local_rank, world_size));
}

/// The run's name is left out, since a launcher's would hide the script's.
#[pyfunction]
fn launch() -> Option<String> {
    let [(_, launch), _run] = tracker()?.variables_for_children();
    Some(launch)
}

#[pyfunction]
fn hide() {
    tracker().inspect(|tracker| tracker.set_hidden(true));
}

/// The export of spans waits for this, since ranks that are forked later couldn't start their own.
#[pyfunction]
fn note_first_work() {
    if let Some(tracker) = tracker() {
        tracker.set_hidden(false);
        #[cfg(feature = "otlp")]
        spans::start(&tracker.status().program);
    }
}

#[pyfunction]
fn end(error: Option<Text>) {
    match (tracker(), error.as_deref()) {
        (Some(tracker), Some(error)) => tracker.fail(&error),
        (Some(tracker), None) => tracker.finish_at_exit(),
        (None, _) => {}
    }
    #[cfg(feature = "otlp")]
    spans::end();
}

#[pyfunction]
fn exit_at_the_latest(status: i32) {
    if tracker().is_some() {
        let _ = highwater_runtime::spawn_background("highwater-exit", move || {
            std::thread::sleep(Duration::from_secs(5));
            #[allow(unsafe_code)]
            // SAFETY: the program has asked for this very exit.
            unsafe {
                libc::_exit(status)
            };
        });
    }
}

#[pyfunction]
fn note_exit(status: i32) {
    adapter::note_exit(status);
}

#[pyfunction]
fn status() -> PyResult<Option<String>> {
    let json = tracker().map(|tracker| serde_json::to_string(&tracker.status()));
    json.transpose()
        .map_err(|error| PyValueError::new_err(error.to_string()))
}

#[pyfunction]
fn metrics() -> BTreeMap<&'static str, u64> {
    tracker().map(Tracker::metrics).unwrap_or_default()
}

#[pyfunction]
fn with_snapshot<'py>(root: PathBuf, read: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let tracker = tracker().ok_or_else(|| PyOSError::new_err("nothing is measured"))?;
    tracker.with_snapshot(&root, |folder| read.call1((folder,)))?
}

#[pyfunction]
fn is_active() -> bool {
    highwater::is_active()
}

#[pyfunction]
fn warn(kind: &str, message: Text) {
    const KINDS: [&str; 3] = ["libtorch_shim", "python_sources", "endless_step"];
    let known = KINDS.into_iter().find(|known| *known == kind);
    highwater::warn(known.unwrap_or("python_hooks"), &*message);
}

#[pyfunction]
fn tag(key: Text, value: Text) {
    highwater::tag(&key, &*value);
}

/// A full collection doesn't count, since the script may have asked for it with `gc.collect()`.
#[pyfunction]
fn note_collection(phase: &str, info: &Bound<'_, PyAny>) -> PyResult<()> {
    let generation: u8 = info.get_item("generation")?.extract()?;
    BlockEvents::set_collecting(phase == "start" && generation < 2);
    Ok(())
}

#[pyfunction]
fn sample_whole_gpu(ordinal: u32) {
    highwater_libtorch::sample_whole_gpu(ordinal);
}

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        end, exit_at_the_latest, hide, is_active, launch, metrics, note_collection, note_exit,
        note_first_work, sample_whole_gpu, set_rank, start, status, tag, warn, with_snapshot,
    };
    #[pymodule_export]
    use crate::calls::{hook_backward, hook_calls, hook_followed, hook_update};
    #[pymodule_export]
    use crate::chunks::Chunk;
    #[pymodule_export]
    use crate::holders::{report_holder, suspect_memory, update_holder};
    #[pymodule_export]
    use crate::kv_caches::{name_all_layers, name_updated_layer};
    #[pymodule_export]
    use crate::libraries::{load_frame_reader, load_shim};
    #[pymodule_export]
    use crate::model_data::{
        FirstUpdate, ForeignBlock, GraphPool, Weights, call_with_views_for_zeros, is_weight, mark,
        mark_named, note_gradient_of, note_unseen_gradient, take_replaced, unmark,
        unseen_gradients,
    };
    #[pymodule_export]
    use crate::modules::{ModuleName, enter_inner_module, enter_module, enter_module_again};
    #[pymodule_export]
    use crate::nccl::NcclStart;
    #[pymodule_export]
    use crate::objects::learn_tensor_layout;
    #[pymodule_export]
    use crate::passes::{begin_pass, note_input, update_facts, user_line};
    #[pymodule_export]
    use crate::places::{is_users, name_cell, name_class, set_folders, set_launched, source_text};
    #[pymodule_export]
    use crate::regions::{
        enter_marker, enter_phase, enter_scope, enter_step, enter_update, has_kept_blocks,
        is_in_module, is_in_update, is_open, last_token, leave, leave_since, note_activity,
    };
    #[pymodule_export]
    use crate::routine::{Routine, halt_routines};
    #[pymodule_export]
    use crate::setters::hook_setter;

    #[pymodule_export]
    const SHIM_SOURCE: &str = highwater_libtorch::SHIM_SOURCE;
}
