//! The life of an NCCL communicator: its start, the wait for its work, and its end.
#![allow(unsafe_code)]

use super::error::CollectiveError;
use super::library::{self, Comm, Config, Library, UniqueId};
use std::time::{Duration, Instant};

/// A communicator whose calls return at once. Dropping it aborts it, which stops its kernels and
/// waits for no other rank. [`close`](Self::close) is the orderly end.
#[derive(Debug)]
pub(super) struct Communicator {
    pub library: &'static Library,
    pub raw: Comm,
}

// SAFETY: a communicator may be used from any one thread at a time.
unsafe impl Send for Communicator {}

impl Communicator {
    /// Begins to join the other ranks, in the calling thread's CUDA context.
    pub fn start(
        library: &'static Library,
        id: UniqueId,
        rank: u32,
        world_size: u32,
    ) -> Result<Self, CollectiveError> {
        let (mut raw, mut config) = (std::ptr::null_mut(), Config::NON_BLOCKING);
        // SAFETY: the pointers are valid.
        library.check(unsafe {
            (library.init)(&mut raw, world_size as i32, id, rank as i32, &mut config)
        })?;
        Ok(Self { library, raw })
    }

    /// Waits until NCCL has finished the last call and `is_done` agrees. It polls, since a blocking
    /// wait for a dead rank would never return.
    pub fn wait(
        &self,
        timeout: Duration,
        is_done: impl Fn() -> Result<bool, CollectiveError>,
    ) -> Result<(), CollectiveError> {
        let began = Instant::now();
        loop {
            let mut state = library::SUCCESS;
            // SAFETY: the communicator is alive, and `state` is a valid output.
            let code = unsafe { (self.library.progress)(self.raw, &mut state) };
            self.library.check(code).and(self.library.check(state))?;
            if state == library::SUCCESS && is_done()? {
                return Ok(());
            }
            match began.elapsed() {
                waited if waited > timeout => return Err(CollectiveError::Timeout(timeout)),
                // Sleeping for a small part of the wait so far adds little delay, and doesn't spin.
                waited => std::thread::sleep((waited / 16).min(Duration::from_millis(10))),
            }
        }
    }

    /// Lets the sends that are still under way reach the other ranks, and then frees the
    /// communicator. If they fail, or take longer than `timeout`, it aborts.
    pub fn close(self, timeout: Duration) {
        // SAFETY: the communicator is alive.
        let code = unsafe { (self.library.finalize)(self.raw) };
        let began = self.library.check(code);
        if began.and_then(|()| self.wait(timeout, || Ok(true))).is_ok() {
            // SAFETY: the communicator is finalized, and `forget` keeps it from being used again.
            unsafe { (self.library.destroy)(self.raw) };
            std::mem::forget(self);
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: the communicator is alive, and is never used again.
        unsafe { (self.library.abort)(self.raw) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::driver::Handle;
    use std::cell::{Cell, RefCell};
    use std::ffi::{c_char, c_int};

    thread_local! {
        static CALLS: RefCell<Vec<&'static str>> = RefCell::default();
        /// How many more polls find a send under way, and the state after those.
        static SENDING: Cell<(u32, c_int)> = Cell::default();
    }

    fn note(call: &'static str) -> c_int {
        CALLS.with_borrow_mut(|calls| calls.push(call));
        library::SUCCESS
    }

    macro_rules! fake {
        (($($argument:ty),*) $body:expr) => {{
            extern "C" fn fake($(_: $argument),*) -> c_int { $body }
            fake
        }};
    }

    unsafe extern "C" fn progress(_: Comm, state: *mut c_int) -> c_int {
        let (polls, last) = SENDING.get();
        SENDING.set((polls.saturating_sub(1), last));
        let now = match polls {
            0 => note("idle") + last,
            _ => library::IN_PROGRESS,
        };
        // SAFETY: the caller gives a valid output.
        unsafe { state.write(now) };
        library::SUCCESS
    }

    extern "C" fn describe(_: c_int) -> *const c_char {
        c"a peer has gone".as_ptr()
    }

    static FAKE: Library = Library {
        unique_id: fake!((*mut UniqueId) 0),
        init: fake!((*mut Comm, c_int, UniqueId, c_int, *mut Config) 0),
        progress,
        finalize: fake!((Comm) note("finalize") + library::IN_PROGRESS),
        destroy: fake!((Comm) note("destroy")),
        abort: fake!((Comm) note("abort")),
        describe,
        broadcast: fake!((u64, u64, usize, c_int, c_int, Comm, Handle) 0),
        reduce: fake!((u64, u64, usize, c_int, c_int, c_int, Comm, Handle) 0),
        all_reduce: fake!((u64, u64, usize, c_int, c_int, Comm, Handle) 0),
    };

    fn calls_of_close(sending: (u32, c_int), timeout: Duration) -> Vec<&'static str> {
        SENDING.set(sending);
        let communicator = Communicator::start(&FAKE, UniqueId([0; 128]), 0, 2);
        communicator.unwrap().close(timeout);
        CALLS.take()
    }

    #[test]
    fn sends_that_are_under_way_finish_before_the_end() {
        let calls = calls_of_close((5, library::SUCCESS), Duration::from_secs(60));
        assert_eq!(calls, ["finalize", "idle", "destroy"]);
    }

    #[test]
    fn sends_that_hang_or_fail_are_aborted() {
        let hung = calls_of_close((u32::MAX, library::SUCCESS), Duration::from_millis(20));
        assert_eq!(hung, ["finalize", "abort"]);
        let failed = calls_of_close((2, 6), Duration::from_secs(60));
        assert_eq!(failed, ["finalize", "idle", "abort"]);
    }
}
