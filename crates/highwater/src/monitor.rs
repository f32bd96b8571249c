//! Peaks around any job, from the allocator's mark and from samples of the whole device.

mod sampler;
mod tally;

use crate::own::{Own, lock};
use crate::status::{Job, Series};
use crate::worker::Worker;
use crate::{DeviceId, Tracker, Watch, problem};
use highwater_runtime::Uncounted;
use highwater_status::build;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};
use tally::Tally;

const DEFAULT_INTERVAL: Duration = Duration::from_millis(125);
const MIN_INTERVAL: Duration = Duration::from_micros(100);
const MAX_JOBS: usize = 65_536;

/// Measures one device around any job: [`start`](Self::start), [`read`](Self::read) and
/// [`finish`](Self::finish), again and again, from any thread.
///
/// The allocator's peaks are as exact as the tracker's probe. Beside them, a thread samples the
/// device's free memory, which shows what no allocator sees: contexts, plain `cuMemAlloc` and other
/// processes. A monitor makes no CUDA context, and disturbs no other reader of a peak.
///
/// ```
/// use highwater::{DeviceId, Monitor, Tracker, probe::CountingAllocator};
///
/// #[global_allocator]
/// static ALLOCATOR: CountingAllocator = CountingAllocator::new();
///
/// fn main() {
///     let tracker = Tracker::builder().publish(false).build();
///     let monitor = Monitor::new(&tracker, DeviceId::Cpu);
///
///     monitor.start();
///     std::hint::black_box(vec![0_u8; 5000]);
///     let job = monitor.finish().unwrap();
///
///     assert_eq!(job.peak.unwrap() - job.start.unwrap(), 5000);
///     println!("{job}");
/// }
/// ```
pub struct Monitor {
    tracker: Tracker,
    device: DeviceId,
    /// The device's index in the tracker, unless it can't be measured.
    index: Option<usize>,
    state: Arc<Mutex<Own<State>>>,
    worker: Arc<Worker>,
}

#[derive(Default)]
struct State {
    /// `None` while sampling is off.
    interval: Option<Duration>,
    running: Option<Tally>,
    finished: VecDeque<Job>,
    omitted: u64,
}

impl State {
    /// The running job's number, by which a sample that took long is kept out of the next job.
    fn number(&self) -> u64 {
        self.omitted + self.finished.len() as u64
    }

    fn finish(&mut self) -> Option<&Job> {
        let _own = Uncounted::begin();
        let job = self.running.take()?.refresh().clone();
        if self.finished.len() == MAX_JOBS {
            self.finished.pop_front();
            self.omitted += 1;
        }
        self.finished.push_back(job);
        self.finished.back()
    }
}

impl Monitor {
    /// A monitor of `device` that samples 8 times a second. The tracker measures the device from
    /// now on. If it can't, there is one warning, and the monitor never runs.
    pub fn new(tracker: &Tracker, device: DeviceId) -> Self {
        let monitor = Self {
            tracker: tracker.clone(),
            device,
            index: tracker.require(device),
            state: Arc::default(),
            worker: Arc::default(),
        };
        monitor.set_interval(DEFAULT_INTERVAL);
        if let Some(index) = monitor.index {
            sampler::start(tracker.core(), index, &monitor.state, &monitor.worker);
        }
        monitor
    }

    /// Samples this many times a second, at most 10,000. At 0 nothing is sampled: the system peak
    /// is then unknown, and the allocator is read only when you ask.
    pub fn set_rate(&self, hertz: f64) {
        if hertz < 0.0 || hertz.is_nan() {
            return self.tracker.core().problems.report(
                problem::SETTING,
                format_args!("a monitor's rate of {hertz} is ignored: give 0 or more hertz"),
            );
        }
        self.pace(Duration::try_from_secs_f64(hertz.abs().recip()).ok());
    }

    /// Like [`set_rate`](Self::set_rate), as the time between samples.
    pub fn set_interval(&self, interval: Duration) {
        self.pace(Some(interval));
    }

    fn pace(&self, interval: Option<Duration>) {
        self.with(|state| {
            state.interval = interval.map(|interval| interval.max(MIN_INTERVAL));
            self.worker.wake();
            Some(())
        });
    }

    /// Begins a job, whose peaks start afresh. A job that is still running is finished first.
    pub fn start(&self) {
        let core = self.tracker.core();
        self.with(|state| {
            let _own = Uncounted::begin();
            state.finish();
            let index = self.index.filter(|_| core.is_live())?;
            state.running = Some(Tally::begin(core, index, Watch::new(core, index)?));
            self.worker.wake();
            Some(())
        });
    }

    /// Whether a job has been started and not finished.
    pub fn is_running(&self) -> bool {
        self.with(|state| Some(state.running.is_some())) == Some(true)
    }

    /// The running job so far, or else the last finished one.
    pub fn read(&self) -> Option<Job> {
        self.with(|state| match &mut state.running {
            Some(tally) => Some(tally.refresh().clone()),
            None => state.finished.back().cloned(),
        })
    }

    /// Ends the job, adds it to the [`series`](Self::series) and returns it. If none is running,
    /// nothing is added.
    pub fn finish(&self) -> Option<Job> {
        self.with(|state| state.finish().cloned())
    }

    /// The finished jobs, up to the last 65,536.
    pub fn series(&self) -> Series {
        let core = self.tracker.core();
        let meter = (self.index).and_then(|index| Some(&core.devices.get(index)?.meter));
        let jobs = self.with(|state| Some((state.finished.clone().into(), state.omitted)));
        let (jobs, jobs_omitted) = jobs.unwrap_or_default();
        build!(Series {
            run: core.settings.run.clone(),
            rank: core.settings.rank,
            device: self.device,
            uuid: meter.and_then(|meter| meter.uuid.clone()),
            probe: meter.map(|meter| meter.probe.clone()),
            jobs,
            jobs_omitted,
        })
    }

    /// Saves the [`series`](Self::series), and returns the file's name. Ranks never share a file:
    /// `{rank}` is filled in, and without it `peaks.json` becomes `peaks.rank1.json` if there are
    /// several.
    pub fn save(&self, file: impl AsRef<Path>) -> io::Result<PathBuf> {
        let file = self.tracker.core().settings.for_rank(file.as_ref());
        match self.series().save(&file) {
            Ok(()) => Ok(file),
            Err(error) => {
                let message = format!("can't save the series to {file:?}: {error}");
                Err(io::Error::new(error.kind(), message))
            }
        }
    }

    /// Does nothing in a forked child, where the sampler may hold the lock for good.
    fn with<T>(&self, then: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
        let is_here = self.tracker.core().birth.is_current();
        is_here.then(|| then(&mut lock(&self.state)))?
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.with(|state| {
            let _own = Uncounted::begin();
            state.running = None;
            self.worker.stop();
            Some(())
        });
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor")
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
