//! Tests under the counting allocator. It counts the whole process, so they take turns.

mod absent_weights_are_errors;
mod backward_is_attributed;
mod checkpointing_is_alike;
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
mod steps_can_be_guards;
mod unusual_training_is_alike;
mod weights_count_while_they_live;

use highwater::status::DeviceStatus;
use highwater::{DeviceId, Tracker};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

highwater_candle::count_allocations!();

/// The lock holds the folder in `/proc` of the thread whose turn it is. A test takes one turn only,
/// since the next test waits for its thread to exit.
#[allow(unsafe_code)]
fn turn() -> MutexGuard<'static, Option<PathBuf>> {
    static TURN: LazyLock<Mutex<Option<PathBuf>>> = LazyLock::new(|| {
        // Each worker of the matrix library would allocate a buffer whenever it first gets work.
        // SAFETY: the other tests wait here, and only Rust code reads the environment.
        unsafe { std::env::set_var("RAYON_NUM_THREADS", "1") };
        Mutex::new(None)
    });
    let mut turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // A test's thread frees its own buffer of that library only as it exits, after its turn.
    let own = std::fs::canonicalize("/proc/thread-self").unwrap();
    let before = turn.replace(own.clone()).filter(|before| *before != own);
    while before.as_ref().is_some_and(|thread| thread.exists()) {
        std::thread::yield_now();
    }
    turn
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
