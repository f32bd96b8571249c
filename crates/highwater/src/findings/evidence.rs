//! What the rules know of one device, and the questions that several of them ask.

use super::framework::Framework;
use crate::accounting::blocks::kept_stacks::StackBytes;
use crate::accounting::origins::PhaseBreakdown;
use crate::accounting::position::Site;
use crate::accounting::snapshot::{FailureRecord, Snapshot};
use crate::accounting::summary::Summary;
use crate::accounting::tensors::WeightsOnDevice;
use crate::source::backtrace::StackId;
use crate::source::built_in::BuiltIn;
use highwater_status::{ExitReason, Origin, Phase};
use std::collections::BTreeMap;

pub(super) const MIB: u64 = 1 << 20;
/// A finding about the peak isn't worth a reader's time under this size.
pub(super) const FLOOR: u64 = MIB;
/// The most that a library's workspaces are taken to add in the first step.
const WORKSPACES: u64 = 128 * MIB;

/// Turns numbers into the user's words.
pub(crate) trait Places {
    /// A scope's path, or `None` outside all scopes.
    fn path(&self, scope: u32) -> Option<String>;
    /// Where the program opens a scope.
    fn scope_source(&self, scope: u32) -> Option<String>;
    /// The user's code in a stack trace.
    fn source(&self, stack: StackId) -> Option<String>;
    /// The dtype and shape of a tensor of this size.
    fn tensor(&self, bytes: u64) -> Option<String>;
}

pub(crate) struct Evidence<'a> {
    pub summary: &'a Summary,
    pub places: &'a dyn Places,
    pub weights: &'a WeightsOnDevice,
    pub framework: Framework,
    pub is_gpu: bool,
    /// Whether the job has ended.
    pub is_last: bool,
}

impl Evidence<'_> {
    /// Whether the probe reads much more than the trainer's tensors.
    pub(super) fn is_coarse(&self) -> bool {
        let probe = &self.summary.probe;
        probe.built_in == Some(BuiltIn::ResidentMemory) || probe.sees_whole_device
    }

    /// The latest failure, if the device ran out of memory in it.
    pub(super) fn out_of_memory(&self) -> Option<&FailureRecord> {
        (self.summary.failure()).filter(|failure| failure.reason == ExitReason::OutOfMemory)
    }

    /// The out-of-memory failure, unless the job has got past it.
    pub(super) fn fatal_failure(&self) -> Option<&FailureRecord> {
        let is_past = |at: &Snapshot| self.summary.history.last_finished >= Some(at.steps_before);
        (self.out_of_memory()).filter(|failure| !is_past(&failure.snapshot))
    }

    /// The moment to explain: that of running out of memory, or else the run's worst.
    pub(super) fn moment(&self) -> Option<&Snapshot> {
        (self.failing_moment().or(self.summary.worst.as_deref())).filter(|_| !self.is_coarse())
    }

    fn failing_moment(&self) -> Option<&Snapshot> {
        let moment = self.fatal_failure().map(|failure| &*failure.snapshot);
        moment.filter(|moment| !moment.is_unobserved)
    }

    /// What a sentence calls [`moment`](Self::moment).
    pub(super) fn moment_name(&self) -> &'static str {
        match self.failing_moment() {
            Some(_) => "the memory in use at the failure",
            None => "the peak",
        }
    }

    /// The highest visit of a phase, if block events divide it.
    pub(super) fn phase(&self, phase: Phase) -> Option<&PhaseBreakdown> {
        let visit = self.summary.history.phases[phase as usize].as_ref();
        visit.filter(|visit| !visit.at_peak.is_estimate)
    }

    /// The least that a finding needs, where a GPU library's first workspaces may be in its bytes.
    pub(super) fn floor_beside_workspaces(&self, is_first_work: bool) -> u64 {
        match is_first_work && self.is_gpu && self.framework.has_workspaces() {
            true => WORKSPACES,
            false => FLOOR,
        }
    }

    /// The bytes of one origin that stay all through the optimizer, if they matter to its peak.
    pub(super) fn kept_through_optimizer(&self, origin: Origin) -> Option<u64> {
        let later = self.summary.history.later_phases[Phase::Optimizer as usize].as_ref();
        let visit = later.or(self.phase(Phase::Optimizer))?;
        let floor = self.floor_beside_workspaces(later.is_none());
        let kept = visit.at_peak.origins[origin].min(visit.at_end[origin]);
        (!visit.at_peak.is_estimate && kept >= floor.max(visit.peak.allocated / 20)).then_some(kept)
    }

    /// How much lower the run's peak would be if each phase's peak fell by what `relief` gives. It
    /// is `None` if that is next to nothing, or if a failure has hidden the real peak.
    pub(super) fn saving(&self, relief: impl Fn(Phase, &PhaseBreakdown) -> u64) -> Option<u64> {
        let lowered = Phase::ALL.iter().filter_map(|&phase| {
            let visit = self.summary.history.phases[phase as usize].as_ref()?;
            Some(visit.peak.allocated.saturating_sub(relief(phase, visit)))
        });
        let peak = self.summary.lifetime_peak;
        let saving = peak.saturating_sub(lowered.max()?);
        (saving > peak / 100 && self.fatal_failure().is_none()).then_some(saving)
    }

    /// The source to which these stacks give the most weight, and that weight.
    pub(super) fn heaviest_source<'s>(
        &self,
        stacks: impl Iterator<Item = &'s StackBytes>,
        weigh: impl Fn(&StackBytes) -> u64,
    ) -> Option<(String, u64)> {
        let mut weights = BTreeMap::<String, u64>::new();
        for stack in stacks.filter(|stack| weigh(stack) > 0) {
            if let Some(source) = self.places.source(stack.stack) {
                *weights.entry(source).or_default() += weigh(stack);
            }
        }
        weights.into_iter().max_by_key(|(_, weight)| *weight)
    }

    /// Says where something was allocated: `in the forward pass, in head, at src/model.rs:8`.
    pub(super) fn place(&self, site: Site, source: Option<&str>) -> String {
        let position = site.position();
        let mut place = phase_name(position.phase, site.is_in_step()).to_owned();
        match self.places.path(position.scope) {
            Some(path) => place += &format!(", in {path}"),
            None if position.phase == Phase::Forward => place += ", outside any scope",
            None => {}
        }
        place + &source.map(|at| format!(", at {at}")).unwrap_or_default()
    }
}

/// Says in which phase something happened.
pub(super) fn phase_name(phase: Phase, is_in_step: bool) -> &'static str {
    match phase {
        Phase::Forward => "in the forward pass",
        Phase::Backward => "in the backward pass",
        Phase::Optimizer => "in the optimizer",
        Phase::Eval => "in evaluation",
        _ if is_in_step => "in steps, outside any phase",
        _ => "between steps",
    }
}

/// `part` as a share of `whole`, such as `42%`.
pub(super) fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}
