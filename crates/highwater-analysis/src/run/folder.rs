//! A run from a trainer's folder: its status, and its evidence if it has any.
//!
//! A status is written more often, so it has the last word on totals. It keeps only as many rows as
//! the gauges show, and no events. The evidence has both.

use super::{HighestRows, Run};
use crate::findings;
use crate::fold::Fold;
use crate::summary::{Stretch, Summary};
use crate::words::text::count;
use highwater_status::evidence::{DeviceEvidence, Evidence};
use highwater_status::{DeviceStatus, ExitReason, Moment, Status};
use std::collections::BTreeSet;

impl Run {
    /// The run on the device at this index of `status.devices`. If a step is `wanted`, only its
    /// timeline is kept.
    pub fn of_status(
        mut status: Status,
        mut evidence: Option<Evidence>,
        index: usize,
        wanted: Option<u64>,
    ) -> Self {
        // A copy of a status may lie beside another trainer's evidence.
        evidence.take_if(|evidence| evidence.trainer != status.trainer);
        if let Some(evidence) = &mut evidence {
            add_evidence(&mut status, evidence);
        }
        let summary = Summary::of_status(&status, index);
        let others = (0..status.devices.len()).filter(|&other| other != index);
        let latest = summary.latest_step.as_ref().map(|step| step.tables.clone());
        let mut highest = HighestRows {
            usual: latest.unwrap_or_default(),
            ..HighestRows::default()
        };
        let device = status.devices.get(index);
        highest.add_whole_run(&summary, device.map_or(&[], |it| &it.lifetime_phases));
        // A job can take long to exit, and the other ranks may fail meanwhile.
        let failure = summary
            .fatal_failure()
            .and(device.and_then(|it| it.failure.as_ref()));
        let ended_at = status.exit.as_ref().map_or(0.0, |exit| exit.at);
        let mut run = Self {
            ended_at: failure.map_or(ended_at, |failure| failure.at),
            other_devices: others.map(|it| Summary::of_status(&status, it)).collect(),
            highest,
            summary,
            ..Self::default()
        };
        (run.chunk_map, run.evidence) = (status.chunks, evidence);
        run.add_traces(wanted);
        run
    }

    /// The run on the device of one of its summaries, with the timelines of that device's traces.
    pub fn traced(&self, summary: &Summary) -> Self {
        let mut run = Self {
            summary: summary.clone(),
            evidence: self.evidence.clone(),
            ..Self::default()
        };
        run.add_traces(None);
        run
    }

    fn add_traces(&mut self, wanted: Option<u64>) {
        let Some((evidence, device)) = self.evidence() else {
            return;
        };
        match Fold::of_traces(evidence, device, wanted) {
            Ok(fold) => self.add_timelines(fold),
            Err(error) => (self.summary.notes).push(format!("No trace is drawn, because {error}.")),
        }
    }
}

fn add_evidence(status: &mut Status, evidence: &mut Evidence) {
    let mut devices = std::mem::take(&mut evidence.devices);
    for device in &mut status.devices {
        let stored = devices.iter_mut().find(|it| it.device == device.device);
        device
            .notes
            .splice(..0, missing(evidence, stored.as_deref()));
        let Some(stored) = stored else { continue };
        // The trainer's rules saw what the file has lost.
        let is_whole = !evidence.is_cut_short
            && stored.traces_omitted == 0
            && !stored.measurements.is_shortened;
        if is_whole && is_current(stored, device, status.steps) {
            restore_tags(stored, device);
            let (findings, mut notes) = findings::find(evidence, stored);
            notes.retain(|note| !device.notes.contains(note));
            device.notes.append(&mut notes);
            device.findings = findings;
            (device.batch, device.largest_batch) = findings::batch_sizes(evidence, stored);
        }
        complete_rows(device, stored);
    }
    evidence.devices = devices;
}

/// Whether the evidence knows all that the status does. That of a job that still runs, or was
/// killed, can be a few seconds older.
fn is_current(stored: &DeviceEvidence, device: &DeviceStatus, finished_steps: u64) -> bool {
    let measured = &stored.measurements;
    let steps = (measured.last_finished_step).map_or(0, |last| last.saturating_add(1));
    let failed = device
        .failure
        .as_ref()
        .filter(|it| it.reason != ExitReason::Killed);
    let knows_failure = failed.is_none_or(|failed| {
        (measured.failure.as_ref()).is_some_and(|it| is_same(&it.moment, &failed.moment))
    });
    measured.has_ended
        || steps >= finished_steps && Some(measured.peak) >= device.lifetime_peak && knows_failure
}

fn is_same(one: &Moment, other: &Moment) -> bool {
    let identity = |it: &Moment| (it.step, it.steps_before, it.allocated);
    identity(one) == identity(other)
}

/// Anyone can read the evidence, so it hides the tags that are text. The owner's status has them.
fn restore_tags(stored: &mut DeviceEvidence, device: &DeviceStatus) {
    let failed = device.failure.iter().map(|failure| &failure.moment);
    for told in device
        .worst
        .iter()
        .chain(failed)
        .filter(|it| it.step.is_some())
    {
        let measured = &mut stored.measurements;
        let failed = measured.failure.iter_mut().map(|it| &mut it.moment);
        let moments = measured.worst.iter_mut().chain(failed);
        let ends = measured.forward_ends.iter_mut();
        let tags = (moments.map(|it| (it.step, &mut it.tags)))
            .chain(ends.map(|it| (it.highest.map(|end| end.step), &mut it.tags)));
        for (_, tags) in tags.filter(|(step, _)| *step == told.step) {
            tags.clone_from(&told.tags);
        }
    }
}

/// Gives the status's tables the rows that it had no room for.
fn complete_rows(device: &mut DeviceStatus, stored: &DeviceEvidence) {
    let measured = &stored.measurements;
    let told = [
        device.worst.as_mut(),
        device.failure.as_mut().map(|it| &mut it.moment),
    ];
    let whole = [
        measured.worst.as_ref(),
        measured.failure.as_ref().map(|it| &it.moment),
    ];
    for told in told
        .into_iter()
        .flatten()
        .filter(|it| it.scopes_omitted > 0)
    {
        let says_more = |it: &&Moment| is_same(it, told) && it.scopes.len() > told.scopes.len();
        if let Some(whole) = whole.into_iter().flatten().find(says_more) {
            (told.scopes, told.scopes_omitted) = (whole.scopes.clone(), whole.scopes_omitted);
        }
    }
    // A slightly older step with every row says more than the newest one with some of them.
    if device.scopes_omitted > 0 && stored.scopes.len() > device.scopes.len() {
        (device.scopes, device.scopes_omitted) = (stored.scopes.clone(), 0);
        device.last_step.clone_from(&measured.last_step);
        device.phases.clone_from(&measured.last_phases);
        device.unscoped.clone_from(&measured.last_unscoped);
    }
}

/// A sentence for each thing that the evidence lacks.
fn missing(evidence: &Evidence, stored: Option<&DeviceEvidence>) -> Vec<String> {
    let mut notes = Vec::new();
    if evidence.is_cut_short {
        let note = "The evidence file is cut short, so a timeline or some scopes may be missing.";
        notes.push(note.to_owned());
    }
    let Some(stored) = stored else { return notes };
    if stored.measurements.is_shortened {
        let note = "The evidence file had no room for the smallest scopes. Totals are exact.";
        notes.push(note.to_owned());
    }
    let partial = stored.traces.iter().filter(|trace| trace.is_partial);
    let partial = partial.map(|trace| Stretch::new(trace.step, trace.steps_before).suffix());
    notes.extend(partial.collect::<BTreeSet<_>>().iter().map(|when| {
        format!(
            "There were too many events{when} to keep them all. Totals and rows are exact, and a \
             timeline has only the part around the highest point."
        )
    }));
    if stored.traces_omitted > 0 {
        notes.push(format!(
            "The evidence file had no room for {}, so a timeline may be missing. Totals are exact.",
            count(stored.traces_omitted, "trace")
        ));
    }
    notes
}
