//! The recording: the events of the first steps, of the worst step and of those that fail, and of
//! the gaps between steps by the same rule.
//!
//! The trainer's threads only add events to a queue. A background thread writes them.

mod file;
mod queue;
mod schedule;
mod selection;
mod sink;
mod writer;

use super::abort::UnfinishedRecording;
use super::evidence_file::NewestEvidence;
use super::feed::{Round, StatusFeed, Urgency};
use super::identity::Identity;
use crate::accounting::device::Device;
use crate::accounting::names::ScopeNames;
use highwater_runtime::{BackgroundThread, Lock, Warnings, problem};
use highwater_status::last_state::{LastStateWriter, describe_death};
use highwater_status::recording::{self, Event, Header};
use highwater_status::{Status, build};
use queue::MAX_EVENTS;
use schedule::Schedule;
use selection::Selection;
use sink::Sink;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use writer::Writer;

const WRITE_PERIOD: Duration = Duration::from_millis(100);
/// In how many rounds a refusal has the open step written. A program may handle them for ever.
const MAX_REFUSALS: u32 = 16;

#[derive(Debug)]
pub(crate) struct Recorder {
    pub thread: Arc<BackgroundThread>,
    pub urgency: Urgency,
    path: PathBuf,
    began: Instant,
    selection: Lock<Selection>,
    /// Set once the file can't be written.
    is_off: AtomicBool,
}

impl Recorder {
    pub fn new(path: PathBuf, first_steps: u64) -> Self {
        Self {
            thread: Arc::default(),
            urgency: Urgency::default(),
            path,
            began: Instant::now(),
            selection: Lock::new(Selection::new(first_steps)),
            is_off: false.into(),
        }
    }

    pub fn start(
        self: &Arc<Self>,
        identity: &Identity,
        feed: StatusFeed,
        evidence: &Arc<NewestEvidence>,
        last_state: Option<Arc<LastStateWriter>>,
        names: &Arc<ScopeNames>,
        warnings: &Arc<Warnings>,
    ) {
        let header = build!(Header {
            trainer: identity.trainer.clone(),
            run: identity.run.clone(),
            rank: identity.rank(),
            world_size: identity.world_size(),
            program: identity.program.clone(),
            host: identity.host.clone(),
            pid: Some(std::process::id()),
            started_at: identity.started_at,
        });
        let (this, names, own_warnings) =
            (Arc::clone(self), Arc::clone(names), Arc::clone(warnings));
        let (unfinished, evidence) = (UnfinishedRecording::new(), Arc::clone(evidence));
        let spawned = self.thread.spawn("highwater-record", move |_| {
            let written = file::open(&this.path, &header.trainer, &own_warnings).and_then(|file| {
                let writer = Writer {
                    selection: &this.selection,
                    take_status: &*feed,
                    evidence: &evidence,
                    has_written_evidence: false,
                    sink: Sink::new(file, &header, &names, &own_warnings)?,
                    schedule: Schedule::default(),
                };
                this.write_until_stopped(writer, &unfinished, last_state.as_deref())
            });
            written.unwrap_or_else(|error| this.give_up(&own_warnings, &error));
        });
        spawned.unwrap_or_else(|error| self.give_up(warnings, &error));
    }

    /// `gap_was_worst` says whether the run's worst moment so far came since the last step.
    pub fn begin_step(&self, step: u64, device: &Device, gap_was_worst: bool) {
        self.select(|selection| selection.begin_step(step, describe(device), gap_was_worst));
    }

    pub fn end_step(&self, step: u64, has_failed: bool, was_worst: bool) {
        self.select(|selection| selection.end_step(step, has_failed, was_worst));
    }

    /// Adds an event with a sample of `device`, in a step or outside steps. `event` gets the time,
    /// and the open step's number.
    pub fn push_sample(&self, device: &Device, event: impl FnOnce(u64, u64) -> Event) {
        self.select(|selection| {
            if selection.device_id() != Some(device.id()) {
                selection.use_device(describe(device));
            }
            selection.push(event(self.nanoseconds(), selection.step_number()));
        });
    }

    /// Adds an event if a step is open. `event` gets the time, and that step's number.
    pub fn push(&self, event: impl FnOnce(u64, u64) -> Event) {
        self.select(|selection| {
            if let Some(step) = selection.open_step() {
                selection.push(event(self.nanoseconds(), step));
            }
        });
    }

    pub fn push_chunk(&self, event: impl FnOnce() -> recording::Chunk) {
        self.push(|t, _| {
            let mut chunk = event();
            chunk.t = t;
            Event::Chunk(chunk)
        });
    }

    fn nanoseconds(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    fn select(&self, change: impl FnOnce(&mut Selection)) {
        if !self.is_off.load(Relaxed) {
            let mut selection = self.selection.lock();
            change(&mut selection);
            if selection.backlog() == MAX_EVENTS / 8 {
                self.thread.wake();
            }
        }
    }

    fn write_until_stopped(
        &self,
        mut writer: Writer<'_>,
        unfinished: &UnfinishedRecording,
        last_state: Option<&LastStateWriter>,
    ) -> io::Result<()> {
        writer.write_round(self.began.elapsed())?;
        let mut refusals = 0;
        while self.thread.rest(WRITE_PERIOD) {
            if unfinished.is_process_aborting() {
                return writer.write_everything(Some(&|status| describe_abort(status, last_state)));
            }
            match self.urgency.next_round() {
                Round::HeapIsFull => {}
                Round::AfterRefusal if refusals < MAX_REFUSALS => {
                    refusals += 1;
                    writer.write_everything(None)?;
                }
                _ => writer.write_round(self.began.elapsed())?,
            }
        }
        writer.write_everything(Some(&|_| {}))
    }

    fn give_up(&self, warnings: &Warnings, error: &io::Error) {
        let path = &self.path;
        self.is_off.store(true, Relaxed);
        *self.selection.lock() = Selection::default();
        warnings.report(
            problem::RECORDING,
            format_args!(
                "recording is off, since {path:?} can't be written ({error}): set \
                 HIGHWATER_RECORD to a file that can"
            ),
        );
    }
}

/// Makes a status that was taken during an abort the job's last.
fn describe_abort(status: &mut Status, last_state: Option<&LastStateWriter>) {
    if status.exit.is_some() {
        return;
    }
    describe_death(status, last_state.map(LastStateWriter::read));
    if let Some(exit) = &mut status.exit {
        exit.message = Some("the process aborted".into());
    }
    // Unlike after a kill, the rows are as new as the total.
    for failure in status
        .devices
        .iter_mut()
        .filter_map(|it| it.failure.as_mut())
    {
        failure.details_age = None;
    }
}

fn describe(device: &Device) -> recording::Device {
    let probe = device.probe();
    build!(recording::Device {
        device: device.id(),
        uuid: probe.uuid.clone(),
        probe: probe.name.clone(),
        sampled: probe.is_sampled,
        observed_at: probe.observation_point.clone(),
        capacity: probe.capacity,
    })
}
