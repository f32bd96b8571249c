//! What the threads of one tracker share.

use super::failure::Failures;
use crate::accounting::books::Books;
use crate::output::outputs::Outputs;
use highwater_runtime::{ProcessMark, Warnings};
use highwater_status::last_state::MAX_THREADS;
use std::any::Any;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

/// The number of jobs that go on. At zero, every public function returns after this one load.
static LIVE_JOBS: AtomicUsize = AtomicUsize::new(0);

/// How many slots of `last.bin` are kept for threads that open steps or phases.
const LEADERS_SLOTS: u32 = 8;

#[inline]
pub(crate) fn any_is_live() -> bool {
    LIVE_JOBS.load(Relaxed) > 0
}

pub(crate) struct Job {
    /// Tells this process's trackers apart.
    pub serial: u32,
    pub books: Books,
    pub outputs: Outputs,
    pub warnings: Arc<Warnings>,
    pub failures: Failures,
    /// Every so many steps are observed, on a device that needs that.
    pub observation_period: u64,
    process: ProcessMark,
    is_live: AtomicBool,
    /// A bit for each thread's slot in `last.bin`.
    slots: AtomicU64,
    /// What the user's `Tracker` handles share, for `Tracker::current`.
    handle: Weak<dyn Any + Send + Sync>,
}

// `dyn Any` hides that the handle is unwind safe, which users' `catch_unwind` closures rely on.
impl std::panic::RefUnwindSafe for Job {}

impl Job {
    /// A job that measures nothing until it [begins](Self::begin).
    pub fn new(
        serial: u32,
        books: Books,
        outputs: Outputs,
        warnings: Arc<Warnings>,
        observation_period: u64,
        handle: Weak<dyn Any + Send + Sync>,
    ) -> Self {
        Self {
            serial,
            books,
            outputs,
            warnings,
            failures: Failures::default(),
            observation_period,
            process: ProcessMark::current(),
            is_live: false.into(),
            slots: 0.into(),
            handle,
        }
    }

    pub fn begin(&self) {
        self.is_live.store(true, SeqCst);
        LIVE_JOBS.fetch_add(1, Relaxed);
    }

    /// Stops the measuring. Returns true for the first caller only.
    pub fn end(&self) -> bool {
        let was_live = self.is_live.swap(false, SeqCst);
        LIVE_JOBS.fetch_sub(was_live.into(), Relaxed);
        was_live
    }

    /// False once the job has ended, when Highwater is disabled, and in a forked child.
    #[inline]
    pub fn is_live(&self) -> bool {
        self.is_live.load(Relaxed) && self.process.is_current()
    }

    /// False in a forked child, which must take none of the job's locks.
    pub fn is_of_this_process(&self) -> bool {
        self.process.is_current()
    }

    pub fn handle(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.handle.upgrade()
    }

    /// Takes a slot in `last.bin`. A large pool of workers can't take them all.
    pub fn take_slot(&self, is_leader: bool) -> Option<usize> {
        const { assert!(MAX_THREADS == u64::BITS as usize) };
        let limit = u64::BITS - if is_leader { 0 } else { LEADERS_SLOTS };
        let take_first_free =
            |slots: u64| (slots.trailing_ones() < limit).then(|| slots | (slots + 1));
        let before = self.slots.fetch_update(AcqRel, Acquire, take_first_free);
        Some(before.ok()?.trailing_ones() as usize)
    }

    pub fn return_slot(&self, slot: usize) {
        self.slots.fetch_and(!(1 << slot), AcqRel);
    }
}
