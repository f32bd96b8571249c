//! What an account keeps of the whole run, in constant memory.

use super::level::Peaks;
use super::origins::PhaseBreakdown;
use super::position::Position;
use super::snapshot::{FailureRecord, Snapshot};
use super::trend::Trend;
use highwater_status::{OriginBytes, Phase};
use std::sync::Arc;

/// For each phase, its visit with the highest peak.
pub(crate) type ByPhase = [Option<PhaseBreakdown>; Phase::ALL.len()];

/// Keeps `visit` if it is the highest of its phase.
pub(crate) fn keep_highest(phases: &mut ByPhase, phase: Phase, visit: &PhaseBreakdown) {
    let kept = &mut phases[phase as usize];
    if kept.is_none_or(|kept| visit.peak.allocated > kept.peak.allocated) {
        *kept = Some(*visit);
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FinishedStep {
    pub number: u64,
    pub peaks: Peaks,
    pub peak_origins: OriginBytes,
    /// What was allocated at its end.
    pub end: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct OutOfMemoryRecord {
    pub at: f64,
    pub position: Position,
    pub requested_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// The highest moment of the stretches that have ended.
    pub worst: Option<Arc<Snapshot>>,
    pub last_step: Option<FinishedStep>,
    /// The highest visit of each phase in the whole run. `Other` covers the time in no phase.
    pub phases: ByPhase,
    /// Non-model data at the end of each step.
    pub baseline: Option<Trend>,
    pub failure: Option<FailureRecord>,
    pub ooms: u64,
    pub last_oom: Option<OutOfMemoryRecord>,
}

impl History {
    pub fn worst_bytes(&self) -> Option<u64> {
        self.worst.as_ref().map(|worst| worst.level.allocated)
    }

    pub fn sample_baseline(&mut self, step: u64, non_model: u64) {
        let baseline = self
            .baseline
            .get_or_insert(Trend::starting_at(non_model, 0));
        baseline.sample(step, non_model, 0);
    }
}
