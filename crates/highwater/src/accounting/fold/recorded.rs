//! What a trace holds while it is being recorded. Its blocks are known by address.

use super::table::Block;
use crate::accounting::description::Description;
use crate::accounting::ledger::Line;
use highwater_status::evidence::Event;

#[derive(Clone, Copy, Debug)]
pub(super) enum Recorded {
    Allocated(u64, Block),
    Freed(u64),
    Marked(u64, Option<Line>),
    Other(Event),
}

/// All that is known of a live block, after so many events.
#[derive(Clone, Copy, Debug)]
pub(super) struct Described {
    pub events_before: usize,
    pub address: u64,
    pub description: Description,
}
