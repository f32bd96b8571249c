//! Building a tracker.

use super::handle::Tracker;
use super::outcome::Outcome;
use super::settings::Settings;
use crate::accounting::devices::NamedDevices;
use crate::accounting::log::stack_budget::Stacks;
use crate::region::default_job::RunDefault;
use crate::source::probe::Probe;
use highwater_runtime::Environment;
use highwater_status::DeviceId;
use std::path::PathBuf;

/// More rows would take a status of several devices past what a reader accepts.
const MAX_SCOPE_ROWS: usize = 5000;

/// Settings for a [`Tracker`]. They start from the environment, and each call overrides it.
///
/// ```
/// use highwater::{DeviceId, Tracker};
///
/// let tracker = Tracker::builder()
///     .run_name("sweep-12")
///     .rank(1)
///     .world_size(2)
///     .device(DeviceId::Cpu)
///     .publish(false)
///     .build();
/// assert_eq!(tracker.status().run, "sweep-12");
/// ```
#[derive(Debug)]
#[must_use]
pub struct Builder {
    settings: Settings,
    devices: NamedDevices,
}

impl Tracker {
    /// Settings for a new tracker.
    pub fn builder() -> Builder {
        Builder {
            settings: Settings::from_environment(Environment::of_process()),
            devices: NamedDevices::default(),
        }
    }
}

impl Builder {
    /// The job's name. Default: `HIGHWATER_RUN`, the scheduler's job id, or `program@host`.
    pub fn run_name(mut self, name: impl Into<String>) -> Self {
        self.settings.identity.run = name.into();
        self
    }

    /// The program's name, which the default run name also uses. Default: the executable's, which
    /// says little if that is an interpreter.
    pub fn program(mut self, name: impl Into<String>) -> Self {
        self.settings.rename_program(name.into());
        self
    }

    /// This trainer's rank. Default: the launcher's, such as `RANK`, or 0.
    pub fn rank(mut self, rank: u32) -> Self {
        self.settings.identity.ranks.rank = rank.into();
        self
    }

    /// The number of ranks. Default: the launcher's, such as `WORLD_SIZE`, or 1.
    pub fn world_size(mut self, ranks: u32) -> Self {
        self.settings.identity.ranks.world_size = ranks.into();
        self
    }

    /// Measures `device` with the best built-in probe. The first device named is the main one.
    ///
    /// Without this call, the tracker measures the host and each GPU that the process uses. With
    /// it, the tracker measures only the devices that are named.
    pub fn device(mut self, device: DeviceId) -> Self {
        self.devices.is_complete = true;
        self.name(device);
        self
    }

    /// Measures `device` with a probe of your choice, for this tracker alone. The first device
    /// named is the main one. Other devices are still found, unless you name them with
    /// [`device`](Self::device).
    pub fn probe(mut self, device: DeviceId, probe: impl Probe) -> Self {
        *self.name(device) = Some(Box::new(probe));
        self
    }

    /// Adds `device` to the named ones, and returns the place for its probe.
    fn name(&mut self, device: DeviceId) -> &mut Option<Box<dyn Probe>> {
        let list = &mut self.devices.list;
        let index = list
            .iter()
            .position(|named| named.0 == device)
            .unwrap_or_else(|| {
                list.push((device, None));
                list.len() - 1
            });
        &mut list[index].1
    }

    /// Where to publish. Default: `HIGHWATER_DIR`, `/run/highwater` if it exists, or
    /// `/dev/shm/highwater`.
    pub fn status_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.settings.status_dir = directory.into();
        self
    }

    /// Whether to publish to the status directory. Default: true.
    pub fn publish(mut self, publish: bool) -> Self {
        self.settings.publish = publish;
        self
    }

    /// Records the first steps, and failed ones, to this file. `{rank}` in the name is filled in.
    /// Default: `HIGHWATER_RECORD`, or no recording.
    pub fn record(mut self, file: impl Into<PathBuf>) -> Self {
        self.settings.record = Some(file.into());
        self
    }

    /// How many first steps to record. Default: `HIGHWATER_RECORD_STEPS`, or 5.
    pub fn record_steps(mut self, steps: u64) -> Self {
        self.settings.record_steps = steps;
        self
    }

    /// How many scope rows to publish for each device: 200 by default, and at most 5,000.
    pub fn scope_rows(mut self, rows: usize) -> Self {
        self.settings.scope_rows = rows.min(MAX_SCOPE_ROWS);
        self
    }

    /// How often a step is observed, on a device whose peaks are costly to see, such as a GPU under
    /// burn. At 0, only the first steps are, and those after memory has grown. Default:
    /// `HIGHWATER_OBSERVE_EVERY`, or every 500 steps.
    pub fn observe_every(mut self, steps: u64) -> Self {
        self.settings.observation_period = steps;
        self
    }

    /// Which blocks get a stack trace, for their source lines. Default: `HIGHWATER_STACKS`, or
    /// [`Stacks::Auto`].
    pub fn stacks(mut self, stacks: Stacks) -> Self {
        self.settings.stacks = stacks;
        self
    }

    /// Builds the tracker. What can't be set up gets a warning, and the rest works.
    #[must_use = "a tracker ends when it is dropped"]
    pub fn build(mut self) -> Tracker {
        self.settings.settle();
        Tracker::start(self.settings, self.devices)
    }
}

/// Runs a job under a tracker that takes its settings from the environment, and records how the
/// job ends. All threads use that tracker, unless they are attached to another. While several
/// runs go on in one process, each thread uses the run on whose thread it was started.
///
/// See the [crate's example](crate).
pub fn run<R: Outcome>(job: impl FnOnce() -> R) -> R {
    let tracker = Tracker::builder().build();
    let _default = tracker
        .job()
        .is_live()
        .then(|| RunDefault::begin(tracker.job()));
    tracker.run(job)
}
