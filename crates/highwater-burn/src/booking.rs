//! Tensors that count as one kind of model data, each under the id of its weight.

use crate::primitive::Extent;
use burn::module::ParamId;
use highwater::adapter::Block;
use highwater::{DeviceId, Kind, ModelData};
use std::collections::HashMap;

enum Entry {
    /// It counts until its block is freed.
    Marked(Block),
    /// It counts until this is dropped.
    Sized(ModelData),
}

pub(crate) struct Booking {
    kind: Kind,
    entries: HashMap<(DeviceId, ParamId), Entry>,
}

impl Booking {
    pub fn new(kind: Kind) -> Self {
        let entries = HashMap::new();
        Self { kind, entries }
    }

    /// Counts a tensor, in place of the one that was counted for this weight.
    pub fn count(&mut self, device: DeviceId, id: ParamId, extent: Extent) {
        let (key, bytes) = ((device, id), extent.bytes);
        let is_same =
            matches!(self.entries.get(&key), Some(Entry::Sized(old)) if old.bytes() == bytes);
        if is_same && extent.address.is_none() {
            return;
        }
        self.entries.remove(&key);
        let block = (extent.address).map(|address| Block::new(device, address, bytes));
        let entry = match block.filter(|block| block.mark(self.kind)) {
            Some(block) => Entry::Marked(block),
            None => {
                let mut data = ModelData::new(device, self.kind);
                data.add(bytes);
                Entry::Sized(data)
            }
        };
        self.entries.insert(key, entry);
    }

    /// Takes over the tensors of `other`. Two for one weight are about to be summed into one.
    pub fn absorb(&mut self, other: &mut Self) {
        for (key, entry) in other.entries.drain() {
            self.entries.entry(key).or_insert(entry);
        }
    }

    /// Stops counting the marked blocks, which may outlive their use.
    pub fn unmark(&mut self) {
        self.entries.retain(|_, entry| match entry {
            Entry::Marked(block) => {
                block.unmark();
                false
            }
            Entry::Sized(_) => true,
        });
    }

    /// Stops counting the tensors of the weights that aren't `wanted`.
    pub fn keep_only(&mut self, wanted: impl Fn(ParamId) -> bool) {
        for (_, entry) in self.entries.extract_if(|(_, id), _| !wanted(*id)) {
            if let Entry::Marked(block) = entry {
                block.unmark();
            }
        }
    }
}
