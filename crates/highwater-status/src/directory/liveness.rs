//! Whether a trainer is alive.
//!
//! A trainer holds its folder's lock for as long as it lives. A sandbox such as gVisor keeps its
//! locks to itself, though, and then a living trainer's lock looks free from outside. Such a
//! trainer is known by its status, which it rewrites every second.

use crate::status::Status;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use std::fs::{File, TryLockError};
use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

/// A status that is younger than this may still be followed by another.
const FRESH_SECONDS: f64 = 5.0;

/// Whether a trainer holds this lock file.
pub(super) fn is_held(lock: &File) -> io::Result<bool> {
    // The lock is taken shared, so that two readers don't mistake each other for the trainer.
    match lock.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Whether a trainer whose lock looks free is probably alive in a sandbox. This is the best guess
/// for a reader that looks only once.
pub(super) fn is_writing_from_a_sandbox(status: &Status) -> bool {
    is_fresh(status) && shares_our_pid_namespace(status) == Some(false)
}

/// Whether a trainer whose lock looks free may yet write again. A reader that will look again can
/// wait for that before it declares the trainer dead.
#[doc(hidden)]
pub fn may_still_write(status: &Status) -> bool {
    let pid = i32::try_from(status.pid).ok().and_then(Pid::from_raw);
    let is_gone = shares_our_pid_namespace(status) == Some(true)
        && pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH));
    is_fresh(status) && !is_gone
}

fn is_fresh(status: &Status) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.is_ok_and(|now| (now.as_secs_f64() - status.written_at).abs() < FRESH_SECONDS)
}

/// `None` if either namespace is unknown.
fn shares_our_pid_namespace(status: &Status) -> Option<bool> {
    Some(status.pid_namespace? == rustix::fs::stat("/proc/self/ns/pid").ok()?.st_ino)
}
