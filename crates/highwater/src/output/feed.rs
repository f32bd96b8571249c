//! What a tracker gives the threads that write its files: statuses, and word of a refusal.

use highwater_status::Status;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// More than it takes to make and write a status, with the sources of its blocks.
const ROOM_BYTES: usize = 16 << 20;

/// Gives the status now. Once the job has ended it gives the last one, which has an `exit`.
pub(crate) type StatusFeed = Arc<dyn Fn() -> Status + Send + Sync>;

/// Why a thread does its next round of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Round {
    Usual,
    /// The host has refused an allocation, so the process may be about to abort.
    AfterRefusal,
    /// The same, and the heap is full. An allocation that fails on this thread would abort a
    /// program that might have recovered.
    HeapIsFull,
}

impl Round {
    pub fn may_allocate(self) -> bool {
        self != Self::HeapIsFull
    }
}

/// Tells one thread that the host has refused an allocation.
#[derive(Debug, Default)]
pub(crate) struct Urgency(AtomicBool);

impl Urgency {
    pub(super) fn note_refusal(&self) {
        self.0.store(true, Relaxed);
    }

    pub(super) fn next_round(&self) -> Round {
        if !self.0.swap(false, Relaxed) {
            return Round::Usual;
        }
        let mut trial = Vec::<u8>::new();
        let has_room = trial.try_reserve(ROOM_BYTES).is_ok();
        std::hint::black_box(&trial);
        match has_room {
            true => Round::AfterRefusal,
            false => Round::HeapIsFull,
        }
    }
}
