//! Trouble inside a trainer: one warning for each kind, and a count.

use crate::fork::ProcessLocal;
use crate::lock::Lock;
use crate::uncounted::uncounted;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::sync::{Arc, OnceLock, Weak};

#[derive(Default)]
struct Process {
    warnings: Warnings,
    trackers: Lock<Vec<Weak<Warnings>>>,
}

static PROCESS: ProcessLocal<Process> = ProcessLocal::new();

static LISTENER: OnceLock<fn(&str)> = OnceLock::new();

/// How often each kind of trouble has come up.
#[derive(Debug, Default)]
pub struct Warnings(Lock<BTreeMap<&'static str, u64>>);

impl Warnings {
    /// Counts for one tracker. They include what [`warn_process`] reports from now on.
    pub fn for_tracker() -> Arc<Self> {
        let mut trackers = PROCESS.trackers.lock();
        let warnings = Arc::default();
        trackers.retain(|other| other.strong_count() > 0);
        trackers.push(Arc::downgrade(&warnings));
        warnings
    }

    /// Counts trouble of this kind, and prints `message` the first time.
    #[cold]
    pub fn report(&self, kind: &'static str, message: impl Display) {
        if self.count(kind) == 1 {
            print_warning(message);
        }
    }

    /// Counts trouble of this kind, and returns the new count.
    pub fn count(&self, kind: &'static str) -> u64 {
        let mut counts = self.0.lock();
        let count = counts.entry(kind).or_default();
        *count += 1;
        *count
    }

    /// The count of each kind that has come up.
    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        self.0.lock().clone()
    }
}

/// Reports trouble that concerns the whole process. Every tracker counts it, and the first message
/// of each kind is printed even if there is no tracker.
pub fn warn_process(kind: &'static str, message: impl Display) {
    for tracker in PROCESS.trackers.lock().iter().filter_map(Weak::upgrade) {
        tracker.count(kind);
    }
    PROCESS.warnings.report(kind, message);
}

/// Gives `listener` each warning that goes to a subscriber. Only the first listener counts.
pub fn copy_warnings(listener: fn(&str)) {
    let _ = LISTENER.set(listener);
}

/// Emits a `tracing` event if a subscriber wants it, and otherwise writes to standard error.
pub fn print_warning(message: impl Display) {
    uncounted(|| {
        if tracing::event_enabled!(target: "highwater", tracing::Level::WARN) {
            tracing::warn!(target: "highwater", "{message}");
            if let Some(listener) = LISTENER.get() {
                listener(&message.to_string());
            }
        } else {
            // Not `eprintln!`, which panics on a closed pipe.
            let line = format!("highwater: warning: {message}\n");
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    });
}
