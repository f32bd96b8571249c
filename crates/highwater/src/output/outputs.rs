//! The outputs of one tracker.

use super::evidence_file::NewestEvidence;
use super::feed::{Hiding, StatusFeed, Urgency};
use super::identity::Identity;
use super::last_state::note_status;
use super::lasting_copy::LastingCopy;
use super::publisher::Publisher;
use super::recorder::Recorder;
use crate::accounting::books::Books;
use highwater_runtime::{BackgroundThread, Lock, Warnings};
use highwater_status::last_state::LastStateWriter;
use highwater_status::{directory, unix_now};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long an ending job waits for each of its files, and a thread that was refused memory for all.
const PATIENCE: Duration = Duration::from_secs(5);
/// The waits after refusals stop while they add up to more than this, plus a hundredth of the job's time.
const REFUSAL_ALLOWANCE: Duration = Duration::from_millis(100);

pub(crate) struct Outputs {
    pub identity: Identity,
    /// What `last.bin` holds.
    pub last_state: Option<Arc<LastStateWriter>>,
    pub recorder: Option<Arc<Recorder>>,
    pub hiding: Arc<Hiding>,
    publisher: Option<Publisher>,
    lasting_copy: Option<LastingCopy>,
    began: Instant,
    waited_after_refusals: Lock<Duration>,
}

impl Outputs {
    /// Publishes to `status_dir`, if there is one. Nothing is written before [`start`](Self::start).
    pub fn new(
        identity: Identity,
        status_dir: Option<PathBuf>,
        recorder: Option<Recorder>,
    ) -> Self {
        let may_be_cleared = status_dir == directory::default_roots().pop();
        let state_root = may_be_cleared.then(directory::state_root).flatten();
        let hiding = Arc::<Hiding>::default();
        Self {
            identity,
            last_state: LastStateWriter::new().ok().map(Arc::new),
            recorder: recorder.map(Arc::new),
            publisher: status_dir.map(|root| Publisher::new(root, Arc::clone(&hiding))),
            lasting_copy: state_root.map(|root| LastingCopy::new(root, Arc::clone(&hiding))),
            hiding,
            began: Instant::now(),
            waited_after_refusals: Lock::default(),
        }
    }

    pub fn start(
        &self,
        feed: &StatusFeed,
        evidence: &Arc<NewestEvidence>,
        books: &Books,
        warnings: &Arc<Warnings>,
    ) {
        if let Some(recorder) = &self.recorder {
            let (feed, last_state) = (Arc::clone(feed), self.last_state.clone());
            recorder.start(
                &self.identity,
                feed,
                evidence,
                last_state,
                &books.names,
                warnings,
            );
        }
        if let Some(lasting_copy) = &self.lasting_copy {
            lasting_copy.start(Arc::clone(feed), evidence);
        }
        if let Some(publisher) = &self.publisher {
            publisher.start(
                Arc::clone(feed),
                evidence,
                self.last_state.clone(),
                warnings,
            );
        }
    }

    fn threads(&self) -> impl Iterator<Item = (&BackgroundThread, &Urgency)> {
        let threads = [
            (self.publisher.as_ref()).map(|it| (&*it.thread, &*it.urgency)),
            (self.recorder.as_ref()).map(|it| (&*it.thread, &it.urgency)),
            (self.lasting_copy.as_ref()).map(|it| (&*it.thread, &*it.urgency)),
        ];
        threads.into_iter().flatten()
    }

    /// Has the status written now, and doesn't wait for it.
    pub fn publish_now(&self) {
        if let Some(publisher) = &self.publisher {
            publisher.thread.wake();
        }
    }

    /// Brings `last.bin` up to a status that was just taken, so that it is never the older of the
    /// two. It would otherwise stand still in a long scope.
    pub fn note_status(&self, books: &Books, taken_at: f64) {
        let Some(writer) = &self.last_state else {
            return;
        };
        for (index, device) in books.devices.iter() {
            device.with(|account| note_status(writer, index, device.id(), account, &books.names));
        }
        writer.set_status_time(taken_at);
    }

    /// Has all files written after the host has refused this thread `bytes`, and waits briefly for
    /// them. This runs inside the allocator, and allocates nothing.
    pub fn note_refusal(&self, thread_slot: Option<usize>, bytes: u64) {
        if let Some(writer) = &self.last_state {
            writer.set_refused(thread_slot, bytes, unix_now());
        }
        let mut waited = self.waited_after_refusals.lock();
        // A program that handles refusals in a loop must not be slowed down.
        if *waited > REFUSAL_ALLOWANCE + self.began.elapsed() / 100 {
            return;
        }
        let began = Instant::now();
        // The first status doesn't wait for the sources of blocks, which can take long to look up.
        for _ in 0..2 {
            for (thread, urgency) in self.threads() {
                urgency.note_refusal();
                thread.wake();
            }
            for (thread, _) in self.threads() {
                thread.wait_until_resting(PATIENCE.saturating_sub(began.elapsed()));
            }
        }
        *waited += began.elapsed();
    }

    /// Has the last status and the rest of the recording written, and waits briefly for them.
    pub fn finish(&self) {
        self.threads().for_each(|(thread, _)| thread.stop());
        (self.threads()).for_each(|(thread, _)| thread.wait_until_done(PATIENCE));
    }
}
