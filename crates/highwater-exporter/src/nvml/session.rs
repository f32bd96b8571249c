//! The exporter's one connection to NVML, which the supervisor opens and all readers use.
//!
//! NVML counts how often a process has initialized it, and keeps its devices open and its picture
//! of them until that count is zero again. A connection for each thread could therefore neither
//! release the GPUs nor find one again after its reset.

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use parking_lot::{Condvar, Mutex, RwLock};
use std::time::Duration;

/// How long [`Session::close`] waits for calls under way. Readers start no new call meanwhile.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Session {
    /// A reader holds the read lock during its calls, so NVML is never shut down under one.
    nvml: RwLock<Option<Nvml>>,
    control: Mutex<Control>,
    changed: Condvar,
}

#[derive(Default)]
struct Control {
    round: Round,
    stopped: bool,
}

/// Counts the times that the supervisor has told the readers to try again.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Round(u64);

impl Session {
    /// Initializes NVML, which must be closed, and returns the number of GPUs.
    pub fn open(&self) -> Result<u32, NvmlError> {
        let nvml = Nvml::init()?;
        let count = nvml.device_count()?;
        *self.nvml.write() = Some(nvml);
        Ok(count)
    }

    /// Shuts NVML down. Returns false if a call that doesn't return keeps it open.
    pub fn close(&self) -> bool {
        let Some(mut guard) = self.nvml.try_write_for(CLOSE_TIMEOUT) else {
            return false;
        };
        let nvml = guard.take();
        // The shutdown can be slow, and no reader should wait for it.
        drop(guard);
        drop(nvml);
        true
    }

    /// Runs `calls` if NVML is open.
    pub fn with<T>(&self, calls: impl FnOnce(&Nvml) -> T) -> Option<T> {
        self.nvml.read().as_ref().map(calls)
    }

    pub fn round(&self) -> Round {
        self.control.lock().round
    }

    /// Wakes every reader.
    pub fn start_round(&self) {
        self.control.lock().round.0 += 1;
        self.changed.notify_all();
    }

    /// Makes every thread end at its next [`Session::wait`].
    pub fn stop(&self) {
        self.control.lock().stopped = true;
        self.changed.notify_all();
    }

    /// Waits until `time` has passed or a round after `round` has started. Returns false if the
    /// thread should end.
    pub fn wait(&self, round: Round, time: Duration) -> bool {
        let mut control = self.control.lock();
        let unchanged = |control: &mut Control| !control.stopped && control.round == round;
        self.changed.wait_while_for(&mut control, unchanged, time);
        !control.stopped
    }
}
