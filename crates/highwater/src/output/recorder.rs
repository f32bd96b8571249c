//! The recording: events of the first steps as they come, and of a later step if it fails.

use super::identity::Identity;
use super::publisher::StatusFeed;
use crate::accounting::names::ScopeNames;
use highwater_runtime::{BackgroundThread, Lock, Warnings, problem};
use highwater_status::build;
use highwater_status::recording::{self, Event, Header, Name, Writer};
use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The most events that wait for the writer, and the most that are kept of a later step.
const MAX_EVENTS: usize = 1 << 17;
/// The most later steps that are written, for a trainer that recovers again and again.
const MAX_FAILED_STEPS: u32 = 16;
const WRITE_PERIOD: Duration = Duration::from_millis(100);

/// Keeps the newest events, since those lead up to a failure.
#[derive(Debug, Default)]
struct Queue {
    events: VecDeque<Event>,
    dropped: u64,
}

impl Queue {
    fn push(&mut self, event: Event) {
        if self.events.len() == MAX_EVENTS {
            self.dropped += match self.events.pop_front() {
                Some(Event::Dropped(earlier)) => earlier,
                _ => 1,
            };
        }
        self.events.push_back(event);
    }

    fn drain(&mut self) -> impl Iterator<Item = Event> {
        let dropped = Some(std::mem::take(&mut self.dropped)).filter(|&count| count > 0);
        dropped
            .map(Event::Dropped)
            .into_iter()
            .chain(self.events.drain(..))
    }
}

#[derive(Debug, Default)]
struct State {
    open_steps: Vec<u64>,
    ready: Queue,
    /// The open step's events, if it is past the first ones.
    held: Queue,
    failed_steps: u32,
    /// The device of the latest step.
    device: recording::Device,
    /// Set once the file can't be written.
    is_off: bool,
}

impl State {
    fn release_held(&mut self) {
        self.held.drain().for_each(|event| self.ready.push(event));
    }
}

#[derive(Debug)]
pub(crate) struct Recorder {
    pub thread: Arc<BackgroundThread>,
    path: PathBuf,
    first_steps: u64,
    began: Instant,
    state: Lock<State>,
}

impl Recorder {
    pub fn new(path: PathBuf, first_steps: u64) -> Self {
        Self {
            thread: Arc::default(),
            path,
            first_steps,
            began: Instant::now(),
            state: Lock::default(),
        }
    }

    pub fn start(
        self: &Arc<Self>,
        identity: &Identity,
        feed: StatusFeed,
        names: &Arc<ScopeNames>,
        warnings: &Arc<Warnings>,
    ) {
        let header = build!(Header {
            trainer: identity.trainer.clone(),
            run: identity.run.clone(),
            rank: identity.rank,
            world_size: identity.world_size,
            program: identity.program.clone(),
            host: identity.host.clone(),
            pid: Some(std::process::id()),
            started_at: identity.started_at,
        });
        let (this, names, own_warnings) =
            (Arc::clone(self), Arc::clone(names), Arc::clone(warnings));
        let spawned = self.thread.spawn("highwater-record", move |_| {
            let written = this.write_until_stopped(&header, &feed, &names, &own_warnings);
            written.unwrap_or_else(|error| this.give_up(&own_warnings, &error));
        });
        spawned.unwrap_or_else(|error| self.give_up(warnings, &error));
    }

    pub fn begin_step(&self, step: u64, device: recording::Device) {
        let mut state = self.state.lock();
        if state.open_steps.is_empty() {
            state.held.drain().for_each(drop);
        }
        state.open_steps.push(step);
        state.device.clone_from(&device);
        drop(state);
        self.push(|_, _| Event::Device(device));
    }

    pub fn push_chunk(&self, event: impl FnOnce() -> recording::Chunk) {
        self.push(|t, _| {
            let mut chunk = event();
            chunk.t = t;
            Event::Chunk(chunk)
        });
    }

    /// Adds an event if a step is open. `event` gets the time, and that step's number.
    pub fn push(&self, event: impl FnOnce(u64, u64) -> Event) {
        let mut state = self.state.lock();
        let Some(&step) = state.open_steps.first().filter(|_| !state.is_off) else {
            return;
        };
        let queue = if step < self.first_steps {
            &mut state.ready
        } else {
            &mut state.held
        };
        queue.push(event(self.began.elapsed().as_nanos() as u64, step));
        if state.ready.events.len() == MAX_EVENTS / 8 {
            self.thread.wake();
        }
    }

    pub fn end_step(&self, step: u64, failed: bool) {
        let mut state = self.state.lock();
        state.open_steps.retain(|&open| open != step);
        if failed && step >= self.first_steps && state.failed_steps < MAX_FAILED_STEPS {
            state.failed_steps += 1;
            state.release_held();
            self.thread.wake();
        } else if !failed && state.open_steps.is_empty() {
            state.held.drain().for_each(drop);
        }
    }

    fn write_until_stopped(
        &self,
        header: &Header,
        feed: &StatusFeed,
        names: &ScopeNames,
        warnings: &Warnings,
    ) -> io::Result<()> {
        fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
        let mut sink = Sink {
            file: Writer::new(BufWriter::new(File::create(&self.path)?), header)?,
            names,
            warnings,
            named: BTreeSet::new(),
            device: None,
        };
        let mut batch = Queue::default();
        let mut write_ready = |sink: &mut Sink<'_>| {
            let mut state = self.state.lock();
            std::mem::swap(&mut state.ready, &mut batch);
            let device = state.device.clone();
            drop(state);
            batch
                .drain()
                .try_for_each(|event| sink.write(event, &device))?;
            sink.file.flush()
        };
        write_ready(&mut sink)?;
        while self.thread.rest(WRITE_PERIOD) {
            write_ready(&mut sink)?;
        }
        write_ready(&mut sink)?;
        // What is still held is the step that the job ended in, or the last of many that failed.
        self.state.lock().release_held();
        write_ready(&mut sink)?;
        sink.file
            .write(&Event::End(feed().exit.unwrap_or_default()))?;
        sink.file.flush()
    }

    fn give_up(&self, warnings: &Warnings, error: &io::Error) {
        let path = &self.path;
        *self.state.lock() = State {
            is_off: true,
            ..State::default()
        };
        warnings.report(
            problem::RECORDING,
            format_args!(
                "recording is off, since {path:?} can't be written ({error}): set \
                 HIGHWATER_RECORD to a file that can"
            ),
        );
    }
}

/// The file, and what it has been told already.
struct Sink<'a> {
    names: &'a ScopeNames,
    warnings: &'a Warnings,
    file: Writer<BufWriter<File>>,
    named: BTreeSet<u32>,
    device: Option<recording::Device>,
}

impl Sink<'_> {
    fn write(&mut self, event: Event, latest: &recording::Device) -> io::Result<()> {
        let scope = match &event {
            Event::Enter(enter) => enter.scope,
            Event::Leave(leave) => leave.scope,
            Event::Device(device)
                if self.device.replace(device.clone()).as_ref() == Some(device) =>
            {
                return Ok(());
            }
            Event::Dropped(count) => {
                // Its own event may be among them.
                self.write(Event::Device(latest.clone()), latest)?;
                self.warnings.report(
                    problem::RECORDING,
                    format_args!(
                        "the recording misses {count} events, since at most {MAX_EVENTS} can wait: \
                         record to a faster disk, or use fewer scopes in a step"
                    ),
                );
                None
            }
            _ => None,
        };
        if let Some(name) = scope
            .filter(|&id| self.named.insert(id))
            .and_then(|id| self.names.get(id))
        {
            let name = build!(Name {
                id: name.id,
                path: name.path.clone(),
                depth: name.depth
            });
            self.file.write(&Event::Name(name))?;
        }
        self.file.write(&event)
    }
}
