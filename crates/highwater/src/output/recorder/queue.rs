//! Events that wait in memory.

use highwater_status::recording::Event;
use std::collections::VecDeque;

/// The most events that wait for the writer, and the most that are kept of a later step.
pub(super) const MAX_EVENTS: usize = 1 << 17;
/// The most events that are kept of each end of a gap between steps. A long evaluation has far more.
pub(super) const MAX_GAP_EVENTS: usize = 1 << 13;

/// A bounded queue. It keeps the newest events, since those lead up to a failure.
#[derive(Debug, Default)]
pub(super) struct Queue {
    events: VecDeque<Event>,
    dropped: u64,
    is_gap: bool,
}

impl Queue {
    /// Empties the queue for the events of a step, or of a gap between steps.
    pub fn restart(&mut self, is_gap: bool) {
        self.events.clear();
        (self.dropped, self.is_gap) = (0, is_gap);
    }

    /// Moves the events to a queue of their own.
    pub fn take(&mut self) -> Self {
        let empty = Self {
            is_gap: self.is_gap,
            ..Self::default()
        };
        std::mem::replace(self, empty)
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn push(&mut self, event: Event) {
        let limit = match self.is_gap {
            true => MAX_GAP_EVENTS,
            false => MAX_EVENTS,
        };
        if self.events.len() == limit {
            self.events.pop_front();
            self.dropped += 1;
        }
        self.events.push_back(event);
    }

    /// The events, after one that counts those which are missing.
    pub fn into_events(self) -> impl Iterator<Item = Event> {
        let missing = (self.dropped > 0).then_some(match self.is_gap {
            true => Event::OmittedOutside(self.dropped),
            false => Event::Dropped(self.dropped),
        });
        missing.into_iter().chain(self.events)
    }
}
