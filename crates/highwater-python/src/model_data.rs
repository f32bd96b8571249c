//! The calls by which Python says which tensors are model data.

use crate::objects::borrow_tensor;
use crate::text::Text;
use highwater::{DeviceId, Kind, adapter};
use highwater_libtorch as libtorch;
use pyo3::prelude::*;
use std::collections::BTreeSet;

fn kind_named(name: &str) -> Kind {
    match name {
        "parameters" => Kind::Parameters,
        "gradients" => Kind::Gradients,
        "optimizer" => Kind::Optimizer,
        _ => Kind::Other,
    }
}

#[pyfunction]
pub fn mark(tensor: &Bound<'_, PyAny>, kind: &str, owner: Option<usize>) -> PyResult<bool> {
    let tensor = borrow_tensor(tensor)?;
    let is_marked = libtorch::mark(tensor, kind_named(kind));
    if let Some(owner) = owner.filter(|_| is_marked) {
        libtorch::watch_for_replacement(tensor, owner);
    }
    Ok(!is_marked && libtorch::is_foreign(tensor))
}

#[pyfunction]
#[pyo3(signature = (tensor, name, owner = None))]
pub fn mark_named(tensor: &Bound<'_, PyAny>, name: Text, owner: Option<usize>) -> PyResult<()> {
    let tensor = borrow_tensor(tensor)?;
    libtorch::mark_named(tensor, &name);
    if let Some(owner) = owner {
        libtorch::watch_for_replacement(tensor, owner);
    }
    Ok(())
}

#[pyfunction]
pub fn unmark(tensor: &Bound<'_, PyAny>) -> PyResult<()> {
    libtorch::unmark(borrow_tensor(tensor)?);
    Ok(())
}

#[pyfunction]
pub fn call_with_views_for_zeros<'py>(
    function: &Bound<'py, PyAny>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    libtorch::with_views_for_zeros(|| function.call0()).transpose()
}

#[pyfunction]
pub fn take_replaced() -> BTreeSet<usize> {
    libtorch::take_replaced()
}

#[pyclass(frozen)]
pub struct ForeignBlock(#[expect(dead_code, reason = "it is held")] libtorch::ForeignBlock);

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

#[pyclass]
#[derive(Default)]
pub struct Weights(libtorch::Weights);

#[pymethods]
impl Weights {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add(&mut self, weight: &Bound<'_, PyAny>) -> PyResult<()> {
        self.0.add(borrow_tensor(weight)?);
        Ok(())
    }

    fn add_trained(
        &mut self,
        weight: &Bound<'_, PyAny>,
        gpu: Option<u32>,
        name: Text,
        bytes: u64,
        has_gradient: bool,
    ) -> PyResult<()> {
        let device = gpu.map_or(DeviceId::Cpu, DeviceId::Cuda);
        match has_gradient {
            true => adapter::note_gradient(device, &name, bytes, true),
            false => (self.0).add_waiting(borrow_tensor(weight)?, device, &name, bytes),
        }
        Ok(())
    }
}

#[pyfunction]
pub fn is_weight(tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(libtorch::is_weight(borrow_tensor(tensor)?))
}

#[pyfunction]
pub fn note_gradient_of(tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(libtorch::note_gradient_of(borrow_tensor(tensor)?))
}

#[pyfunction]
pub fn note_unseen_gradient() {
    libtorch::note_unseen_gradient();
}

#[pyfunction]
pub fn unseen_gradients() -> u64 {
    libtorch::unseen_gradients()
}

/// An optimizer's first update, until `finish`.
#[pyclass]
pub struct FirstUpdate(Option<libtorch::FirstUpdate>);

#[pymethods]
impl FirstUpdate {
    #[new]
    fn new() -> Self {
        Self(Some(libtorch::FirstUpdate::begin()))
    }

    fn finish(&mut self, state: Vec<Bound<'_, PyAny>>) {
        if let Some(update) = self.0.take() {
            update.finish(state.iter().flat_map(borrow_tensor));
        }
    }
}

#[pyclass(frozen)]
pub struct GraphPool(libtorch::GraphPool);

#[pymethods]
impl GraphPool {
    #[new]
    fn new(id: (u64, u64)) -> Self {
        Self(libtorch::GraphPool::new(id))
    }

    fn note_replay(&self) {
        self.0.note_replay();
    }
}
