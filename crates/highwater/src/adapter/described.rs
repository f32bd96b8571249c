//! Described stretches: the few in which an adapter tells what each block holds.

use crate::accounting::fold::entry::Note;
use crate::region::job::Job;
use crate::region::thread::current_job;
use highwater_status::Phase;

/// Whether the adapter should [describe](super::Block::describe) the blocks of the running step, or
/// of this time between steps. Ask just inside each step, and at each forward pass outside steps.
///
/// The answer holds for the whole stretch. It is true until two steps in a row have finished, again
/// after the model or the optimizer's state has changed, and for the first evaluations.
pub fn is_described() -> bool {
    let ask = |job: &Job| {
        let main = job.books.devices.get(job.books.devices.main())?;
        let (is_described, is_news) =
            main.with(|account| job.books.described.lock().decide(account))?;
        if is_news {
            note(job, Note::Described);
        }
        Some(is_described)
    };
    current_job().and_then(|job| ask(&job)) == Some(true)
}

/// Tells that every block which the running step has read has been described in it. The others
/// that were alive all through the step then count as unread. Call it just before the step ends.
pub fn note_all_reads_described() {
    if let Some(job) = current_job() {
        note(&job, Note::AllReadsDescribed);
    }
}

/// Tells the batch size of a forward pass that is beginning, in any stretch. The stretch gets the
/// largest one, and that of an evaluation only if it has no other.
pub fn note_batch(size: u64) {
    note_ranked_batch(size, crate::current_phase() != Some(Phase::Eval));
}

pub(super) fn note_ranked_batch(size: u64, is_training: bool) {
    if let Some(job) = current_job() {
        note(&job, Note::Batch { is_training, size });
    }
}

fn note(job: &Job, note: Note) {
    for (_, device) in job.books.devices.iter() {
        device.with(|account| account.note(note));
    }
}
