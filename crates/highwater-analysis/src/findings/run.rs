//! One device's evidence, and the questions that several rules ask of it.

use crate::plan::{Plan, Room};
use crate::replay::{Life, Lives, Replay};
use crate::words::advice::Advice;
use crate::words::cures::Cures;
use crate::words::text::{layer, percent};
use highwater_status::evidence::{DeviceEvidence, Evidence, Tensor, Trace, TraceKind};
use highwater_status::measurements::{FailedMoment, Framework, Measurements, PhaseVisit};
use highwater_status::text::size;
use highwater_status::{DeviceId, ExitReason, Location, Moment, Phase};

pub(super) const MIB: u64 = 1 << 20;
/// A finding about the peak isn't worth a reader's time under this size.
pub(super) const FLOOR: u64 = MIB;
/// The most that a library's workspaces are taken to add in the first step.
const WORKSPACES: u64 = 128 * MIB;

pub(super) struct Run<'a> {
    pub evidence: &'a Evidence,
    pub device: &'a DeviceEvidence,
    pub measured: &'a Measurements,
    plan: Option<Plan<'a>>,
}

impl<'a> Run<'a> {
    pub fn new(evidence: &'a Evidence, device: &'a DeviceEvidence) -> Self {
        Self {
            evidence,
            device,
            measured: &device.measurements,
            plan: Plan::of(evidence, device, None).ok(),
        }
    }

    pub fn cures(&self) -> &'static Cures {
        Cures::of(self.measured.framework)
    }

    pub fn advice(&self) -> &'static Advice {
        Advice::of(self.measured)
    }

    pub fn plan(&self) -> Option<&Plan<'a>> {
        self.plan.as_ref()
    }

    pub fn replay(&self) -> Option<&Replay<'a>> {
        Some(&self.plan()?.replay)
    }

    pub fn replayed_peak(&self) -> Option<u64> {
        Some(self.plan()?.own_peak())
    }

    /// How much of the device the tensors can have.
    pub fn room(&self) -> Option<u64> {
        Some(Room::of(self.device, None)?.bytes)
    }

    /// The latest finished step that has a trace.
    pub fn usual_step(&self) -> Option<&Lives> {
        let finished = self.measured.last_finished_step;
        (self.replay()?.stretches().iter()).rfind(|it| it.step.is_some() && it.step <= finished)
    }

    /// The user's code that allocated a block.
    pub fn source(&self, life: &Life) -> Option<String> {
        self.evidence
            .sources
            .get(life.block?.source? as usize)
            .cloned()
    }

    pub fn tensor(&self, life: &Life) -> Option<&'a Tensor> {
        life.tensor(self.evidence)
    }

    /// Whether the backward pass frees each layer's activations as it goes, and adds gradients in place.
    pub fn is_libtorch(&self) -> bool {
        self.measured.framework.is_libtorch()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.device.device != DeviceId::Cpu
    }

    /// Whether the framework's first step allocates workspaces that then stay, as cuBLAS's do.
    pub fn has_workspaces(&self) -> bool {
        [Framework::PyTorch, Framework::Tch, Framework::Burn].contains(&self.measured.framework)
    }

    /// Whether a backward pass or an optimizer has been seen.
    pub fn is_training(&self) -> bool {
        self.has_visited([Phase::Backward, Phase::Optimizer])
    }

    /// Whether a model has run, and nothing has trained it.
    pub fn is_inference(&self) -> bool {
        self.has_visited([Phase::Forward, Phase::Eval]) && !self.is_training()
    }

    fn has_visited(&self, phases: [Phase; 2]) -> bool {
        phases
            .iter()
            .any(|it| self.measured.phases.contains_key(it))
    }

    /// The latest failure, if the device ran out of memory in it.
    pub fn out_of_memory(&self) -> Option<&FailedMoment> {
        (self.measured.failure.as_ref()).filter(|it| it.reason == ExitReason::OutOfMemory)
    }

    /// The out-of-memory failure, unless the job has got past it.
    pub fn fatal_failure(&self) -> Option<&FailedMoment> {
        self.out_of_memory().filter(|_| self.measured.ran_out())
    }

    /// The moment to explain: that of running out of memory, or else the run's worst.
    pub fn moment(&self) -> Option<&Moment> {
        let moment = self.failing_moment().or(self.measured.worst.as_ref());
        moment.filter(|_| !self.measured.is_coarse)
    }

    fn failing_moment(&self) -> Option<&Moment> {
        let moment = self.fatal_failure().map(|failure| &failure.moment);
        moment.filter(|moment| !moment.at_least)
    }

    /// The trace that holds [`moment`](Self::moment).
    pub fn trace_of_moment(&self) -> Option<&'a Trace> {
        let kind = (self.failing_moment()).map_or(TraceKind::Worst, |_| TraceKind::Failed);
        let moment = self.moment()?;
        (self.device.trace(kind))
            .filter(|trace| (trace.step, trace.steps_before) == (moment.step, moment.steps_before))
    }

    /// `bytes` as a share of [`moment`](Self::moment), such as `42% of the peak`.
    pub fn share(&self, bytes: u64) -> String {
        let whole = self.moment().map_or(0, |moment| moment.allocated);
        let name = match self.failing_moment() {
            Some(_) => "the memory in use at the failure".to_owned(),
            None if self.measured.has_ended => "the peak".to_owned(),
            // If the job rises further and is killed, this sentence stands beside a higher peak.
            None => format!("the peak so far, {}", size(whole)),
        };
        format!("{} of {name}", percent(bytes, whole))
    }

    /// The highest visit of a phase, if block events divide it.
    pub fn phase(&self, phase: Phase) -> Option<&PhaseVisit> {
        (self.measured.phases.get(&phase)).filter(|visit| !visit.origins_estimated)
    }

    /// The least that a finding needs, where a GPU library's first workspaces may be in its bytes.
    pub fn floor_beside_workspaces(&self, is_first_work: bool) -> u64 {
        match is_first_work && self.is_on_gpu() && self.has_workspaces() {
            true => WORKSPACES,
            false => FLOOR,
        }
    }
}

/// The scope's path, or `None` outside all scopes.
pub(super) fn scope_of(location: &Location) -> Option<String> {
    Some(location.scope.clone()).filter(|scope| !scope.is_empty())
}

/// Where the program opens a scope that ran in the moment's stretch.
pub(super) fn scope_source(moment: &Moment, scope: &str) -> Option<String> {
    let row = moment.scopes.iter().find(|row| row.scope == scope)?;
    row.source.clone()
}

/// Says where something was allocated: `in the forward pass, in head, at src/model.rs:8`.
/// `no_step` is the phrase for a place in no phase and no step.
pub(super) fn place(
    location: &Location,
    is_in_step: bool,
    no_step: &str,
    source: Option<&str>,
) -> String {
    let phase = match location.phase {
        Phase::Forward => "in the forward pass",
        Phase::Backward => "in the backward pass",
        Phase::Optimizer => "in the optimizer",
        Phase::Eval => "in evaluation",
        _ if is_in_step => "in steps, outside any phase",
        _ => no_step,
    };
    let scope = match scope_of(location) {
        Some(path) => format!(", in {}", layer(&path, location.class.as_deref())),
        None if location.phase == Phase::Forward => ", outside any scope".to_owned(),
        None => String::new(),
    };
    let source = source.map(|at| format!(", at {at}")).unwrap_or_default();
    format!("{phase}{scope}{source}")
}

/// The sum of some sizes.
pub(super) fn total(sizes: impl IntoIterator<Item = u64>) -> u64 {
    sizes.into_iter().fold(0, u64::saturating_add)
}

/// The bytes of the lives that `is_counted` picks, whenever they live.
pub(super) fn bytes_of(lives: &Lives, is_counted: impl Fn(&Life) -> bool) -> u64 {
    lives.sum(is_counted) as u64
}
