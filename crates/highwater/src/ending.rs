//! How a job ends, and its last status.

use crate::failure::{Failure, Report};
use crate::names::Open;
use crate::own::{Own, lock};
use crate::status::{Exit, ExitReason};
use crate::tracker::Core;
use crate::{Status, current, snapshot};
use highwater_runtime::{Uncounted, embedding};
use highwater_status::{build, unix_now};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::Duration;

/// How long an ending job waits for each of its files.
const PATIENCE: Duration = Duration::from_secs(5);

/// From then on a probe may fail because its driver has shut down, which is no trouble.
pub(crate) static IS_EXITING: AtomicBool = AtomicBool::new(false);
static UNENDED: Mutex<Vec<Weak<Core>>> = Mutex::new(Vec::new());

#[derive(Default)]
pub(crate) struct Ending {
    /// The latest failure of any thread, for an error that reaches the job through a `join`.
    pub last_failure: Mutex<Option<Arc<Failure>>>,
    /// The last thread that ended inside a region, and where. `process::exit` ends its thread
    /// before it runs `at_exit`.
    pub left_open: Mutex<Option<(u32, Open)>>,
    /// Locked while the job is ending, so that those who find it ended also find this.
    last_status: Mutex<Own<Option<Status>>>,
}

impl Ending {
    pub fn last_status(&self, core: &Core) -> Status {
        let last = core
            .birth
            .is_current()
            .then(|| lock(&self.last_status).clone());
        last.flatten().unwrap_or_else(|| snapshot::identity(core))
    }
}

pub(crate) fn begin(core: &Arc<Core>) {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        // SAFETY: the handler is a plain function that doesn't unwind.
        #[allow(unsafe_code)]
        unsafe {
            libc::atexit(at_exit)
        };
        // Nothing unwinds in such a build, so only a hook can tell a panic from a kill.
        if cfg!(panic = "abort") && !std::thread::panicking() {
            let before = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                before(panic);
                // Inside Highwater, as in a probe, this thread may hold a lock that an ending takes.
                if !Uncounted::is_active() {
                    end_all(|| Some(Report::panic(panic.payload())));
                }
            }));
        }
    });
    let mut unended = lock(&UNENDED);
    unended.retain(|other| other.upgrade().is_some_and(|other| other.is_live()));
    unended.push(Arc::downgrade(core));
    current::count_live(1);
}

/// `std::process::exit` drops nothing, and would else look like a kill.
extern "C" fn at_exit() {
    IS_EXITING.store(true, SeqCst);
    let _ = std::panic::catch_unwind(|| end_all(|| None));
}

fn end_all(report: impl Fn() -> Option<Report>) {
    // In a forked child the lock may be held for good.
    let Ok(unended) = UNENDED.try_lock().map(|list| list.clone()) else {
        return;
    };
    for core in unended.iter().filter_map(Weak::upgrade) {
        end(&core, report(), ExitReason::Unknown);
    }
}

/// Ends the job, once: with the reported failure, or else for `reason`.
pub(crate) fn end(core: &Arc<Core>, report: Option<Report>, reason: ExitReason) {
    if !core.is_live() {
        return;
    }
    let failure = report.map(|report| trace(core, report));
    let mut last_status = lock(&core.ending.last_status);
    if !core.live.swap(false, SeqCst) {
        return;
    }
    current::count_live(-1);

    let _own = Uncounted::begin();
    let mut status = snapshot::take(core);
    let mut exit = build!(Exit {
        reason,
        at: unix_now()
    });
    if let Some(failure) = &failure {
        exit.reason = failure.report.reason;
        exit.location = failure.spot.map(|spot| core.names.locate(spot));
        exit.step = failure.step;
        exit.message = failure.report.message.clone();
        for device in &mut status.devices {
            if let Some((_, level)) = failure.levels.iter().find(|(id, _)| *id == device.device) {
                device.allocated = Some(level.allocated);
                device.model = level.model.capped(level.allocated);
            }
        }
    }
    if exit.location.is_none() && reason != ExitReason::Finished {
        // What other threads have open is no place for an error or a panic that has come this far.
        let cuts_all_short = failure.is_none() || cfg!(panic = "abort");
        if let Some((spot, step)) = open_here(core) {
            (exit.location, exit.step) = (Some(core.names.locate(spot)), step);
        } else if let Some(black_box) = core.black_box.as_ref().filter(|_| cuts_all_short) {
            let open = black_box.running();
            (exit.location, exit.step) = (open.location, open.step);
        }
    }
    status.running = None;
    status.exit = Some(exit);
    embedding::retire(&core.id, || status.to_json());
    **last_status = Some(status);
    drop(last_status);

    core.devices.iter().for_each(|(_, device)| device.close());
    let recorder = core.recorder.as_ref().map(|recorder| &recorder.writer);
    let workers = || core.publisher.iter().chain(recorder);
    workers().for_each(|worker| worker.stop());
    workers().for_each(|worker| worker.wait_until_done(PATIENCE));
}

/// What this thread has open, or had when it ended.
fn open_here(core: &Arc<Core>) -> Option<Open> {
    current::open(core).or_else(|| {
        let (thread, open) = (*lock(&core.ending.left_open))?;
        (thread == current::thread_number()).then_some(open)
    })
}

/// Finds where the error that ended the job arose.
fn trace(core: &Arc<Core>, report: Report) -> Arc<Failure> {
    let here = current::failure(core);
    let this_thread = Some(current::thread_number());
    let elsewhere = lock(&core.ending.last_failure)
        .clone()
        .filter(|f| f.thread != this_thread);
    let cause = here
        .into_iter()
        .chain(elsewhere)
        .find(|cause| cause.report.leads_to(&report));
    Failure::follow(core, cause, report, || {
        Failure::here(core, None, None, core.devices.main())
    })
}
