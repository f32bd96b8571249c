//! The work of the thread that writes the recording.

use super::schedule::Schedule;
use super::selection::Selection;
use super::sink::Sink;
use crate::output::evidence_file::NewestEvidence;
use highwater_runtime::Lock;
use highwater_status::recording::{Device, Event};
use highwater_status::{Status, build};
use std::io;
use std::mem::replace;
use std::time::Duration;

/// The evidence is large, so it is written only after the described steps, and at the end.
const STEPS_BEFORE_EVIDENCE: u64 = 3;

pub(super) struct Writer<'a> {
    pub selection: &'a Lock<Selection>,
    pub take_status: &'a dyn Fn() -> Status,
    pub evidence: &'a NewestEvidence,
    pub has_written_evidence: bool,
    pub sink: Sink<'a>,
    pub schedule: Schedule,
}

impl Writer<'_> {
    /// Writes the events that are ready, and whatever is due at `now`.
    pub fn write_round(&mut self, now: Duration) -> io::Result<()> {
        let boundaries = self.selection.lock().training_boundaries();
        if self.schedule.has_just_stalled(now, boundaries) {
            return self.write_everything(None);
        }
        if self.schedule.is_time_to_look(now)
            && let Some(status) = self.status()
        {
            if status.steps >= STEPS_BEFORE_EVIDENCE
                && !replace(&mut self.has_written_evidence, true)
            {
                self.sink.write_evidence(&self.evidence.get())?;
            }
            let worst = (status.devices.first()).and_then(|main| main.worst.as_ref());
            let is_peak_due = |bytes| self.schedule.is_peak_due(now, bytes);
            if worst.map(|worst| worst.allocated).is_some_and(is_peak_due) {
                let mut selection = self.selection.lock();
                let current = (selection.open_step(), selection.step_number());
                match worst.map(|worst| (worst.step, worst.steps_before)) == Some(current) {
                    true => selection.keep_current(),
                    false => selection.release_waiting(),
                }
                drop(selection);
                self.write_ready()?;
                self.write_summary(&status)?;
            } else if self.schedule.are_totals_due(now) {
                self.write_ready()?;
                self.sink.write_totals(&status)?;
            }
        }
        self.write_ready()
    }

    /// Writes all that a kill would lose. `conclude` may turn the status into the job's last.
    pub fn write_everything(&mut self, conclude: Option<&dyn Fn(&mut Status)>) -> io::Result<()> {
        // The events come first, since a status can take long, and the process may be dying.
        self.selection.lock().keep_current();
        self.write_ready()?;
        let Some(mut status) = self.status() else {
            return Ok(());
        };
        self.write_ready()?;
        if let Some(conclude) = conclude {
            conclude(&mut status);
        }
        self.write_summary(&status)?;
        if let Some(exit) = status.exit.filter(|_| conclude.is_some()) {
            // The process may die while the evidence is encoded.
            self.sink.flush()?;
            self.sink.write_evidence(&self.evidence.get())?;
            self.sink.write(&Event::End(exit), None)?;
        }
        self.sink.flush()
    }

    /// Takes a status, and makes its main device the recorded one. Returns `None` if a region has
    /// meanwhile found a newer main device.
    fn status(&self) -> Option<Status> {
        let before = self.selection.lock().device_id();
        let status = (self.take_status)();
        let mut selection = self.selection.lock();
        let recorded = selection.device_id();
        if let Some(main) = (status.devices.first()).filter(|main| Some(main.device) != recorded) {
            if recorded != before {
                return None;
            }
            selection.use_device(build!(Device {
                device: main.device,
                uuid: main.uuid.clone(),
                probe: main.probe.clone(),
                sampled: main.sampled,
                observed_at: main.observed.as_ref().map(|it| it.at.clone()),
                capacity: main.capacity,
            }));
        }
        Some(status)
    }

    fn write_summary(&mut self, status: &Status) -> io::Result<()> {
        if let Some(main) = status.devices.first() {
            self.sink.write_moments(main)?;
        }
        self.sink.write_totals(status)
    }

    fn write_ready(&mut self) -> io::Result<()> {
        let mut selection = self.selection.lock();
        let (mut events, device) = (selection.take_ready(), selection.device().cloned());
        drop(selection);
        events.try_for_each(|event| self.sink.write(&event, device.as_ref()))?;
        self.sink.flush()
    }
}
