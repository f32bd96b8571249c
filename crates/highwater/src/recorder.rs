//! The recording: events of the first steps as they come, and of a later step if it fails.

use crate::own::{Own, lock};
use crate::status::recording::{self, Event, Header, Name, Period, Writer};
use crate::tracker::Core;
use crate::worker::Worker;
use crate::{Phase, Tracker, Usage, problem};
use highwater_runtime::Uncounted;
use highwater_status::build;
use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The most events that wait for the writer, and the most that are kept of a later step.
const MAX_EVENTS: usize = 1 << 17;
/// The most later steps that are written, for a trainer that recovers again and again.
const MAX_FAILED_STEPS: u32 = 16;
const WRITE_PERIOD: Duration = Duration::from_millis(100);

/// Keeps the newest events, since those lead up to a failure.
#[derive(Debug, Default)]
struct Queue {
    events: Own<VecDeque<Event>>,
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
    open_steps: Own<Vec<u64>>,
    ready: Queue,
    /// The open step's events, if it is past the first ones.
    held: Queue,
    failed_steps: u32,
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
    pub writer: Arc<Worker>,
    first_steps: u64,
    began: Instant,
    state: Mutex<State>,
}

impl Recorder {
    pub fn new(first_steps: u64) -> Self {
        Self {
            writer: Arc::default(),
            first_steps,
            began: Instant::now(),
            state: Mutex::default(),
        }
    }

    pub fn start(core: &Arc<Core>) {
        let (Some(recorder), Some(path)) = (&core.recorder, &core.settings.record) else {
            return;
        };
        let shared = Arc::clone(core);
        let spawned = recorder.writer.spawn("highwater-record", move |_| {
            if let (Some(recorder), Some(path)) = (&shared.recorder, &shared.settings.record) {
                let written = recorder.write_until_stopped(&shared, path);
                written.unwrap_or_else(|error| recorder.give_up(&shared, path, &error));
            }
        });
        spawned.unwrap_or_else(|error| recorder.give_up(core, path, &error));
    }

    pub fn begin_step(&self, core: &Core, step: u64) {
        let _own = Uncounted::begin();
        let mut state = lock(&self.state);
        if state.open_steps.is_empty() {
            state.held.drain().for_each(drop);
        }
        state.open_steps.push(step);
        drop(state);
        self.push(|_, _| main_device(core));
    }

    /// Adds an event if a step is open. `event` gets the time, and that step's number.
    pub fn push(&self, event: impl FnOnce(u64, u64) -> Event) {
        let _own = Uncounted::begin();
        let mut state = lock(&self.state);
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
            self.writer.wake();
        }
    }

    pub fn end_step(&self, step: u64, failed: bool) {
        let _own = Uncounted::begin();
        let mut state = lock(&self.state);
        state.open_steps.retain(|&open| open != step);
        if failed && step >= self.first_steps && state.failed_steps < MAX_FAILED_STEPS {
            state.failed_steps += 1;
            state.release_held();
            self.writer.wake();
        } else if !failed && state.open_steps.is_empty() {
            state.held.drain().for_each(drop);
        }
    }

    fn write_until_stopped(&self, core: &Core, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let header = build!(Header {
            trainer: core.id.clone(),
            run: core.settings.run.clone(),
            rank: core.settings.rank,
            world_size: core.settings.world_size,
            program: core.settings.program.clone(),
            started_at: core.started_at,
        });
        let file = Writer::new(BufWriter::new(File::create(path)?), &header)?;
        let mut sink = Sink {
            file,
            named: BTreeSet::new(),
            device: None,
        };
        let mut batch = Queue::default();
        let mut write_ready = |sink: &mut Sink| {
            std::mem::swap(&mut lock(&self.state).ready, &mut batch);
            batch
                .drain()
                .try_for_each(|event| sink.write(core, event))?;
            sink.file.flush()
        };
        write_ready(&mut sink)?;
        while self.writer.rest(WRITE_PERIOD) {
            write_ready(&mut sink)?;
        }
        write_ready(&mut sink)?;
        // What is still held is the step that the job ended in, or the last of many that failed.
        lock(&self.state).release_held();
        write_ready(&mut sink)?;
        sink.write(
            core,
            Event::End(core.ending.last_status(core).exit.unwrap_or_default()),
        )?;
        sink.file.flush()
    }

    fn give_up(&self, core: &Core, path: &Path, error: &io::Error) {
        *lock(&self.state) = State {
            is_off: true,
            ..State::default()
        };
        core.problems.report(
            problem::RECORDING,
            format_args!(
                "recording is off, since {path:?} can't be written ({error}): set \
                 HIGHWATER_RECORD to a file that can"
            ),
        );
    }
}

fn main_device(core: &Core) -> Event {
    let main = core.devices.iter().next().map(|(_, main)| &main.meter);
    Event::Device(main.map_or_else(Default::default, |meter| {
        build!(recording::Device {
            device: meter.device,
            uuid: meter.uuid.clone(),
            probe: meter.probe.clone(),
            sampled: meter.sampled,
            capacity: meter.capacity,
        })
    }))
}

/// The file, and what it has been told already.
struct Sink {
    file: Writer<BufWriter<File>>,
    named: BTreeSet<u32>,
    device: Option<recording::Device>,
}

impl Sink {
    fn write(&mut self, core: &Core, event: Event) -> io::Result<()> {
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
                self.write(core, main_device(core))?;
                core.problems.report(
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
            .and_then(|id| core.names.get(id))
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

impl Tracker {
    /// Adds a finished period of the main device to the recording.
    pub(crate) fn record_period(
        &self,
        index: u32,
        scope: &str,
        phase: Phase,
        model: u64,
        usage: &Usage,
    ) {
        let core = self.core();
        if let Some(recorder) = core.recorder.as_ref().filter(|_| core.is_live()) {
            recorder.push(|t, _| {
                Event::Period(build!(Period {
                    t,
                    index,
                    scope: scope.to_owned(),
                    phase,
                    model,
                    peak: usage.peak,
                    non_model: usage.non_model_peak,
                }))
            });
        }
    }
}
