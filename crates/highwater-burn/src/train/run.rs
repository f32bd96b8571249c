//! What the clones of a model know of the `Learner` that trains them.

use crate::session::{self, Purpose, Running};
use highwater::Tracker;
use parking_lot::Mutex;
use std::sync::Arc;
use std::thread::{self, ThreadId};

#[derive(Default)]
struct Run {
    /// The thread of the training loop. With several devices, other threads run the passes.
    home: Option<ThreadId>,
    /// Set while `launch` runs.
    tracker: Option<Tracker>,
}

/// One clone's share in the run.
#[derive(Clone, Default)]
pub(crate) struct Member(Arc<Mutex<Run>>);

impl Member {
    pub fn begin_launch(&self, tracker: Tracker) {
        *self.0.lock() = Run {
            home: Some(thread::current().id()),
            tracker: Some(tracker),
        };
    }

    pub fn end_launch(&self) {
        *self.0.lock() = Run::default();
    }

    /// The tracker for a thread that the `Learner` has started.
    pub fn tracker(&self) -> Option<Tracker> {
        self.0.lock().tracker.clone().or_else(Tracker::current)
    }

    /// The `Learner` first forks the model on the thread of its loop.
    pub fn note_fork(&self) {
        self.is_at_home();
    }

    pub fn is_at_home(&self) -> bool {
        let here = thread::current().id();
        *self.0.lock().home.get_or_insert(here) == here
    }

    /// Inside `launch`, a record is loaded only to resume.
    pub fn note_load(&self) {
        if self.0.lock().tracker.is_some() {
            highwater::warn(
                "resumed",
                "the optimizer's state from the checkpoint can't be seen before the first update, \
                 so in the first step it counts as `setup` and not as model data",
            );
        }
    }
}

/// The `Learner` can't recover from a failed step, since the new weights hold its error. It only
/// notices later, if at all, so the job ends here.
pub(crate) fn end_step(running: Running) {
    if let (Err(error), Some(tracker)) = (running.end(), Tracker::current()) {
        tracker.fail(&error);
    }
}

pub(crate) fn end_updated_step() {
    if session::purpose() == Some(Purpose::LearnerStep { is_updated: true }) {
        end_step(Running::resume());
    }
}

/// The `Learner` updates a clone of the model, and then drops the old one. That ends the step.
impl Drop for Member {
    fn drop(&mut self) {
        end_updated_step();
    }
}
