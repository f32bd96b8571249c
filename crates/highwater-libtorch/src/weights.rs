//! The tensors whose gradients are model data.

use crate::allocators;
use crate::ffi::{SHIM, TensorRef};
use crate::model_data::mark;
use foldhash::fast::FixedState;
use highwater::adapter::note_gradient;
use highwater::{DeviceId, Kind};
use highwater_runtime::ShortLock;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
struct Weight {
    /// How many sets of [`Weights`] have it.
    sets: usize,
    /// Its device, name and size, while an optimizer holds it and it has never had a gradient.
    waiting: Option<Box<(DeviceId, String, u64)>>,
}

/// By the tensor's identity.
static WEIGHTS: ShortLock<HashMap<usize, Weight, FixedState>> =
    ShortLock::new(HashMap::with_hasher(FixedState::with_seed(0)));
static UNSEEN_GRADIENTS: AtomicU64 = AtomicU64::new(0);

/// Tensors whose gradients count from the moment that the backward pass stores them, for as long as
/// this set lives. It keeps no tensor alive.
#[derive(Debug, Default)]
pub struct Weights(BTreeSet<usize>);

impl Weights {
    /// Adds a tensor to the set.
    pub fn add(&mut self, weight: TensorRef<'_>) {
        if self.0.insert(weight.identity()) {
            WEIGHTS.lock().entry(weight.identity()).or_default().sets += 1;
            SHIM.get().inspect(|shim| (shim.hook_gradient)(weight));
        }
    }

    /// Adds a weight that an optimizer holds but that has no gradient. A finding names it, unless
    /// it gets one later.
    pub fn add_waiting(&mut self, weight: TensorRef<'_>, device: DeviceId, name: &str, bytes: u64) {
        self.add(weight);
        note_gradient(device, name, bytes, false);
        if let Some(known) = WEIGHTS.lock().get_mut(&weight.identity()) {
            known.waiting = Some(Box::new((device, name.to_owned(), bytes)));
        }
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        // A forked child has no tracker, and must take none of its parent's locks.
        if !highwater::is_active() {
            return;
        }
        let mut weights = WEIGHTS.lock();
        for identity in &self.0 {
            let rest = weights.remove(identity).filter(|weight| weight.sets > 1);
            weights.extend(rest.map(|mut weight| {
                weight.sets -= 1;
                (*identity, weight)
            }));
        }
    }
}

/// Whether a set of [`Weights`] has this tensor.
pub fn is_weight(tensor: TensorRef<'_>) -> bool {
    WEIGHTS.lock().contains_key(&tensor.identity())
}

/// Notes that `tensor` has got a gradient. Returns whether it is a weight.
pub fn note_gradient_of(tensor: TensorRef<'_>) -> bool {
    let waiting = (WEIGHTS.lock().get_mut(&tensor.identity())).map(|weight| weight.waiting.take());
    if let Some((device, name, bytes)) = waiting.as_ref().and_then(Option::as_deref) {
        note_gradient(*device, name, *bytes, true);
    }
    waiting.is_some()
}

/// Notes a gradient whose block isn't in sight, as that of a Python subclass isn't.
pub fn note_unseen_gradient() {
    UNSEEN_GRADIENTS.fetch_add(1, Relaxed);
}

/// How many such gradients there have been.
pub fn unseen_gradients() -> u64 {
    UNSEEN_GRADIENTS.load(Relaxed)
}

pub(crate) fn gradient_stored(weight: TensorRef<'_>, gradient: TensorRef<'_>) {
    allocators::read_if_record();
    if note_gradient_of(weight)
        && !mark(gradient, Kind::Gradients)
        && gradient.storages().next().is_none()
    {
        note_unseen_gradient();
    }
}
