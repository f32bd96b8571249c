//! Reads the memory at each kernel launch. cubecl keeps no peak and tells of no free, but a kernel's
//! inputs and outputs are all alive when it is launched.

use super::gauge::{Gauge, Position};
use burn_fusion::observer::{BlockOperations, FusionObservation, FusionObserver};
use burn_fusion::stream::StreamId;
use burn_ir::OperationIr;
use cubecl_runtime::logging::{LaunchObservation, LaunchObserver};
use parking_lot::Mutex;
use std::sync::Arc;

static OBSERVED: Mutex<Vec<&'static Gauge>> = Mutex::new(Vec::new());
/// cubecl has one slot for an observer. Highwater holds it only while `OBSERVED` isn't empty, so
/// the slot never changes while a launch waits for a reading. This is locked before `OBSERVED`.
static SLOT: Mutex<Option<(LaunchObservation, FusionObservation)>> = Mutex::new(None);

struct Observer;

impl LaunchObserver for Observer {
    fn launched(&self, _kernel: &'static str) {
        // Autotune's trials run on a device's own thread, which mustn't wait for a device. Their
        // scratch memory isn't the model's either.
        let thread = std::thread::current();
        if !thread.name().is_some_and(|name| name.starts_with("DSD-")) {
            OBSERVED.lock().iter().for_each(|gauge| gauge.read());
        }
    }
}

impl FusionObserver for Observer {
    fn registered(&self, _: &OperationIr) {}

    /// A block that spans a border counts toward the layer in which it begins.
    fn block_starts(&self, block: BlockOperations<'_>) {
        let outputs = block.iter().flat_map(OperationIr::outputs);
        if let Some(tensor) = outputs.map(|output| output.id.value()).min() {
            let stream = StreamId::current();
            (OBSERVED.lock().iter()).for_each(|gauge| gauge.pass(Position { stream, tensor }));
        }
    }

    fn block_ran(&self) {}
}

/// Keeps one device observed.
pub(crate) struct Observing(&'static Gauge);

impl Observing {
    pub(super) fn begin(gauge: &'static Gauge) -> Self {
        let mut slot = SLOT.lock();
        slot.get_or_insert_with(|| {
            let observer = Arc::new(Observer);
            (
                LaunchObservation::new(observer.clone()),
                FusionObservation::new(observer),
            )
        });
        OBSERVED.lock().push(gauge);
        Self(gauge)
    }
}

impl Drop for Observing {
    fn drop(&mut self) {
        let mut slot = SLOT.lock();
        let mut observed = OBSERVED.lock();
        if let Some(place) = observed.iter().position(|it| std::ptr::eq(*it, self.0)) {
            observed.remove(place);
        }
        let is_last = observed.is_empty();
        drop(observed);
        slot.take_if(|_| is_last);
    }
}
