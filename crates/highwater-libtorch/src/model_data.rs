//! Tells the core which blocks are model data.

use crate::allocators::Allocator;
use crate::ffi::{Device, Storage, TensorRef};
use crate::sync::lock;
use highwater::Kind;
use highwater::adapter::Block;
use std::collections::BTreeSet;
use std::sync::Mutex;

/// The identities of the tensors whose gradients are model data.
static WEIGHTS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

pub(crate) fn block(storage: Storage) -> Option<Block> {
    // Without events, nothing would tell the core of the block's free.
    Allocator::has_events(storage.device)
        .then(|| Block::new(storage.device.id(), storage.address, storage.bytes))
}

/// Counts the whole block behind `tensor` as model data, until it is freed. Returns false if no
/// measured allocator holds the block.
pub fn mark(tensor: TensorRef<'_>, kind: Kind) -> bool {
    let block = tensor.storage().and_then(block);
    block.is_some_and(|block| block.mark(kind))
}

/// Model data on the host that libtorch's allocator doesn't hold, such as weights in a mapped file.
/// It counts as one of that allocator's blocks until this is dropped.
#[derive(Debug)]
pub struct ForeignBlock(Option<Storage>);

impl ForeignBlock {
    /// Does nothing if no shim is installed.
    pub fn new(address: u64, bytes: u64, kind: Kind) -> Self {
        let storage = Storage {
            device: Device::HOST,
            address,
            bytes,
        };
        Self(block(storage).map(|block| {
            Allocator::allocated(Device::HOST, address, bytes);
            block.mark(kind);
            storage
        }))
    }
}

impl Drop for ForeignBlock {
    fn drop(&mut self) {
        if let Some(storage) = self.0 {
            Allocator::freed(storage.device, storage.address, storage.bytes);
        }
    }
}

/// Like [`mark`], for the user's own memory of this name.
pub fn mark_named(tensor: TensorRef<'_>, name: &str) {
    tensor
        .storage()
        .and_then(block)
        .map(|block| block.mark_named(name));
}

/// Counts each gradient of `weight` from the moment that the backward pass stores it.
pub fn expect_gradient(weight: TensorRef<'_>) {
    lock(&WEIGHTS).insert(weight.identity());
}

pub(crate) fn gradient_stored(weight: TensorRef<'_>, gradient: TensorRef<'_>) {
    if lock(&WEIGHTS).contains(&weight.identity()) {
        mark(gradient, Kind::Gradients);
    }
}
