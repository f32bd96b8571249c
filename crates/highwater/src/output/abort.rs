//! Lets the recordings be finished while the process aborts.
//!
//! The aborting thread is in a signal handler, so it only sets a flag and sleeps. The threads that
//! write recordings see the flag at their next round.

use highwater_runtime::ProcessLocal;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

const NAP: Duration = Duration::from_millis(10);
/// The wait has a limit, because the aborting thread may hold a lock that a writer needs.
const MAX_NAPS: u32 = 200;

#[derive(Default)]
struct Process {
    is_aborting: AtomicBool,
    unfinished: AtomicUsize,
}

static PROCESS: ProcessLocal<Process> = ProcessLocal::new();

/// An abort waits for this value to be dropped.
pub(super) struct UnfinishedRecording(&'static Process);

impl UnfinishedRecording {
    pub fn new() -> Self {
        PROCESS.unfinished.fetch_add(1, SeqCst);
        Self(&PROCESS)
    }

    pub fn is_process_aborting(&self) -> bool {
        self.0.is_aborting.load(SeqCst)
    }
}

impl Drop for UnfinishedRecording {
    fn drop(&mut self) {
        self.0.unfinished.fetch_sub(1, SeqCst);
    }
}

/// Waits up to two seconds for all recordings to be finished. A signal handler may call this.
pub(crate) fn finish_recordings() {
    let Some(process) = PROCESS.get() else {
        return;
    };
    process.is_aborting.store(true, SeqCst);
    (0..MAX_NAPS)
        .take_while(|_| process.unfinished.load(SeqCst) > 0)
        .for_each(|_| std::thread::sleep(NAP));
}
