//! The calls by which Python tells what keeps memory alive.

use crate::text::Text;
use highwater::DeviceId;
use highwater::adapter::holder::{Held, Holding, Keeper};
use highwater::adapter::{self, HeldBlock};
use pyo3::prelude::*;

fn held_named(name: &str) -> Held {
    let known = Held::ALL.iter().find(|held| held.as_str() == name);
    known.copied().unwrap_or_default()
}

#[pyfunction]
pub fn suspect_memory(is_last: bool) -> Option<u64> {
    adapter::suspect_memory(is_last)
}

/// The attributes of Python's `Holding` that the core keeps.
#[derive(FromPyObject)]
pub struct Found {
    path: Text,
    held: String,
    keeper: String,
    items: Option<u64>,
    limit: Option<u64>,
    object_bytes: f64,
    objects_per_step: f64,
    graphs: u64,
}

/// A CUDA ordinal or `None`, and then the fields of a [`HeldBlock`].
type Block = (Option<u32>, u64, f64, Option<f64>);

#[pyfunction]
pub fn report_holder(found: Found, blocks: Vec<Block>) -> Option<u64> {
    let mut holding = Holding::default();
    holding.holder.path = Some(found.path.to_owned()).filter(|path| !path.is_empty());
    let keeper = Keeper::ALL.iter().find(|it| it.as_str() == found.keeper);
    holding.keeper = keeper.copied().unwrap_or_default();
    holding.held = held_named(&found.held);
    (holding.items, holding.limit, holding.graphs) = (found.items, found.limit, found.graphs);
    holding.object_bytes = found.object_bytes as u64;
    holding.objects_per_step = found.objects_per_step as u64;
    let block = |(gpu, address, bytes, needed): Block| HeldBlock {
        device: gpu.map_or(DeviceId::Cpu, DeviceId::Cuda),
        address,
        bytes: bytes as u64,
        needed: needed.map(|needed| needed as u64),
    };
    adapter::report_holder(holding, &Vec::from_iter(blocks.into_iter().map(block)))
}

#[pyfunction]
#[pyo3(signature = (path, *, source = None, limit = None, held = None))]
pub fn update_holder(path: Text, source: Option<Text>, limit: Option<u64>, held: Option<&str>) {
    adapter::update_holders(|it| {
        if it.holder.path.as_deref().unwrap_or_default() == &*path {
            it.holder.source = (source.as_deref().map(str::to_owned)).or(it.holder.source.take());
            it.limit = it.limit.or(limit);
            // Only models come back into use, and only plain data turns out to be a checkpoint.
            let held = held.map(held_named);
            it.held = (held.filter(|new| new.is_of_models() == it.held.is_of_models()))
                .unwrap_or(it.held);
        }
    });
}
