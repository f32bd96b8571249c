//! The tracker: the user's handle on one rank's measurements.

use super::attached::Attached;
use super::ending::Ending;
use super::hooks;
use super::lifecycle::Lifecycle;
use super::outcome::Outcome;
use super::settings::Settings;
use crate::accounting::device::Device;
use crate::accounting::devices::{DeviceSet, NamedDevices};
use crate::accounting::role::ThreadKind;
use crate::output::metrics;
use crate::region::error_text::ErrorText;
use crate::region::job::Job;
use crate::region::{default_job, thread};
use highwater_runtime::uncounted;
use highwater_status::evidence::Evidence;
use highwater_status::folder::Folder;
use highwater_status::{DeviceId, Status, StepSummary};
use std::collections::BTreeMap;
use std::fmt::{self, Debug, Display};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::{Arc, Weak};

/// One rank's measurements. Clones share them.
///
/// [`run`](crate::run) makes one for you. Build one by hand for other settings, for tests, or for one rank on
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

/// What the user's handles share. Threads hold only the [`Job`], so they don't keep it from ending.
struct Owner(Arc<Lifecycle>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.end(|| match std::thread::panicking() {
            true => Ending::Failed(ErrorText::of_unwinding()),
            false => Ending::Dropped,
        });
    }
}

impl Tracker {
    /// The tracker that this thread's steps and scopes go to.
    pub fn current() -> Option<Self> {
        thread::current_job()?.handle()?.downcast().ok().map(Self)
    }

    pub(super) fn start(settings: Settings, devices: NamedDevices) -> Self {
        uncounted(|| {
            let is_enabled = !settings.disabled;
            if settings.blocks_disabled {
                crate::accounting::log::built_in::disable();
            }
            if is_enabled {
                hooks::install();
            }
            let owner = Arc::new_cyclic(|owner: &Weak<Owner>| {
                Owner(Arc::new(Lifecycle::new(settings, devices, owner.clone())))
            });
            if is_enabled {
                owner.0.start();
                hooks::add_job(&owner.0);
            }
            Self(owner)
        })
    }

    fn lifecycle(&self) -> &Lifecycle {
        &self.0.0
    }

    pub(crate) fn job(&self) -> &Arc<Job> {
        &self.lifecycle().job
    }

    /// Runs a job on this thread under this tracker, and ends the tracker with the outcome:
    /// finished, error, out of memory or panic. A panic then goes on.
    pub fn run<R: Outcome>(&self, job: impl FnOnce() -> R) -> R {
        let _attached = Attached::new(self.job(), DeviceSet::ALL, ThreadKind::Training);
        let outcome = catch_unwind(AssertUnwindSafe(job));
        match outcome.as_ref().map(R::error) {
            Ok(None) => self.finish(),
            Ok(Some(error)) => self.fail(error),
            Err(panic) => (self.lifecycle()).end(|| Ending::Failed(ErrorText::of_panic(&**panic))),
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Makes this the tracker of this thread, until the guard is dropped.
    pub fn attach(&self) -> Attached {
        Attached::new(self.job(), DeviceSet::ALL, ThreadKind::Unrelated)
    }

    /// Like [`attach`](Self::attach), but this thread's regions measure `device` alone, and its
    /// spans describe it. Threads that each drive their own device then share no lock.
    pub fn attach_to(&self, device: DeviceId) -> Attached {
        let devices = self
            .require(device)
            .map_or(DeviceSet::NONE, DeviceSet::only);
        Attached::new(self.job(), devices, ThreadKind::Unrelated)
    }

    /// Makes this the tracker of every thread that isn't attached to another, while it lives.
    pub fn set_default(&self) {
        default_job::set(self.job());
    }

    /// Changes this trainer's place in its job, for a framework that tells it after the start.
    /// Later statuses and spans have it. A recording keeps the name and the rank that it began with.
    pub fn set_rank(&self, rank: u32, local_rank: u32, world_size: u32) {
        let outputs = &self.job().outputs;
        outputs.identity.set_ranks(rank, local_rank, world_size);
        if self.job().is_live() {
            outputs.publish_now();
        }
    }

    /// Takes this trainer out of the status directory, or puts it back. It is for a process that
    /// turns out only to start the trainers. One that runs out of memory is shown all the same.
    pub fn set_hidden(&self, is_hidden: bool) {
        let outputs = &self.job().outputs;
        outputs.hiding.set(is_hidden);
        if self.job().is_live() {
            outputs.publish_now();
        }
    }

    /// The environment variables that make the trainers of a child process part of this run.
    pub fn variables_for_children(&self) -> [(&'static str, String); 2] {
        let identity = &self.job().outputs.identity;
        let launch = identity.launch.as_ref().unwrap_or(&identity.trainer);
        [
            ("HIGHWATER_LAUNCH", launch.clone()),
            ("HIGHWATER_RUN", identity.run.clone()),
        ]
    }

    /// Ends the job as finished, and waits briefly for its last status and recording to be written.
    /// Only the first ending counts.
    pub fn finish(&self) {
        self.lifecycle().end(|| Ending::Finished);
    }

    /// Takes the last figures now, and lets the process's exit status tell whether the job has
    /// finished or failed. It is for an interpreter, which frees the model before it exits. Keep
    /// the tracker until then.
    pub fn finish_at_exit(&self) {
        self.lifecycle().end_at_exit();
    }

    /// Like [`finish`](Self::finish), for a job that failed. If the error came out of a step, phase
    /// or scope, the exit names it.
    pub fn fail(&self, error: &(impl Display + Debug)) {
        (self.lifecycle()).end(|| Ending::Failed(ErrorText::of_error(error, error)));
    }

    /// Everything that the exporter would show, from a reading taken now.
    pub fn status(&self) -> Status {
        self.lifecycle().status()
    }

    /// The last finished step whose peak on the main device is known. Unlike
    /// [`status`](Self::status), it costs next to nothing.
    pub fn last_step(&self) -> Option<StepSummary> {
        self.job().books.progress.lock().recent.back().copied()
    }

    /// A few numbers of the main device to log beside the loss, such as `step_peak_bytes`. It is cheap
    /// enough for each step. The peaks are up to date, and the rest are of the newest status.
    pub fn metrics(&self) -> BTreeMap<&'static str, u64> {
        if !self.job().is_live() {
            return BTreeMap::new();
        }
        let devices = &self.job().books.devices;
        let peak = (devices.get(devices.main())).and_then(|it| it.with(|it| it.lifetime_peak()));
        let mut all = metrics::of_steps(self.last_step(), peak);
        all.extend(self.lifecycle().statuses.metrics.lock().iter());
        all
    }

    /// Writes the status and the evidence of this moment into a folder under `root`, and passes its
    /// path to `read`. Until that returns, `highwater-report` takes it for a running trainer's.
    pub fn with_snapshot<T>(&self, root: &Path, read: impl FnOnce(&Path) -> T) -> io::Result<T> {
        let status = self.status();
        let folder = Folder::create(root, &status, None)?;
        let evidence = self.lifecycle().statuses.evidence.get();
        let written = folder.write_evidence(&evidence, Evidence::MAX_BYTES);
        let result = written.map(|()| read(&root.join(&status.trainer)));
        folder.discard();
        result
    }

    /// The device that spans and recordings describe: the first that the builder named, else the
    /// first GPU in use, else the host.
    pub fn main_device(&self) -> DeviceId {
        let devices = &self.job().books.devices;
        if self.job().is_live() {
            devices.discover();
        }
        devices
            .get(devices.main())
            .map_or(DeviceId::Cpu, Device::id)
    }

    /// The index of `device`, which is measured from now on. `None` if it can't be.
    fn require(&self, device: DeviceId) -> Option<usize> {
        let job = self.job();
        job.is_live().then(|| job.books.devices.require(device))?
    }

    /// Like `require`, for the device itself.
    pub(crate) fn device(&self, device: DeviceId) -> Option<&Device> {
        self.job().books.devices.get(self.require(device)?)
    }
}

impl Debug for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let identity = &self.job().outputs.identity;
        f.debug_struct("Tracker")
            .field("id", &identity.trainer)
            .field("run", &identity.run)
            .field("rank", &identity.rank())
            .finish_non_exhaustive()
    }
}
