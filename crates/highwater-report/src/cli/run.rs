//! All that is kept of one file.

use super::nesting::Names;
use super::picture::Picture;
use crate::summary::{Finding, Position, ScopeRow, Source, Summary, Tables};
use crate::text::date;
use highwater_status::{ChunkStatus, Phase, PhasePeak, Status};
use std::cmp::Reverse;

#[derive(Default)]
pub struct Run {
    pub summary: Summary,
    /// The summaries of a status's other devices.
    pub other_devices: Vec<Summary>,
    /// Charts of a recording's peak, of its failure, and of a step if neither lies in one.
    pub pictures: Vec<Picture>,
    pub names: Names,
    pub chunk_map: Option<ChunkStatus>,
    pub highest: HighestRows,
    /// Whether threads ran steps at once.
    pub steps_overlap: bool,
    /// Whether a status was read without its folder, which alone can tell of a kill.
    pub is_copy: bool,
}

/// The highest figures that each phase and scope reached in the run. `diff` compares them.
#[derive(Default)]
pub struct HighestRows {
    /// Over the finished steps. Step 0 counts only if there is no other.
    pub usual: Tables,
    /// The figures of step 0, if `usual` leaves them out.
    pub warm_up: Option<Tables>,
    /// The figures that a scope reached in two of `usual`'s steps, if there are two.
    pub recurring: Option<Vec<ScopeRow>>,
    /// Over loading, evaluation and all else that ran outside steps.
    pub outside_steps: Tables,
}

impl HighestRows {
    /// Adds what the trainer tells of work outside steps: the highest peak of each phase in the
    /// whole run, and the worst moment's rows if that lay outside steps.
    pub fn add_whole_run(&mut self, summary: &Summary, phases: &[PhasePeak]) {
        let phases = Tables::new(Position::default(), phases, [&[]; 2], 0);
        // The other phases lie in steps, where they are compared without the warm-up.
        let is_outside = |phase| matches!(phase, Phase::Eval | Phase::Other);
        self.outside_steps.keep_highest(&phases, is_outside);
        if summary.tables.stage.steps_before.is_some() {
            self.outside_steps.keep_highest(&summary.tables, |_| true);
        }
    }
}

impl Run {
    /// Adds the other devices' leaks to the findings. A leak on the host ends a GPU's job too.
    pub fn with_all_leaks(mut self) -> Self {
        let findings = &mut self.summary.findings;
        for other in &self.other_devices {
            let Some(device) = &other.device else {
                continue;
            };
            let leaks = other.findings.iter().filter(|finding| finding.is_leak());
            findings.extend(leaks.map(|leak| Finding {
                text: format!("On {}: {}", device.name, leak.text),
                ..leak.clone()
            }));
        }
        findings.sort_by_key(|finding| Reverse(finding.bytes));
        self
    }

    /// How the job ended, or why the file can't tell.
    pub fn ending(&self) -> String {
        let written = self.summary.written_at.and_then(date);
        let written = written.map_or(String::new(), |date| format!(" ({date})"));
        match (&self.summary.exit, self.summary.source) {
            (Some(exit), _) => exit.sentence(),
            (None, Source::Recording) => "unknown: the recording is cut short".into(),
            (None, Source::Status) if self.is_copy => format!(
                "not yet when this status was written{written}. The job may have been killed \
                 since: only the trainer's whole folder can tell"
            ),
            (None, Source::Status) => format!("not yet: it was still running{written}"),
        }
    }

    /// The run on the device at this index of `status.devices`.
    pub fn of_status(status: Status, index: usize) -> Self {
        let summary = Summary::of_status(&status, index);
        let others = (0..status.devices.len()).filter(|&other| other != index);
        let latest = summary.latest_step.as_ref().map(|step| step.tables.clone());
        let mut highest = HighestRows {
            usual: latest.unwrap_or_default(),
            ..HighestRows::default()
        };
        let device = status.devices.get(index);
        highest.add_whole_run(&summary, device.map_or(&[], |it| &it.lifetime_phases));
        Self {
            other_devices: others
                .map(|other| Summary::of_status(&status, other))
                .collect(),
            highest,
            chunk_map: status.chunks,
            summary,
            ..Self::default()
        }
    }
}
