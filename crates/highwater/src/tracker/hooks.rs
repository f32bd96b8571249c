//! Highwater's hooks into the process: its exit, its panics, its abort and its allocators.
#![allow(unsafe_code)]

use super::ending::Ending;
use super::lifecycle::Lifecycle;
use crate::accounting::device::note_process_exit;
use crate::accounting::log::{built_in as blocks, growth};
use crate::output::{abort, out_of_memory};
use crate::region::error_text::ErrorText;
use crate::region::thread;
use crate::source::host_events::{self, Listener};
use crate::source::std_backtrace;
use highwater_runtime::{Lock, ProcessLocal, Uncounted, uncounted};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// The jobs that the hooks act on.
static JOBS: ProcessLocal<Lock<Vec<Weak<Lifecycle>>>> = ProcessLocal::new();

/// Installs the hooks, once. They stay for the rest of the process's life.
pub(super) fn install() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    blocks::listen_to_gpus();
    if IS_INSTALLED.swap(true, Relaxed) {
        return;
    }
    host_events::listen(Listener {
        allocated: blocks::host_allocated,
        freed: blocks::host_freed,
        refused: on_host_refusal,
        grown: growth::note_collection,
    });
    install_exit_handler();
    std_backtrace::prepare();
    // Nothing unwinds in such a build, so only a hook can tell a panic from a kill.
    if cfg!(panic = "abort") && !std::thread::panicking() {
        let before = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            before(panic);
            // Inside Highwater, as in a probe, this thread may hold a lock that an ending takes.
            if !Uncounted::is_active() {
                each_job(|job| job.end(|| Ending::Failed(ErrorText::of_panic(panic.payload()))));
            }
        }));
    }
}

pub(super) fn add_job(lifecycle: &Arc<Lifecycle>) {
    let mut jobs = JOBS.lock();
    jobs.retain(|other| other.upgrade().is_some_and(|other| other.job.is_live()));
    jobs.push(Arc::downgrade(lifecycle));
    if lifecycle.job.outputs.recorder.is_some() {
        install_abort_handler();
    }
}

/// A recording holds its open step in memory, which an abort would lose, and an abort after a
/// refusal has an account to print. The handler is installed only if the program has none of its
/// own, and the process still dies of the signal.
fn install_abort_handler() {
    extern "C" fn handler(signal: libc::c_int) {
        // It is otherwise being called by a later handler, which then decides what happens.
        if aborts_by_default() {
            abort::finish_recordings();
            // SAFETY: a signal handler may call `write`, and the pointer and length are a slice's.
            out_of_memory::at_abort(|text| unsafe {
                libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
            });
            // SAFETY: a signal handler may call `raise`. The signal comes when the handler returns.
            unsafe { libc::raise(signal) };
        }
    }
    if aborts_by_default() {
        // SAFETY: all zeros is a valid `sigaction`, and the handler only uses atomics, sleeps and writes.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = handler as *const () as libc::sighandler_t;
            action.sa_flags = libc::SA_RESETHAND;
            libc::sigaction(libc::SIGABRT, &action, std::ptr::null_mut());
        }
    }
}

fn aborts_by_default() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGABRT, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_DFL
    }
}

/// `std::process::exit` drops nothing, and would otherwise look like a kill.
pub(crate) fn on_process_exit(code: Option<i32>) {
    note_process_exit();
    let _ = std::panic::catch_unwind(|| each_job(|job| job.exit(code)));
}

#[cfg(target_env = "gnu")]
fn install_exit_handler() {
    use std::ffi::{c_int, c_void};
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(code: c_int, _: *mut c_void) {
        on_process_exit(Some(code));
    }
    // SAFETY: the handler is a plain function that doesn't unwind, and ignores its argument.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}

/// Only glibc tells a handler the exit status.
#[cfg(not(target_env = "gnu"))]
fn install_exit_handler() {
    extern "C" fn handler() {
        on_process_exit(None);
    }
    // SAFETY: the handler is a plain function that doesn't unwind.
    unsafe { libc::atexit(handler) };
}

fn each_job(then: impl Fn(&Lifecycle)) {
    let jobs = JOBS.lock().clone();
    for lifecycle in jobs.iter().filter_map(Weak::upgrade) {
        then(&lifecycle);
    }
}

/// Rust usually aborts next, so what a reader needs has to be in the files before this returns.
fn on_host_refusal(bytes: u64) {
    blocks::host_refused(bytes);
    let Some(jobs) = JOBS.get() else {
        return;
    };
    uncounted(|| {
        for lifecycle in jobs.lock().iter().filter_map(Weak::upgrade) {
            let job = &lifecycle.job;
            if job.is_live() {
                let slot = thread::find_in(job, |stack| stack.slot());
                job.outputs.note_refusal(slot, bytes);
                install_abort_handler();
            }
        }
    });
    std_backtrace::prepare_for_abort();
}
