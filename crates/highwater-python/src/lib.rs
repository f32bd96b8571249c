//! `highwater._native`: the core's calls, for the Python package. `_native.pyi` describes them.

mod calls;
mod libraries;
mod modules;
mod regions;

use highwater::adapter::{self, Framework};
use highwater::{DeviceId, Kind, Tracker};
use highwater_libtorch as libtorch;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::sync::OnceLock;

static TRACKER: OnceLock<Tracker> = OnceLock::new();

#[pyfunction]
fn start(program: &str) -> bool {
    TRACKER.get_or_init(|| {
        adapter::set_framework(Framework::PyTorch);
        adapter::ignore_cuda_pools();
        let tracker = Tracker::builder().program(program).build();
        tracker.set_default();
        tracker
    });
    highwater::is_active()
}

#[pyfunction]
fn end(error: Option<&str>) {
    match (TRACKER.get(), error) {
        (Some(tracker), Some(error)) => tracker.fail(&error),
        (Some(tracker), None) => tracker.finish(),
        (None, _) => {}
    }
}

#[pyfunction]
fn status() -> PyResult<Option<String>> {
    let json = TRACKER
        .get()
        .map(|tracker| serde_json::to_string(&tracker.status()));
    json.transpose()
        .map_err(|error| PyValueError::new_err(error.to_string()))
}

#[pyfunction]
fn is_active() -> bool {
    highwater::is_active()
}

#[pyfunction]
fn warn(kind: &str, message: &str) {
    const KINDS: [&str; 3] = ["libtorch_shim", "python_sources", "endless_step"];
    let known = KINDS.into_iter().find(|known| *known == kind);
    highwater::warn(known.unwrap_or("python_hooks"), message);
}

#[pyfunction]
fn tag(key: &str, value: &str) {
    highwater::tag(key, value);
}

#[pyfunction]
fn listen_to_gpus() {
    libtorch::listen_to_gpus();
}

#[pyfunction]
fn sample_whole_gpu(ordinal: u32) {
    libtorch::sample_whole_gpu(ordinal);
}

fn kind_named(name: &str) -> Kind {
    match name {
        "parameters" => Kind::Parameters,
        "gradients" => Kind::Gradients,
        "optimizer" => Kind::Optimizer,
        _ => Kind::Other,
    }
}

#[pyfunction]
fn mark(tensor: &Bound<'_, PyAny>, kind: &str) -> PyResult<bool> {
    let tensor = libraries::borrow_tensor(tensor)?;
    Ok(libtorch::mark(tensor, kind_named(kind)))
}

#[pyclass(frozen)]
struct ForeignBlock(#[expect(dead_code, reason = "it is held")] libtorch::ForeignBlock);

#[pymethods]
impl ForeignBlock {
    #[new]
    fn new(address: u64, bytes: u64, kind: &str) -> Self {
        Self(libtorch::ForeignBlock::new(
            address,
            bytes,
            kind_named(kind),
        ))
    }
}

#[pyfunction]
fn mark_named(tensor: &Bound<'_, PyAny>, name: &str) -> PyResult<()> {
    libtorch::mark_named(libraries::borrow_tensor(tensor)?, name);
    Ok(())
}

#[pyfunction]
fn expect_gradient(weight: &Bound<'_, PyAny>) -> PyResult<()> {
    libtorch::expect_gradient(libraries::borrow_tensor(weight)?);
    Ok(())
}

/// An optimizer's first update, until `finish`.
#[pyclass]
struct FirstUpdate(Option<libtorch::FirstUpdate>);

#[pymethods]
impl FirstUpdate {
    #[new]
    fn new() -> Self {
        Self(Some(libtorch::FirstUpdate::begin()))
    }

    fn finish(&mut self, state: Vec<Bound<'_, PyAny>>) {
        let tensors = state.iter().flat_map(libraries::borrow_tensor);
        if let Some(update) = self.0.take() {
            update.finish(tensors);
        }
    }
}

#[pyfunction]
fn note_gradient(gpu: Option<u32>, name: &str, bytes: u64, has_gradient: bool) {
    let device = gpu.map_or(DeviceId::Cpu, DeviceId::Cuda);
    adapter::note_gradient(device, name, bytes, has_gradient);
}

#[pyfunction]
fn describe_tensor(bytes: u64, description: String) {
    adapter::describe_tensor(bytes, || description);
}

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        FirstUpdate, ForeignBlock, describe_tensor, end, expect_gradient, is_active,
        listen_to_gpus, mark, mark_named, note_gradient, sample_whole_gpu, start, status, tag,
        warn,
    };
    #[pymodule_export]
    use crate::calls::hook_calls;
    #[pymodule_export]
    use crate::libraries::{load_frame_reader, load_shim};
    #[pymodule_export]
    use crate::modules::{enter_module, enter_module_again, forget_module, name_module};
    #[pymodule_export]
    use crate::regions::{enter_phase, enter_scope, enter_step, last_token, leave, leave_since};

    #[pymodule_export]
    const SHIM_SOURCE: &str = highwater_libtorch::SHIM_SOURCE;
}
