//! Quiet steps, for an adapter whose allocator reports every block.

use super::regions::ScopeId;
use crate::accounting::position::ROOT;
use crate::region::frame::Outcome;
use crate::region::quiet::LentScopes;
use crate::region::thread::with_stack;
use highwater_runtime::uncounted;
use std::fmt::{self, Debug, Display};

/// Lets the scopes of the step that has just begun go without readings, which makes them several
/// times cheaper. Their figures are worked out from the blocks when someone asks, so call this only
/// if the main device's blocks add up to what its probe reads.
///
/// Returns false, and the step is measured as usual, if a recording, a subscriber, a watch, a second
/// device or another thread needs the readings.
pub fn make_step_quiet() -> bool {
    with_stack(|stack| stack.make_step_quiet()).is_some()
}

/// Reads the main device. Call this in a quiet step once the device has reached a new record, so
/// that the record outlasts a kill.
pub fn take_reading() {
    with_stack(|stack| {
        stack.take_reading();
        Some(())
    });
}

/// The scopes of a quiet step's backward pass, which any thread may move through.
///
/// It takes no lock under which Highwater calls a probe, so an allocator may move it just before it
/// reports a block. The thread that has begun it must wait meanwhile, and must end it.
pub struct QuietPass(LentScopes);

impl QuietPass {
    /// Returns `None` unless this thread is in a quiet step.
    pub fn begin() -> Option<Self> {
        with_stack(|stack| stack.lend_scopes()).map(Self)
    }

    /// Goes to a scope of the forward pass, or out of all. The calling thread's blocks count there.
    pub fn move_to(&mut self, scope: Option<ScopeId>) {
        let scope = scope.filter(|scope| scope.tracker == self.0.job.serial);
        uncounted(|| {
            self.0
                .move_to(scope.map_or(ROOT, |scope| scope.name), false)
        });
    }

    /// Leaves the open scopes. With an `error`, the innermost one is named as its place.
    pub fn end(self, error: Option<&(impl Display + Debug)>) {
        let outcome = error.map_or(Outcome::Dropped, |error| Outcome::Failed(error, error));
        with_stack(|stack| {
            stack.take_back(self.0, outcome);
            Some(())
        });
    }
}

impl Debug for QuietPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuietPass").finish_non_exhaustive()
    }
}
