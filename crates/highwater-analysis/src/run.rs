//! All that a report shows of one run, from a trainer's folder or from a recording.

mod folder;
mod recording;

pub use recording::Recorded;

use crate::fold::{Fold, HighestRows, Mark, Names, Timeline};
use crate::summary::{Ending, Finding, Position, Source, Summary, Tables};
use crate::words::text::date;
use highwater_status::evidence::{DeviceEvidence, Evidence};
use highwater_status::{ChunkStatus, Phase, PhasePeak};

/// One run, as seen on one of its devices.
#[derive(Default)]
pub struct Run {
    /// The account of that device.
    pub summary: Summary,
    /// The summaries of a status's other devices.
    pub other_devices: Vec<Summary>,
    /// The timelines of the peak, of the failure, and of a step if neither lies in one.
    pub timelines: Vec<Timeline>,
    /// The names of their scopes.
    pub names: Names,
    /// The chunks of a status.
    pub chunk_map: Option<ChunkStatus>,
    /// The figures that `diff` compares.
    pub highest: HighestRows,
    /// Whether threads ran steps at once.
    pub steps_overlap: bool,
    /// Whether a status was read without its folder, which alone can tell of a kill.
    pub is_copy: bool,
    /// When a status's job ended, or met the failure that ended it.
    pub ended_at: f64,
    /// The evidence of all devices.
    pub evidence: Option<Evidence>,
}

impl HighestRows {
    /// Adds what the trainer tells of work outside steps: the highest peak of each phase in the
    /// whole run, and the worst moment's rows if that lay outside steps.
    fn add_whole_run(&mut self, summary: &Summary, phases: &[PhasePeak]) {
        let phases = Tables::new(Position::default(), phases, [&[]; 2], 0);
        // The other phases lie in steps, where they are compared without the warm-up.
        let is_outside = |phase| matches!(phase, Phase::Eval | Phase::Other);
        self.outside_steps.keep_highest(&phases, is_outside);
        if summary.tables.stretch.steps_before.is_some() {
            self.outside_steps.keep_highest(&summary.tables, |_| true);
        }
    }
}

impl Run {
    /// The trainer's evidence, and that of the chosen device.
    pub fn evidence(&self) -> Option<(&Evidence, &DeviceEvidence)> {
        let evidence = self.evidence.as_ref()?;
        Some((
            evidence,
            evidence.device(self.summary.device.as_ref()?.name)?,
        ))
    }

    /// The summaries of all its devices, with the chosen one first.
    pub fn devices(&self) -> impl Iterator<Item = &Summary> {
        [&self.summary].into_iter().chain(&self.other_devices)
    }

    /// Adds the other devices' faults to the findings. A leak on the host ends a GPU's job too.
    pub fn with_all_faults(mut self) -> Self {
        let findings = &mut self.summary.findings;
        for other in &self.other_devices {
            let Some(device) = &other.device else {
                continue;
            };
            let faults = other.findings.iter().filter(|finding| finding.is_fault());
            findings.extend(faults.map(|fault| Finding {
                text: format!("On {}: {}", device.name, fault.text),
                ..fault.clone()
            }));
        }
        findings.sort_by_key(|finding| finding.level);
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

    /// Takes the timelines of the failure, of the peak, and of the latest step unless the peak's is
    /// a step's.
    fn add_timelines(
        &mut self,
        Fold {
            history,
            names,
            wanted,
            ..
        }: Fold,
    ) {
        let summary = &self.summary;
        let at_peak = (summary.peak.as_ref()).and_then(|peak| history.find(peak.at.stretch));
        let is_step = at_peak.is_some_and(|it| it.timeline.stretch.step.is_some());
        let chosen = match wanted {
            Some(_) => vec![history.wanted.as_deref()],
            None => vec![
                at_peak,
                history.failed.as_deref(),
                history.unfinished.as_deref(),
                history.latest_step.as_deref().filter(|_| !is_step),
            ],
        };
        let failed = summary.failure.iter().flat_map(|it| &it.moment);
        let moments: Vec<_> = summary.peak.iter().chain(failed).collect();
        for folded in chosen.into_iter().flatten() {
            let stretch = folded.timeline.stretch;
            if folded.peak_bytes().is_none()
                || self.timelines.iter().any(|it| it.stretch == stretch)
            {
                continue;
            }
            let mut timeline = folded.timeline.to_drawable();
            let died_here = |exit: &Ending| {
                let is_there = |mark: &Mark| {
                    let at = names.position(stretch, mark.key);
                    (at.stretch, at.phase, &at.scope)
                        == (exit.at.stretch, exit.at.phase, &exit.at.scope)
                };
                folded.latest.filter(is_there)
            };
            timeline.failure = timeline.failure.or(summary.bad_exit().and_then(died_here));
            timeline.misses_peak = (moments.iter())
                .any(|it| it.at.stretch == stretch && Some(it.bytes) > folded.peak_bytes());
            self.timelines.push(timeline);
        }
        self.names = names;
    }
}
