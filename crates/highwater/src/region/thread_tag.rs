//! A few bits that a new thread inherits from the thread that starts it.
//!
//! Rust's thread-locals aren't inherited, but Linux's timer slack is. The slack says how late a
//! timer may fire, and is 50 µs by default. A tag adds at most 255 ns to it, which no program can
//! notice. Where the slack can't be set, every thread has the empty tag.

use rustix::thread::{current_timer_slack, set_current_timer_slack};
use std::num::NonZeroU64;
use std::sync::OnceLock;

/// The highest value of [`ThreadTag::run`].
pub(crate) const MAX_RUN: u8 = 127;

/// The slack of a thread with the empty tag. It is read before the first tag is set.
static UNTAGGED: OnceLock<u64> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ThreadTag {
    /// Which of several simultaneous `highwater::run`s the thread belongs to. 0 is the first.
    pub run: u8,
    /// Whether the thread, or the one that started it, had opened a step by then.
    pub has_stepped: bool,
}

impl ThreadTag {
    pub fn get() -> Self {
        let added = || current_timer_slack().ok()?.checked_sub(*UNTAGGED.get()?);
        let bits = added()
            .and_then(|added| u8::try_from(added).ok())
            .unwrap_or(0);
        Self {
            run: bits >> 1,
            has_stepped: bits & 1 == 1,
        }
    }

    pub fn set(self) {
        let Ok(slack) = current_timer_slack() else {
            return;
        };
        let untagged = *UNTAGGED.get_or_init(|| slack);
        // A slack that the program has chosen for this thread is left alone.
        if untagged > 0 && slack.checked_sub(untagged).is_some_and(|added| added < 256) {
            let bits = self.run << 1 | u8::from(self.has_stepped);
            let _ = set_current_timer_slack(NonZeroU64::new(untagged + u64::from(bits)));
        }
    }
}
