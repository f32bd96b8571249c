//! Quiet steps, whose scopes take no readings. A boundary then only moves the thread's site, notes
//! the scope in `last.bin`, and joins the block events, from which the fold works out the rows.

use super::boundary::note_open;
use super::frame::Frame;
use super::job::Job;
use crate::accounting::fold::entry::ScopeEdge;
use crate::accounting::log::Log;
use crate::accounting::names::NameCache;
use crate::accounting::position::ROOT;
use std::sync::Arc;

/// Logs the start or the end of a scope, after which the thread is in the region `inside`.
#[inline]
pub(super) fn log_edge(log: &Log, scope: &Frame, end: Option<bool>, inside: &Frame) {
    let edge = ScopeEdge {
        site: scope.site,
        thread: (scope.key >> 32) as u32,
        path_depth: scope.context.path_depth,
        is_end: end.is_some(),
        has_failed: end == Some(true),
    };
    log.pass_edge(edge, inside.site);
}

/// The scopes of a pass that other threads run for a quiet step's own, while that one waits.
pub(crate) struct LentScopes {
    pub job: Arc<Job>,
    pub(super) log: Arc<Log>,
    pub(super) slot: Option<usize>,
    pub(super) names: NameCache,
    /// The region that the step's thread has open, and then the open scopes by their depths.
    pub(super) frames: Vec<Frame>,
}

impl LentScopes {
    pub fn innermost(&self) -> &Frame {
        &self.frames[self.frames.len() - 1]
    }

    /// Leaves and enters scopes until those of this path are open, and the calling thread is there.
    pub fn move_to(&mut self, scope: u32, has_failed: bool) {
        self.reach(scope, has_failed);
        note_open(&self.job, &self.names, self.slot, Some(self.innermost()));
    }

    fn reach(&mut self, scope: u32, has_failed: bool) {
        let depth = self.names.learn(&self.job.books.names, scope).unwrap_or(0);
        let is_open = |frame: &Frame| frame.context.scope == scope;
        if depth == 0 || self.frames.get(usize::from(depth)).is_some_and(is_open) {
            for place in (usize::from(depth) + 1..self.frames.len()).rev() {
                let (scope, outer) = (&self.frames[place], &self.frames[place - 1]);
                log_edge(&self.log, scope, Some(has_failed), outer);
            }
            return self.frames.truncate(usize::from(depth) + 1);
        }
        self.reach(self.names.parent(scope).unwrap_or(ROOT), has_failed);
        let frame = self.frames[0].for_quiet_scope(self.frames[0].key, scope, depth);
        log_edge(&self.log, &frame, None, &frame);
        self.frames.push(frame);
    }
}
