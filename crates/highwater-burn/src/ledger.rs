//! The weights and the optimizer state of one model, which its clones share.

use crate::booking::Booking;
use crate::device::Memory;
use crate::primitive::Extent;
use crate::weights::{self, EachWeight, Place};
use burn::module::{Module, Param, ParamId};
use burn::tensor::Tensor;
use highwater::adapter::{scope_inside, uncounted};
use highwater::{Kind, ScopeId};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::collections::HashMap;

/// The entries under one tracker.
pub(crate) struct Entries {
    /// A scope's id is good for one tracker only, and so tells trackers apart.
    tracker: ScopeId,
    pub weights: Booking,
    pub state: Booking,
    /// The bytes of optimizer state for each weight that has been updated.
    pub state_sizes: HashMap<ParamId, u64>,
    /// How many gradients the last update had.
    pub gradient_count: usize,
}

#[derive(Default)]
pub(crate) struct Ledger(Mutex<Option<Entries>>);

impl Ledger {
    /// The entries under this thread's tracker, if it has one.
    pub fn open(&self) -> Option<MappedMutexGuard<'_, Entries>> {
        let tracker = scope_inside(None, "weights")?;
        Some(MutexGuard::map(self.0.lock(), |entries| {
            entries.take_if(|entries| entries.tracker != tracker);
            entries.get_or_insert_with(|| Entries {
                tracker,
                weights: Booking::new(Kind::Parameters),
                state: Booking::new(Kind::Optimizer),
                state_sizes: HashMap::new(),
                gradient_count: 0,
            })
        }))
    }

    /// Counts the weights of `module` that have been made.
    pub fn count(&self, module: &impl Module) {
        uncounted(|| self.open().map(|mut it| weights::walk(module, &mut *it)));
    }
}

impl EachWeight for Entries {
    fn visit<const D: usize>(&mut self, _: &Place, weight: &Param<Tensor<D>>) {
        let device = weight
            .is_initialized()
            .then(|| Memory::of(&weight.device()));
        if let Some(device) = device.flatten() {
            let extent = Extent::of(&weight.base().into_dispatch());
            self.weights.count(device.id(), weight.id, extent);
        }
    }
}
