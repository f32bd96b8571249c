//! A background thread that can be woken, and stopped without waiting for ever.

use crate::own::lock;
use highwater_runtime::{Uncounted, enter_background};
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

#[derive(Debug, Default)]
struct Flags {
    woken: bool,
    stopping: bool,
    rested: bool,
    done: bool,
}

/// Both ends of a background thread: its owner wakes and stops it, and the thread rests.
#[derive(Debug, Default)]
pub(crate) struct Worker {
    flags: Mutex<Flags>,
    changed: Condvar,
}

impl Worker {
    /// Runs `work` on a thread whose memory stays out of the host's figures.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> io::Result<()> {
        let _own = Uncounted::begin();
        let this = Arc::clone(self);
        let thread = std::thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || {
                enter_background();
                work(&this);
                this.set(|flags| flags.done = true);
            });
        thread
            .map(drop)
            .inspect_err(|_| self.set(|flags| flags.done = true))
    }

    /// Sleeps until `period` is over or the thread is woken. False when it should stop.
    pub fn rest(&self, period: Duration) -> bool {
        if !std::mem::replace(&mut lock(&self.flags).rested, true) {
            self.changed.notify_all();
        }
        self.wait(period, |flags| flags.woken || flags.stopping);
        let mut flags = lock(&self.flags);
        flags.woken = false;
        !flags.stopping
    }

    pub fn wake(&self) {
        self.set(|flags| flags.woken = true);
    }

    pub fn stop(&self) {
        self.set(|flags| flags.stopping = true);
    }

    /// Waits for the thread's first round of work.
    pub fn wait_until_ready(&self, limit: Duration) {
        self.wait(limit, |flags| flags.rested || flags.done);
    }

    /// Waits for the thread's end. The limit is for a file system or driver that hangs.
    pub fn wait_until_done(&self, limit: Duration) {
        self.wait(limit, |flags| flags.done);
    }

    fn set(&self, change: impl FnOnce(&mut Flags)) {
        change(&mut lock(&self.flags));
        self.changed.notify_all();
    }

    fn wait(&self, limit: Duration, until: impl Fn(&Flags) -> bool) {
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.flags), limit, |f| !until(f));
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }
}
