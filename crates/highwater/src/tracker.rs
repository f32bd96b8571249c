//! The tracker: one rank's measurements.

use crate::chunk::Registry;
use crate::current::{self, Attached};
use crate::devices::{DeviceSet, Devices, Wanted};
use crate::ending::{self, Ending};
use crate::failure::Report;
use crate::names::Names;
use crate::problem::{self};
use crate::recorder::Recorder;
use crate::settings::Settings;
use crate::snapshot::{self, Progress};
use crate::status::ExitReason;
use crate::worker::Worker;
use crate::{Builder, DeviceId, Status, Watch, publisher};
use highwater_runtime::{ProcessMark, Warnings, embedding};
use highwater_status::black_box::BlackBox;
use highwater_status::{folder, unix_now};
use std::fmt::{self, Debug, Display};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

/// Runs a job under a tracker that takes its settings from the environment, and records how the
/// job ends. All threads use that tracker, unless they are attached to another.
///
/// See the [crate's example](crate).
pub fn run<T, E: Display + Debug>(job: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let tracker = Tracker::builder().build();
    current::set_default_if_vacant(tracker.core());
    tracker.run(job)
}

/// One rank's measurements. Clones share them.
///
/// [`run`] makes one for you. Build one by hand for other settings, for tests, or for one rank on
/// each thread:
///
/// ```
/// use highwater::Tracker;
///
/// std::thread::scope(|threads| {
///     for rank in 0..2 {
///         threads.spawn(move || {
///             let tracker = Tracker::builder().rank(rank).world_size(2).publish(false).build();
///             tracker.run(|| highwater::step(|| std::io::Result::Ok(()))).unwrap();
///             assert_eq!(tracker.status().steps, 1);
///         });
///     }
/// });
/// ```
///
/// If the last clone is dropped before the job has ended, the reason is `unknown`, or `panic`.
#[derive(Clone)]
pub struct Tracker(Arc<Owner>);

/// What the user's handles share. Threads and workers hold the [`Core`] alone, so they don't keep
/// the job from ending.
pub(crate) struct Owner(Arc<Core>);

impl Drop for Owner {
    fn drop(&mut self) {
        ending::end(
            &self.0,
            std::thread::panicking().then(Report::unwinding),
            ExitReason::Unknown,
        );
    }
}

pub(crate) struct Core {
    /// Tells this process's trackers apart.
    pub serial: u32,
    pub id: String,
    pub settings: Settings,
    pub started_at: f64,
    pub pid_namespace: Option<u64>,
    pub birth: ProcessMark,
    pub live: AtomicBool,
    pub owner: Weak<Owner>,
    pub devices: Devices,
    pub names: Names,
    pub problems: Arc<Warnings>,
    pub chunks: Registry,
    pub black_box: Option<BlackBox>,
    /// A bit for each thread's slot in the black box.
    pub slots: AtomicU64,
    pub progress: Mutex<Progress>,
    pub publisher: Option<Arc<Worker>>,
    pub recorder: Option<Recorder>,
    pub ending: Ending,
}

impl Core {
    /// False once the job has ended, when Highwater is disabled, and in a forked child.
    #[inline]
    pub fn is_live(&self) -> bool {
        self.live.load(Relaxed) && self.birth.is_current()
    }

    pub fn publish_now(&self) {
        if let Some(publisher) = &self.publisher {
            publisher.wake();
        }
    }
}

impl embedding::StatusSource for Core {
    fn id(&self) -> &str {
        &self.id
    }

    fn status_json(&self) -> Option<Vec<u8>> {
        self.is_live().then(|| snapshot::take(self).to_json())
    }
}

impl Tracker {
    /// Settings for a new tracker.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// The tracker that this thread's steps and scopes go to.
    pub fn current() -> Option<Self> {
        current::core()?.owner.upgrade().map(Self)
    }

    pub(crate) fn start(mut settings: Settings, wanted: Vec<Wanted>) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let enabled = !settings.disabled;
        let problems = Warnings::for_tracker();
        for complaint in settings.complaints.drain(..).filter(|_| enabled) {
            problems.count(problem::SETTING);
            highwater_runtime::print_warning(complaint);
        }
        let owner = Arc::new_cyclic(|owner| {
            Owner(Arc::new(Core {
                serial: SERIAL.fetch_add(1, Relaxed),
                id: folder::new_trainer_id(),
                started_at: unix_now(),
                pid_namespace: rustix::fs::stat("/proc/self/ns/pid")
                    .ok()
                    .map(|stat| stat.st_ino),
                birth: ProcessMark::current(),
                live: enabled.into(),
                owner: owner.clone(),
                devices: if enabled {
                    Devices::new(wanted, &problems)
                } else {
                    Devices::default()
                },
                names: Names::default(),
                problems,
                chunks: Registry::default(),
                black_box: BlackBox::new().ok(),
                slots: AtomicU64::new(0),
                progress: Mutex::default(),
                publisher: (enabled && settings.publish).then(Arc::default),
                recorder: (enabled && settings.record.is_some())
                    .then(|| Recorder::new(settings.record_steps)),
                ending: Ending::default(),
                settings,
            }))
        });
        if enabled {
            let core = &owner.0;
            ending::begin(core);
            embedding::register(Arc::downgrade(core) as Weak<dyn embedding::StatusSource>);
            Recorder::start(core);
            publisher::start(core);
        }
        Self(owner)
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.0
    }

    /// Runs a job on this thread under this tracker, and ends the tracker with the outcome:
    /// finished, error, out of memory or panic. A panic then goes on.
    pub fn run<T, E: Display + Debug>(&self, job: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let _attached = self.attach();
        let outcome = catch_unwind(AssertUnwindSafe(job));
        match &outcome {
            Ok(Ok(_)) => self.finish(),
            Ok(Err(error)) => self.fail(error),
            Err(panic) => ending::end(
                self.core(),
                Some(Report::panic(&**panic)),
                ExitReason::Panic,
            ),
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Makes this the tracker of this thread, until the guard is dropped.
    pub fn attach(&self) -> Attached {
        Attached::new(self, DeviceSet::ALL)
    }

    /// Like [`attach`](Self::attach), but this thread's regions measure `device` alone, and its
    /// spans describe it. Threads that each drive their own device then share no lock.
    pub fn attach_to(&self, device: DeviceId) -> Attached {
        Attached::new(
            self,
            self.require(device)
                .map_or(DeviceSet::NONE, DeviceSet::only),
        )
    }

    /// Makes this the tracker of every thread that isn't attached to another, while it lives.
    pub fn set_default(&self) {
        current::set_default(self.core());
    }

    /// Ends the job as finished, and waits briefly for its last status and recording to be written.
    /// Only the first ending counts.
    pub fn finish(&self) {
        ending::end(self.core(), None, ExitReason::Finished);
    }

    /// Like [`finish`](Self::finish), for a job that failed. If the error came out of a step, phase
    /// or scope, the exit names it.
    pub fn fail(&self, error: &(impl Display + Debug)) {
        if self.core().is_live() {
            ending::end(
                self.core(),
                Some(Report::error(error, error)),
                ExitReason::Error,
            );
        }
    }

    /// Everything that the exporter would show, from a reading taken now.
    pub fn status(&self) -> Status {
        let core = self.core();
        if core.is_live() {
            snapshot::take(core)
        } else {
            core.ending.last_status(core)
        }
    }

    /// The device that spans and recordings describe: the first that the builder named, else the
    /// first GPU in use, else the host.
    pub fn main_device(&self) -> DeviceId {
        let core = self.core();
        if core.is_live() {
            core.devices.discover(&core.problems);
        }
        core.devices
            .iter()
            .next()
            .map_or(DeviceId::Cpu, |(_, main)| main.meter.device)
    }

    /// Starts to follow the peaks of `device`. `None` if it can't be measured.
    pub fn watch(&self, device: DeviceId) -> Option<Watch> {
        Watch::new(self.core(), self.require(device)?)
    }

    pub(crate) fn require(&self, device: DeviceId) -> Option<usize> {
        let core = self.core();
        core.is_live()
            .then(|| core.devices.require(device, &core.problems))?
    }
}

impl Debug for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Core { id, settings, .. } = &**self.core();
        f.debug_struct("Tracker")
            .field("id", id)
            .field("run", &settings.run)
            .field("rank", &settings.rank)
            .finish_non_exhaustive()
    }
}
