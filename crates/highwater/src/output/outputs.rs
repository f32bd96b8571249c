//! The outputs of one tracker.

use super::identity::Identity;
use super::publisher::Publisher;
use super::recorder::Recorder;
use highwater_status::black_box::BlackBox;
use std::sync::Arc;
use std::time::Duration;

/// How long an ending job waits for each of its files.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Outputs {
    pub identity: Identity,
    /// What `last.bin` holds.
    pub last_state: Option<Arc<BlackBox>>,
    pub publisher: Option<Publisher>,
    pub recorder: Option<Arc<Recorder>>,
}

impl Outputs {
    /// Has the status written now, and doesn't wait for it.
    pub fn publish_now(&self) {
        if let Some(publisher) = &self.publisher {
            publisher.thread.wake();
        }
    }

    /// Has the last status and the rest of the recording written, and waits briefly for them.
    pub fn finish(&self) {
        let publisher = self.publisher.as_ref().map(|publisher| &publisher.thread);
        let recorder = self.recorder.as_ref().map(|recorder| &recorder.thread);
        let threads = || publisher.into_iter().chain(recorder);
        threads().for_each(|thread| thread.stop());
        threads().for_each(|thread| thread.wait_until_done(PATIENCE));
    }
}
