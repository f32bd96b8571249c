//! Counts the state that an optimizer makes during an update.

use crate::ffi::{Device, Storage, TensorRef};
use crate::model_data::block;
use foldhash::HashMap;
use highwater::Kind;
use highwater::adapter::{NewBlocks, uncounted};
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

thread_local! {
    static IS_COLLECTING: Cell<bool> = const { Cell::new(false) };
    /// The sizes of the blocks that this thread has allocated while collecting, and not freed.
    static KEPT: RefCell<HashMap<(Device, u64), u64>> = RefCell::default();
}

/// An optimizer's first update, in which it makes its state.
#[derive(Debug)]
pub struct FirstUpdate(NewBlocks);

impl FirstUpdate {
    /// Call this just before the update.
    pub fn begin() -> Self {
        Self(NewBlocks::begin(Kind::Optimizer))
    }

    /// Counts these tensors as optimizer state, at the update's own peak too.
    pub fn finish<'a>(self, state: impl IntoIterator<Item = TensorRef<'a>>) {
        let storages = state.into_iter().flat_map(TensorRef::storages);
        self.0.finish(&Vec::from_iter(storages.filter_map(block)));
    }
}

/// While this lives, it lists the blocks that this thread allocates and doesn't free again.
#[derive(Debug)]
pub struct KeptBlocks(PhantomData<*const ()>);

impl KeptBlocks {
    /// Begins with an empty list.
    pub fn begin() -> Self {
        KEPT.with_borrow_mut(HashMap::clear);
        IS_COLLECTING.set(true);
        Self(PhantomData)
    }

    /// Whether this thread's list has a block.
    pub fn any() -> bool {
        KEPT.with_borrow(|kept| !kept.is_empty())
    }

    /// Counts the blocks as the state of an optimizer that doesn't show its own.
    pub fn count_as_state(self, first: Option<FirstUpdate>) {
        drop(self);
        let kept: Vec<_> = KEPT.with_borrow_mut(|kept| {
            let storages = kept.drain().map(|((device, address), bytes)| Storage {
                device,
                is_reported: true,
                address,
                bytes,
            });
            uncounted(|| storages.filter_map(block).collect())
        });
        match first {
            Some(first) => first.0.finish(&kept),
            None => kept.into_iter().for_each(|block| {
                block.mark(Kind::Optimizer);
            }),
        }
    }
}

impl Drop for KeptBlocks {
    fn drop(&mut self) {
        IS_COLLECTING.set(false);
    }
}

#[inline]
pub(crate) fn note_allocation(device: Device, address: u64, bytes: u64) {
    if IS_COLLECTING.get() {
        KEPT.with_borrow_mut(|kept| kept.insert((device, address), bytes));
    }
}

#[inline]
pub(crate) fn note_free(device: Device, address: u64) {
    if IS_COLLECTING.get() {
        KEPT.with_borrow_mut(|kept| kept.remove(&(device, address)));
    }
}
