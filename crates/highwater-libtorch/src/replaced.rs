//! Tells an adapter whose model data has been freed, so that it can look for what has replaced it.
//! That spares it a search of all weights in each step.

use crate::ffi::{Device, TensorRef};
use crate::sync::lock;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

type Owners = Mutex<BTreeSet<usize>>;
/// The list of the thread that watches a block, and the block's owner.
type Watch = (Weak<Owners>, usize);

static WATCHED: Mutex<BTreeMap<(Device, u64), Watch>> = Mutex::new(BTreeMap::new());
/// A bit for each hash that a watched address has ever had. It keeps nearly all frees from taking the
/// lock, and is small enough to stay in the processor's cache.
static MAY_BE_WATCHED: [AtomicU8; 1 << 12] = [const { AtomicU8::new(0) }; 1 << 12];

thread_local! {
    static REPLACED: Arc<Owners> = Arc::default();
}

/// The byte of an address, and its bit in that.
fn flag_of(address: u64) -> (&'static AtomicU8, u8) {
    let hash = address.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 49;
    (&MAY_BE_WATCHED[hash as usize / 8], 1 << (hash % 8))
}

/// Once a block of `tensor` is freed, this thread's [`take_replaced`] returns `owner`.
pub fn watch_for_replacement(tensor: TensorRef<'_>, owner: usize) {
    for storage in tensor.storages().filter(|storage| storage.is_reported) {
        let list = REPLACED.with(Arc::downgrade);
        lock(&WATCHED).insert((storage.device, storage.address), (list, owner));
        let (flags, bit) = flag_of(storage.address);
        flags.fetch_or(bit, Relaxed);
    }
}

/// The owners of this thread's watched blocks that have been freed since the last call.
pub fn take_replaced() -> BTreeSet<usize> {
    REPLACED.with(|owners| std::mem::take(&mut *lock(owners)))
}

/// Whether [`take_replaced`] has an owner to return.
pub fn has_replaced() -> bool {
    REPLACED.with(|owners| !lock(owners).is_empty())
}

pub(crate) fn note_free(device: Device, address: u64) {
    let (flags, bit) = flag_of(address);
    if flags.load(Relaxed) & bit != 0
        && let Some((list, owner)) = lock(&WATCHED).remove(&(device, address))
        && let Some(list) = list.upgrade()
    {
        lock(&list).insert(owner);
    }
}
