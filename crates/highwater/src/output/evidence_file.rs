//! Decides when a folder's evidence is written anew.

use highwater_runtime::Lock;
use highwater_status::evidence::Evidence;
use highwater_status::folder::Folder;
use highwater_status::{Failure, Status};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The wait between two writes grows with the run's length, up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// Writes stop while they add up to more than this, plus a hundredth of the job's time. That
/// concerns a trainer with very large traces, or one that fails in a loop.
const ALLOWANCE: Duration = Duration::from_millis(500);

/// The evidence of a tracker's newest status.
#[derive(Default)]
pub(crate) struct NewestEvidence(Lock<(Arc<Evidence>, bool)>);

impl NewestEvidence {
    pub fn get(&self) -> Arc<Evidence> {
        Arc::clone(&self.0.lock().0)
    }

    /// Nothing replaces the evidence that `is_last`. A status that was under way may end later.
    pub(super) fn set(&self, evidence: Evidence, is_last: bool) {
        let mut newest = self.0.lock();
        if !newest.1 {
            *newest = (Arc::new(evidence), is_last);
        }
    }
}

pub(super) struct EvidenceFile {
    newest: Arc<NewestEvidence>,
    max_bytes: u64,
    began: Instant,
    spent: Duration,
    /// What the file holds, when it was written, and the failures that it tells of.
    written: Option<(Arc<Evidence>, Instant, Vec<Failure>)>,
}

impl EvidenceFile {
    pub fn new(newest: &Arc<NewestEvidence>, max_bytes: u64) -> Self {
        Self {
            newest: Arc::clone(newest),
            max_bytes,
            began: Instant::now(),
            spent: Duration::ZERO,
            written: None,
        }
    }

    /// Writes the evidence into a folder that has just been made.
    pub fn fill(&mut self, folder: &Folder, status: &Status) {
        self.written = None;
        self.write_if_due(folder, status);
    }

    /// Writes a status, and then the evidence if that is due. The status matters more, and the
    /// process may end before the larger file is written.
    pub fn write_with(&mut self, folder: &Folder, status: &Status) -> io::Result<()> {
        (folder.write(status)).inspect(|()| self.write_if_due(folder, status))
    }

    fn write_if_due(&mut self, folder: &Folder, status: &Status) {
        let (evidence, age) = (self.newest.get(), self.began.elapsed());
        let failures = status.devices.iter().filter_map(|it| it.failure.as_ref());
        let is_due = self.written.as_ref().is_none_or(|(written, at, told)| {
            let is_wanted = at.elapsed() >= LONGEST_WAIT.min(age / 4) || !failures.clone().eq(told);
            let is_affordable = self.spent <= ALLOWANCE + age / 100;
            (status.exit.is_some() || is_wanted && is_affordable) && *written != evidence
        });
        if is_due {
            let began = Instant::now();
            // The status warns of a directory that can't be written.
            let is_written = folder.write_evidence(&evidence, self.max_bytes).is_ok();
            let evidence = if is_written { evidence } else { Arc::default() };
            self.written = Some((evidence, began, failures.cloned().collect()));
            self.spent += began.elapsed();
        }
    }
}
