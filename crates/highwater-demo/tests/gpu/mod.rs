mod card;
mod dry_run_predicts;
mod gradients_are_clipped;
mod hooks_change_nothing;
#[path = "../../../highwater-candle/tests/counted/moves.rs"]
mod moves;
mod offload_trains_alike;
#[path = "../../../highwater-candle/tests/operations/mod.rs"]
mod operations;
mod trainer;

use candle_core::{Device, Result};
use highwater::status::DeviceStatus;
use highwater::{DeviceId, Tracker};
use std::sync::{Mutex, PoisonError};

const GPU: DeviceId = DeviceId::Cuda(0);

/// The tests take turns, since they fill the card and read its pool.
fn on_gpu(test: impl FnOnce(&Device) -> Result<()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let device = Device::new_cuda(0).expect("this test needs a GPU");
    test(&device).unwrap();
    device.synchronize().unwrap();
}

fn tracked<T>(f: impl FnOnce(&Tracker) -> Result<T>) -> Result<T> {
    let tracker = Tracker::builder().device(GPU).publish(false).build();
    let _attached = tracker.attach();
    f(&tracker)
}

fn status(tracker: &Tracker) -> DeviceStatus {
    tracker.status().device(GPU).unwrap().clone()
}

fn is_out_of_memory<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(error) if error.to_string().contains("OUT_OF_MEMORY"))
}
