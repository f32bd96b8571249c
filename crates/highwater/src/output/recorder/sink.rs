//! The recording's file, and what it has been told already.

use super::queue::MAX_EVENTS;
use crate::accounting::names::ScopeNames;
use highwater_runtime::{Warnings, problem};
use highwater_status::Finding;
use highwater_status::evidence::Evidence;
use highwater_status::other_memory::Memory;
use highwater_status::recording::{Device, Event, Header, Name, Totals, Writer};
use highwater_status::{DeviceStatus, Failure, Moment, Status, build};
use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

pub(super) struct Sink<'a> {
    names: &'a ScopeNames,
    warnings: &'a Warnings,
    file: Writer<BufWriter<Box<dyn Write>>>,
    named: BTreeSet<u32>,
    device: Option<Device>,
    worst: Option<Moment>,
    failure: Option<Failure>,
    totals: Option<Totals>,
}

impl<'a> Sink<'a> {
    pub fn new(
        file: Box<dyn Write>,
        header: &Header,
        names: &'a ScopeNames,
        warnings: &'a Warnings,
    ) -> io::Result<Self> {
        let mut sink = Self {
            names,
            warnings,
            file: Writer::new(BufWriter::new(file), header)?,
            named: BTreeSet::new(),
            device: None,
            worst: None,
            failure: None,
            totals: None,
        };
        // By this line, a reader knows that the file covers the time outside steps too.
        sink.write_totals(&Status::default())?;
        Ok(sink)
    }

    /// Writes an event, after the line that names its scope. `device` is the one in use.
    pub fn write(&mut self, event: &Event, device: Option<&Device>) -> io::Result<()> {
        match event {
            Event::Device(device) => return self.write_device(device),
            Event::Enter(enter) => self.write_name(enter.scope)?,
            Event::Leave(leave) => self.write_name(leave.scope)?,
            Event::Dropped(count) => {
                // The device's own event may be among them.
                device.map(|device| self.write_device(device)).transpose()?;
                self.warnings.report(
                    problem::RECORDING,
                    format_args!(
                        "the recording misses {count} events, since at most {MAX_EVENTS} can wait: \
                         record to a faster disk, or use fewer scopes in a step"
                    ),
                );
            }
            _ => {}
        }
        self.file.write(event)
    }

    fn write_device(&mut self, device: &Device) -> io::Result<()> {
        match self.device.replace(device.clone()) {
            Some(before) if before == *device => return Ok(()),
            // A reader forgets what it has read of the device before.
            Some(_) => (self.worst, self.failure, self.totals) = (None, None, None),
            None => {}
        }
        self.file.write(&Event::Device(device.clone()))
    }

    fn write_name(&mut self, scope: Option<u32>) -> io::Result<()> {
        let new = scope.filter(|&id| self.named.insert(id));
        let Some(name) = new.and_then(|id| self.names.get(id)) else {
            return Ok(());
        };
        self.file.write(&Event::Name(build!(Name {
            id: name.id,
            path: name.path.clone(),
            depth: name.depth
        })))
    }

    /// Writes the worst moment and the latest failure, if they have changed.
    pub fn write_moments(&mut self, main: &DeviceStatus) -> io::Result<()> {
        let news = [
            changed(&mut self.worst, main.worst.as_ref()).map(Event::Worst),
            changed(&mut self.failure, main.failure.as_ref()).map(Event::Failure),
        ];
        (news.iter().flatten()).try_for_each(|event| self.file.write(event))
    }

    /// Writes the totals, if they have changed.
    pub fn write_totals(&mut self, status: &Status) -> io::Result<()> {
        let mut totals = build!(Totals {
            steps: status.steps,
            failed_steps: status.failed_steps,
        });
        if let Some(main) = status.devices.first() {
            totals.phases.clone_from(&main.lifetime_phases);
            totals.findings.clone_from(&main.findings);
            totals.observed.clone_from(&main.observed);
            totals.notes.clone_from(&main.notes);
            totals.card = main.card.filter(|_| status.exit.is_some());
        }
        totals.resident_peak = status.resident_peak.filter(|_| status.exit.is_some());
        // A recording is of the main device, but the process's memory concerns the whole job.
        let of_others = status.devices.iter().skip(1).flat_map(|it| &it.findings);
        let is_of_host = |it: &&Finding| it.memory.is_some_and(Memory::is_of_process);
        totals
            .findings
            .extend(of_others.filter(is_of_host).cloned());
        match changed(&mut self.totals, Some(&totals)) {
            Some(totals) => self.file.write(&Event::Totals(totals)),
            None => Ok(()),
        }
    }

    pub fn write_evidence(&mut self, evidence: &Evidence) -> io::Result<()> {
        self.file.write_evidence(evidence)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Returns `now` if it differs from `written`, which it then replaces.
fn changed<T: Clone + PartialEq>(written: &mut Option<T>, now: Option<&T>) -> Option<Box<T>> {
    let now = now.filter(|&now| written.as_ref() != Some(now))?;
    Some(Box::new(written.insert(now.clone()).clone()))
}
