//! A track for each chunk's place and state, one for operations, and counters of their bytes.

use super::trace::{Arg, Counter, Trace, Track};
use highwater_status::recording::{Chunk, ChunkOp};
use highwater_status::{ChunkState, Place};
use std::collections::BTreeMap;
use std::io;

#[derive(Default)]
pub struct ChunkTracks {
    title: String,
    chunks: BTreeMap<u64, (Track, Option<ChunkCondition>)>,
    on_device: u128,
    on_host: u128,
    now: u64,
    /// When the last operation ended. Slices on one track can't overlap.
    idle_since: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct ChunkCondition {
    state: ChunkState,
    place: Place,
    bytes: u64,
}

impl ChunkTracks {
    pub fn new(trainer: &str) -> Self {
        Self {
            title: format!("{trainer}: chunks"),
            ..Self::default()
        }
    }

    pub fn add(&mut self, trace: &mut Trace, chunk: &Chunk) -> io::Result<()> {
        self.now = self.now.max(chunk.t);
        let operations = Track::CHUNK_OPERATIONS;
        if self.chunks.is_empty() {
            trace.name_process(operations, &self.title)?;
            trace.name_track(operations, "operations")?;
        }
        use ChunkOp::{Access, Move, Reduce, Release};
        if matches!(chunk.op, Access | Move | Reduce | Release) {
            let start = self.now.saturating_sub(chunk.duration).max(self.idle_since);
            let facts = [
                ("chunk.id", Arg::Number(chunk.id)),
                ("chunk.group", Arg::Text(&chunk.group)),
                ("chunk.bytes", Arg::Number(chunk.bytes)),
                ("to", Arg::Text(chunk.place.as_str())),
            ];
            trace.begin(operations, start, &format!("chunk.{}", chunk.op))?;
            trace.end(operations, self.now, &facts)?;
            self.idle_since = self.now;
        }
        self.update_condition(trace, chunk)
    }

    fn update_condition(&mut self, trace: &mut Trace, chunk: &Chunk) -> io::Result<()> {
        let next = Track::chunk(self.chunks.len());
        if !self.chunks.contains_key(&chunk.id) {
            trace.name_track(next, &format!("{} (chunk {})", chunk.group, chunk.id))?;
        }
        let (track, condition) = self.chunks.entry(chunk.id).or_insert((next, None));
        let after = (chunk.op != ChunkOp::Remove).then_some(ChunkCondition {
            state: chunk.state,
            place: chunk.place,
            bytes: chunk.bytes,
        });
        let before = std::mem::replace(condition, after);
        if before == after {
            return Ok(());
        }
        if before.is_some() {
            trace.end(*track, self.now, &[])?;
        }
        if after.is_some() {
            let name = match chunk.place {
                Place::Nowhere => chunk.state.to_string(),
                place => format!("{} on the {place}", chunk.state),
            };
            trace.begin(*track, self.now, &name)?;
        }
        for (place, counter, sum) in [
            (Place::Device, Counter::ChunksOnDevice, &mut self.on_device),
            (Place::Host, Counter::ChunksOnHost, &mut self.on_host),
        ] {
            let there = |condition: Option<ChunkCondition>| {
                let condition = condition.filter(|condition| condition.place == place);
                condition.map_or(0, |condition| u128::from(condition.bytes))
            };
            *sum = *sum + there(after) - there(before);
            trace.count(self.now, counter, (*sum).try_into().unwrap_or(u64::MAX))?;
        }
        Ok(())
    }

    pub fn finish(self, trace: &mut Trace, t: u64) -> io::Result<()> {
        let mut present = self.chunks.values().filter(|(_, now)| now.is_some());
        present.try_for_each(|&(track, _)| trace.end(track, t.max(self.now), &[]))
    }
}
