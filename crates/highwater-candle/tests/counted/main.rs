//! Tests under the counting allocator. It counts the whole process, so they take turns.

mod absent_weights_are_errors;
mod backward_is_attributed;
mod checkpoints_resume;
mod cures_save_memory;
mod dry_run_predicts;
mod failures_are_located;
mod fit_matches_real_peaks;
mod gradients_are_clipped;
mod model;
mod model_data_is_exact;
mod moves;
mod offload_is_quiet;
mod offload_trains_alike;
mod optimizers_are_watched;
mod results_are_unchanged;
mod unusual_training_is_alike;
mod weights_count_while_they_live;

use highwater::probe::CountingAllocator;
use highwater::status::DeviceStatus;
use highwater::{DeviceId, Tracker};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

#[allow(unsafe_code)]
fn turn() -> MutexGuard<'static, ()> {
    static TURN: LazyLock<Mutex<()>> = LazyLock::new(|| {
        // Each worker of the matrix library would allocate a buffer whenever it first gets work.
        // SAFETY: the other tests wait here, and only Rust code reads the environment.
        unsafe { std::env::set_var("RAYON_NUM_THREADS", "1") };
        Mutex::new(())
    });
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn tracked<T>(f: impl FnOnce(&Tracker) -> candle_core::Result<T>) -> T {
    let tracker = Tracker::builder()
        .device(DeviceId::Cpu)
        .publish(false)
        .build();
    let _attached = tracker.attach();
    f(&tracker).unwrap()
}

fn host(tracker: &Tracker) -> DeviceStatus {
    tracker.status().device(DeviceId::Cpu).unwrap().clone()
}

fn problems(tracker: &Tracker, kind: &str) -> u64 {
    tracker.status().problems.get(kind).copied().unwrap_or(0)
}
