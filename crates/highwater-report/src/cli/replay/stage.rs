//! One stage of a recording: a step, or the time between two steps.

use super::rows::Rows;
use crate::cli::nesting::{Names, RegionKey};
use crate::cli::picture::{Level, Mark, Picture};
use crate::summary::{Moment, Position, Tables};
use highwater_status::recording::Region;

#[derive(Default)]
pub struct RecordedStage {
    /// The thread of its first region, which owns its peak. The stage hasn't begun without one.
    pub thread: Option<u32>,
    pub rows: Rows,
    pub picture: Picture,
    /// The highest point of the latest interval between two samples.
    pub latest: Option<Mark>,
}

impl RecordedStage {
    pub fn begin(&mut self, t: u64, thread: u32) {
        self.thread = Some(thread);
        (self.picture.start, self.picture.end) = (t, t);
    }

    /// Adds the interval that ends at `t`.
    pub fn add_level(&mut self, t: u64, level: Level) {
        let mark = Mark {
            bytes: level.parts.total(),
            level: Some(level),
            key: level.key,
            t: self.picture.end.midpoint(t),
        };
        self.raise_peak(mark);
        self.latest = Some(Mark { t, ..mark });
        self.picture.memory.push(self.picture.end, t, level);
        self.picture.end = t;
    }

    /// Of equal peaks the first is kept, because later intervals only inherit it.
    pub fn raise_peak(&mut self, mark: Mark) {
        if Some(mark.bytes) > self.peak_bytes() {
            self.picture.peak = Some(mark);
        }
    }

    /// Adds a phase or a scope to its track under the chart.
    pub fn add_span(&mut self, key: RegionKey, depth: u32, since: u64, t: u64) {
        let track = match key.region {
            Region::Step => return,
            Region::Phase => 0,
            _ => depth as usize + 1,
        };
        if let Some(track) = self.picture.tracks.get_mut(track) {
            track.push(since.max(self.picture.start), t, key);
        }
    }

    pub fn peak_bytes(&self) -> Option<u64> {
        self.picture.peak.map(|peak| peak.bytes)
    }

    /// A marked moment of the stage, and the stage's tables with that moment's scope marked.
    pub fn describe(&self, mark: Mark, names: &Names) -> (Moment, Tables) {
        let at: Position = names.position(self.picture.stage, mark.key);
        let tables = self.rows.tables(names, at.clone());
        let moment = match mark.level {
            Some(level) => Moment::divided(level.parts, level.origins, at),
            None => Moment::undivided(mark.bytes, at),
        };
        (moment, tables)
    }

    pub fn describe_peak(&self, names: &Names) -> Option<(Moment, Tables)> {
        Some(self.describe(self.picture.peak?, names))
    }
}
