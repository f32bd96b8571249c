//! Connects a process's trackers to an exporter inside it, since neither crate knows the other.
//!
//! A status passes as the contents of a status file, just as it does between processes.

use crate::fork::{ProcessLocal, ProcessMark};
use crate::lock::Lock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// How many ended trackers an embedded exporter can still show.
const KEEP_ENDED: usize = 64;

/// A tracker, as an exporter sees it.
pub trait StatusSource: Send + Sync {
    /// The trainer's id.
    fn id(&self) -> &str;

    /// Its status now, or `None` once it has ended.
    fn status_json(&self) -> Option<Vec<u8>>;
}

#[derive(Default)]
struct Registry {
    live: Lock<Vec<Weak<dyn StatusSource>>>,
    /// The ids and last statuses of trackers that have ended, oldest first.
    ended: Lock<Vec<(String, Vec<u8>)>>,
    exporters: AtomicUsize,
}

static REGISTRY: ProcessLocal<Registry> = ProcessLocal::new();

/// Makes a tracker known.
pub fn register(source: Weak<dyn StatusSource>) {
    let mut live = REGISTRY.live.lock();
    live.retain(|source| source.strong_count() > 0);
    live.push(source);
}

/// Keeps the last status of a tracker that has ended, if an exporter is embedded.
pub fn retire(id: &str, status_json: impl FnOnce() -> Vec<u8>) {
    if is_embedded() {
        let mut ended = REGISTRY.ended.lock();
        if ended.len() == KEEP_ENDED {
            ended.remove(0);
        }
        ended.push((id.to_owned(), status_json()));
    }
}

/// The status of each live tracker in this process, taken now, and of those that ended lately.
pub fn statuses() -> Vec<Vec<u8>> {
    let live = REGISTRY.live.lock().clone();
    let live: Vec<Arc<dyn StatusSource>> = live.iter().filter_map(Weak::upgrade).collect();
    let mut taken: Vec<_> = (live.iter())
        .filter_map(|source| Some((source.id(), source.status_json()?)))
        .collect();
    let ended = REGISTRY.ended.lock();
    // A tracker may have ended since its status was taken.
    taken.retain(|(id, _)| ended.iter().all(|(ended, _)| ended != id));
    let taken = taken.into_iter().map(|(_, status)| status);
    (taken.chain(ended.iter().map(|(_, status)| status.clone()))).collect()
}

/// While one of these lives, this process's trackers mark their status as `embedded`.
#[derive(Debug)]
pub struct Embedded(ProcessMark);

impl Embedded {
    /// Notes that an exporter has started.
    pub fn begin() -> Self {
        REGISTRY.exporters.fetch_add(1, Relaxed);
        Self(ProcessMark::current())
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if self.0.is_current() {
            REGISTRY.exporters.fetch_sub(1, Relaxed);
        }
    }
}

/// Whether an exporter is embedded in this process.
pub fn is_embedded() -> bool {
    REGISTRY.exporters.load(Relaxed) > 0
}
