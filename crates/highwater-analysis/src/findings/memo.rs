//! Spares a trainer the replays, which take milliseconds, while its steps repeat.

use super::run::Run;
use super::{batch_sizes, find, without_replay};
use highwater_status::Finding;
use highwater_status::evidence::{DeviceEvidence, Evidence};
use highwater_status::facts::Facts;
use highwater_status::holder::Holding;

/// The rules read more than the inputs that are compared, so no answer is used more often than this.
const MOST_USES: u64 = 30;

/// One device's last findings, and what they were worked out from.
#[derive(Default)]
pub struct Memo {
    calls: u64,
    inputs: Inputs,
    findings: Vec<Finding>,
    /// As [`batch_sizes`].
    pub batch_sizes: (Option<u64>, Option<u64>),
}

#[derive(Default, PartialEq)]
struct Inputs {
    figures: Vec<u64>,
    facts: Facts,
    holders: Vec<Holding>,
    /// What the rules find that need no replay.
    findings: Vec<Finding>,
}

impl Memo {
    /// As [`find`], but it replays nothing if the traces, the facts and the growth are as they were.
    pub fn find(
        &mut self,
        evidence: &Evidence,
        device: &DeviceEvidence,
    ) -> (Vec<Finding>, Vec<String>) {
        self.calls += 1;
        let measured = &device.measurements;
        let (findings, mut notes) = without_replay(&Run::without_replay(evidence, device));
        let finished = measured.last_finished_step;
        let of_traces = device.traces.iter().flat_map(|it| {
            [
                it.steps_before,
                it.events.len() as u64,
                u64::from(it.step <= finished),
            ]
        });
        let figures = [
            self.calls / MOST_USES,
            measured.peak,
            measured.room.unwrap_or(0),
            u64::from(measured.has_ended),
            u64::from(measured.ran_out()),
            evidence.sources.len() as u64,
        ];
        let of_phases = measured.phases.values().map(|visit| visit.peak);
        let inputs = Inputs {
            figures: figures
                .into_iter()
                .chain(of_traces)
                .chain(of_phases)
                .collect(),
            facts: measured.facts.clone(),
            holders: measured.holders.clone(),
            findings,
        };
        if inputs.figures != self.inputs.figures || inputs.facts != self.inputs.facts {
            self.batch_sizes = batch_sizes(evidence, device);
        }
        if inputs != self.inputs {
            (self.findings, notes) = find(evidence, device);
            self.inputs = inputs;
        }
        (self.findings.clone(), notes)
    }
}
