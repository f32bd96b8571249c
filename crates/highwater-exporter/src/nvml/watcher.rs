//! The handle through which the exporter starts, reads and stops NVML's threads.

use super::gpu::Gpus;
use super::pause::PauseFiles;
use super::readings::{Caller, MAX_AGE, Readings};
use super::session::Session;
use super::supervisor::Supervisor;
use highwater_runtime::spawn_background;
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::time::Instant;

/// Watches the node's GPUs. Its threads end soon after it is dropped.
pub struct Watcher {
    session: Arc<Session>,
    readings: Arc<Mutex<Readings>>,
    started: Instant,
}

/// Tells whether the first readings are in.
pub struct Readiness {
    readings: Arc<Mutex<Readings>>,
    deadline: Instant,
}

impl Watcher {
    pub fn start(pause_files: PauseFiles) -> io::Result<Self> {
        let watcher = Self {
            session: Arc::default(),
            readings: Arc::default(),
            started: Instant::now(),
        };
        let (session, readings) = (watcher.session.clone(), watcher.readings.clone());
        let supervisor = Supervisor::new(session, readings, pause_files);
        spawn_background("hw-nvml", move || supervisor.run())?;
        Ok(watcher)
    }

    pub fn readiness(&self) -> Readiness {
        Readiness {
            readings: self.readings.clone(),
            deadline: self.started + MAX_AGE,
        }
    }

    /// The latest readings. This also warns about stuck threads, which can't do so themselves.
    pub fn gpus(&self) -> Gpus {
        let stuck = self.readings.lock().take_newly_stuck();
        for caller in stuck {
            let index = match caller {
                Caller::Reader(index) => Some(index),
                Caller::Supervisor => None,
            };
            tracing::warn!(
                index,
                "a call to NVML is stuck: see what nvidia-smi and dmesg say"
            );
        }
        self.readings.lock().gpus()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.session.stop();
    }
}

impl Readiness {
    /// Whether each GPU has answered, has failed, or has had its time.
    pub fn is_ready(&self) -> bool {
        Instant::now() > self.deadline || self.readings.lock().has_first_answers()
    }
}
