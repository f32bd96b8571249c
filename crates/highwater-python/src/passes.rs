//! The calls by which Python tells of a model's inputs, and of what the loop does.

use crate::libraries;
use crate::objects::borrow_tensor;
use crate::text::Text;
use highwater::adapter::{self, facts::Facts};
use highwater_libtorch::flow;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::Value;

#[pyfunction]
pub fn begin_pass(model: usize, first_input: Option<&Bound<'_, PyAny>>) -> PyResult<bool> {
    flow::begin_pass(model, first_input.map(borrow_tensor).transpose()?);
    Ok(flow::is_following())
}

#[pyfunction]
pub fn note_input(input: &Bound<'_, PyAny>) -> PyResult<()> {
    flow::note_input(borrow_tensor(input)?);
    Ok(())
}

#[pyfunction]
pub fn user_line() -> Option<String> {
    libraries::user_line()
}

#[pyfunction]
pub fn update_facts(json: Text) -> PyResult<()> {
    let merged = |facts: &Facts| {
        let mut all = serde_json::to_value(facts)?;
        for (name, value) in serde_json::from_str::<serde_json::Map<String, Value>>(&json)? {
            all[name] = value;
        }
        serde_json::from_value(all)
    };
    let mut result = Ok(());
    adapter::update_facts(|facts| result = merged(facts).map(|merged| *facts = merged));
    result.map_err(|error| PyValueError::new_err(error.to_string()))
}
