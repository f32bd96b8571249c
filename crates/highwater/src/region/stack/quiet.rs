//! A stack's part in [quiet steps](crate::region::quiet).

use super::Stack;
use crate::accounting::devices::DeviceSet;
use crate::accounting::position::ROOT;
use crate::output::spans;
use crate::region::frame::{Frame, Outcome};
use crate::region::quiet::{LentScopes, log_edge};
use highwater_status::recording::Region;
use std::num::NonZeroU64;
use std::sync::Arc;

impl Stack {
    /// Makes the step quiet, if it is the innermost region and nothing needs its scopes' readings.
    pub fn make_step_quiet(&mut self) -> Option<()> {
        let step = (self.frames.last()).filter(|frame| frame.kind == Some(Region::Step))?;
        let (job, main) = (self.job(), step.main);
        let is_wanted = job.outputs.recorder.is_some() || spans::is_wanted(Region::Scope);
        if is_wanted || job.books.devices.quick(self.devices, main) != DeviceSet::only(main) {
            return None;
        }
        let device = job.books.devices.get(main)?;
        self.boundaries.quiet_log = device.with(|account| account.make_step_quiet(self.number))?;
        self.boundaries.quiet_log.as_ref().map(drop)
    }

    #[inline]
    pub(super) fn push_quiet(&mut self, scope: u32, path_depth: u16) -> Option<NonZeroU64> {
        self.count = self.count.wrapping_add(1);
        let key = self.key() | u64::from(self.count);
        let frame = self.frames.last()?.for_quiet_scope(key, scope, path_depth);
        self.boundaries.forget_handled_failure(&frame);
        log_edge(self.boundaries.quiet_log.as_ref()?, &frame, None, &frame);
        self.boundaries.note_open(Some(&frame));
        self.frames.push(frame);
        NonZeroU64::new(key)
    }

    #[inline]
    pub(super) fn end_quiet(&mut self, frame: &Frame, outcome: Outcome<'_>) {
        let has_failed = self.boundaries.note_outcome(frame, Region::Scope, outcome);
        if let Some((log, outer)) = self.boundaries.quiet_log.as_ref().zip(self.frames.last()) {
            log_edge(log, frame, Some(has_failed), outer);
        }
    }

    pub fn take_reading(&self) {
        let main = self.job().books.devices.main();
        self.boundaries.read(DeviceSet::only(main), |_, _, _| {});
    }

    /// Lends the innermost region of a quiet step to the threads that run a pass in it.
    pub fn lend_scopes(&mut self) -> Option<LentScopes> {
        Some(LentScopes {
            log: Arc::clone(self.boundaries.quiet_log.as_ref()?),
            frames: vec![*self.frames.last()?],
            job: Arc::clone(self.job()),
            slot: self.boundaries.slot,
            names: std::mem::take(&mut self.boundaries.lent_names),
        })
    }

    /// Leaves the scopes that a pass has open.
    pub fn take_back(&mut self, mut lent: LentScopes, outcome: Outcome<'_>) {
        let has_failed = (self.boundaries).note_outcome(lent.innermost(), Region::Scope, outcome);
        lent.move_to(ROOT, has_failed);
        if Arc::ptr_eq(&lent.job, self.job()) {
            self.boundaries.lent_names = lent.names;
        }
        self.note_open();
    }
}
