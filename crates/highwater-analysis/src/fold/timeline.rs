//! What the charts of one stretch are drawn from.

use super::live_blocks::BlockGroup;
use super::nesting::RegionKey;
use super::slices::{Slices, Weight};
use crate::summary::{Parts, Stretch};
use highwater_status::recording::{Chunk, ChunkOp, Sample};
use highwater_status::{ChunkState, OriginBytes, Place};
use std::collections::BTreeMap;

/// How many slices of time a chart shows: about one for each pixel.
const COLUMNS: u64 = 1000;
/// One track for the phases, and one for each of three depths of scopes.
const TRACKS: usize = 4;
const MAX_LANES: usize = 512;
const MAX_MOVES: u64 = 20_000;

/// Where a chunk is, and what it is doing there.
pub type Condition = (Place, ChunkState);

/// The most that was allocated between two samples, and what was running.
#[derive(Clone, Copy)]
pub struct Level {
    pub parts: Parts,
    pub origins: Option<OriginBytes>,
    pub key: RegionKey,
}

impl Level {
    /// The highest point since the sample before.
    pub(super) fn at_peak(sample: &Sample, key: RegionKey) -> Self {
        let parts = match sample.peak_model {
            Some(model) if sample.peak >= sample.allocated => Parts::new(sample.peak, model),
            _ => Parts::new(sample.peak.max(sample.allocated), sample.model),
        };
        let origins = sample.peak_origins.map(|origins| parts.fit(origins));
        Self {
            parts,
            origins,
            key,
        }
    }

    /// The sample's own moment. Its origins are known only if that is also its peak.
    pub(super) fn at_end(sample: &Sample, key: RegionKey) -> Self {
        match sample.peak > sample.allocated {
            true => Self {
                parts: Parts::new(sample.allocated, sample.model),
                origins: None,
                key,
            },
            false => Self::at_peak(sample, key),
        }
    }
}

impl Weight for Level {
    fn weight(&self) -> u64 {
        self.parts.total()
    }
}

impl Weight for RegionKey {
    fn weight(&self) -> u64 {
        0
    }
}

impl Weight for Condition {
    fn weight(&self) -> u64 {
        u64::from(self.0 == Place::Device) + u64::from(self.1 == ChunkState::Compute)
    }
}

/// A stretch's peak, or the point at which it failed.
#[derive(Clone, Copy)]
pub struct Mark {
    pub bytes: u64,
    /// `None` if the sample that held it was dropped.
    pub level: Option<Level>,
    pub key: RegionKey,
    pub t: u64,
}

/// One chunk over time.
#[derive(Clone)]
pub struct Lane {
    pub id: u64,
    pub group: String,
    pub bytes: u64,
    /// The scope that first computed with it.
    pub first_user: Option<RegionKey>,
    pub history: Slices<Condition>,
    /// When it moved, and where to.
    pub moves: Vec<(u64, Place)>,
    latest: Option<(u64, Condition)>,
}

impl Lane {
    /// Notes that the chunk is in this condition from `t` on, or that it is gone.
    fn change(&mut self, t: u64, condition: Option<Condition>) {
        match self.latest {
            Some((_, before)) if Some(before) == condition => return,
            Some((since, before)) => self.history.push(since, t, before),
            None => {}
        }
        self.latest = condition.map(|condition| (t, condition));
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Finished,
    Failed,
    /// The file stops in it.
    Unfinished,
}

#[derive(Clone, Default)]
pub struct Timeline {
    pub stretch: Stretch,
    pub outcome: Outcome,
    /// How many events the trainer left out, because the time outside steps had too many.
    pub omitted: u64,
    /// Whether the positions on it are nanoseconds. In a trace, they count the events.
    pub is_timed: bool,
    /// Whether the stretch had too many events, so that only the part with its peak was kept.
    pub is_partial: bool,
    /// Whether some of the step's repeated passes have lost their scopes.
    pub is_shortened: bool,
    /// Whether the stretch is known to have gone higher than its events show, as after a kill.
    pub misses_peak: bool,
    pub start: u64,
    /// The time of the last sample.
    pub end: u64,
    pub peak: Option<Mark>,
    pub failure: Option<Mark>,
    pub memory: Slices<Level>,
    pub tracks: [Slices<RegionKey>; TRACKS],
    /// The blocks that were alive at the peak, or at the failure. Only a trace has them.
    pub blocks: Vec<BlockGroup>,
    /// The position at which all of those were alive.
    pub blocks_at: u64,
    pub lanes: BTreeMap<u64, Lane>,
    /// How often any chunk moved, also those that have no lane.
    pub moves: u64,
}

impl Timeline {
    /// Adds a chunk's event at time `t`. `running` is the innermost open region.
    pub(super) fn add_chunk(&mut self, t: u64, chunk: &Chunk, running: Option<RegionKey>) {
        self.moves += u64::from(chunk.op == ChunkOp::Move);
        if self.lanes.len() < MAX_LANES {
            self.lanes.entry(chunk.id).or_insert_with(|| Lane {
                id: chunk.id,
                group: chunk.group.clone(),
                bytes: chunk.bytes,
                first_user: None,
                history: Slices::default(),
                moves: Vec::new(),
                latest: None,
            });
        }
        let Some(lane) = self.lanes.get_mut(&chunk.id) else {
            return;
        };
        if chunk.op == ChunkOp::Move && self.moves <= MAX_MOVES {
            lane.moves.push((t, chunk.place));
        }
        if chunk.state == ChunkState::Compute && lane.first_user.is_none() {
            lane.first_user = running.filter(|key| key.scope.is_some());
        }
        // A chunk's condition at the start of a step is written a moment after that start.
        let is_initial = chunk.op == ChunkOp::Present && self.memory.slices().len() <= 1;
        let condition = (chunk.op != ChunkOp::Remove).then_some((chunk.place, chunk.state));
        lane.change(if is_initial { self.start } else { t }, condition);
    }

    /// A copy with no more detail than a chart can show.
    pub(crate) fn to_drawable(&self) -> Self {
        let mut timeline = self.clone();
        let column = (self.end - self.start) / COLUMNS;
        timeline.memory.merge(column);
        for track in &mut timeline.tracks {
            track.merge(column);
        }
        for lane in timeline.lanes.values_mut() {
            lane.change(self.end, None);
            lane.history.merge(column);
        }
        timeline
    }
}
