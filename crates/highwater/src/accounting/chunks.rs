//! A tracker's chunks, as other threads can read them while the manager works.

use highwater_runtime::Lock;
use highwater_status::recording::{self, ChunkOp};
use highwater_status::{
    ChunkEntry, ChunkState, ChunkStatus, ChunkTotal, Place, TensorState, Traffic, TransitionCount,
    build,
};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

const STATES: usize = TensorState::ALL.len();
/// The most chunks that a status lists one by one.
const MAX_LISTED: usize = 512;
/// The most groups that get series of their own; the rest share one.
const MAX_GROUPS: usize = 64;
const MAX_GROUP_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(crate) enum OperationDetail {
    Change(TensorState, TensorState),
    Copied(u64),
}

pub(crate) struct ChunkRecord {
    pub id: u64,
    pub group: String,
    pub bytes: u64,
    used: AtomicU64,
    /// State and place in one value, so that a reader never sees a mix of two moments.
    state_and_place: AtomicU8,
}

impl ChunkRecord {
    pub fn new(id: u64, group: &str, bytes: u64) -> Self {
        let group = group[..group.floor_char_boundary(MAX_GROUP_BYTES)].to_owned();
        Self {
            id,
            group,
            bytes,
            used: 0.into(),
            state_and_place: 0.into(),
        }
    }

    pub fn add_used(&self, bytes: u64) {
        self.used.store(
            self.used
                .load(Relaxed)
                .saturating_add(bytes)
                .min(self.bytes),
            Relaxed,
        );
    }

    #[inline]
    pub fn set_state_and_place(&self, state: ChunkState, place: Place) {
        self.state_and_place
            .store((state as u8) << 4 | place as u8, Relaxed);
    }

    fn state_and_place(&self) -> (ChunkState, Place) {
        let code = usize::from(self.state_and_place.load(Relaxed));
        (ChunkState::ALL[code >> 4], Place::ALL[code & 15])
    }

    /// The chunk as it stands after `op`, for the recording. The event has no time yet.
    pub fn event(
        &self,
        op: ChunkOp,
        took: Duration,
        detail: Option<OperationDetail>,
    ) -> recording::Chunk {
        let (state, place) = self.state_and_place();
        let mut event = build!(recording::Chunk {
            duration: took.as_nanos() as u64,
            op,
            id: self.id,
            group: self.group.clone(),
            bytes: self.bytes,
            place,
            state,
        });
        match detail {
            Some(OperationDetail::Change(from, to)) => event.change = Some((from, to)),
            Some(OperationDetail::Copied(bytes)) => event.copied = Some(bytes),
            None => {}
        }
        event
    }
}

#[derive(Default)]
struct Moves {
    bytes: AtomicU64,
    nanoseconds: AtomicU64,
}

impl Moves {
    fn traffic(&self) -> Traffic {
        let seconds = Duration::from_nanos(self.nanoseconds.load(Relaxed)).as_secs_f64();
        build!(Traffic {
            bytes: self.bytes.load(Relaxed),
            seconds
        })
    }
}

#[derive(Default)]
pub(crate) struct ChunkTable {
    is_used: AtomicBool,
    entries: Lock<BTreeMap<u64, Arc<ChunkRecord>>>,
    made: [[AtomicU64; STATES]; STATES],
    rejected: [[AtomicU64; STATES]; STATES],
    to_device: Moves,
    to_host: Moves,
}

impl ChunkTable {
    pub(crate) fn add(&self, entry: &Arc<ChunkRecord>) {
        self.entries.lock().insert(entry.id, Arc::clone(entry));
        self.is_used.store(true, Relaxed);
    }

    pub(crate) fn remove(&self, entry: &ChunkRecord) {
        self.entries.lock().remove(&entry.id);
    }

    #[inline]
    pub(crate) fn count_made(&self, from: TensorState, to: TensorState) {
        self.made[from as usize][to as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn count_rejected(&self, from: TensorState, to: TensorState) {
        self.rejected[from as usize][to as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn count_move(&self, to: Place, bytes: u64, took: Duration) {
        let moves = match to {
            Place::Device => &self.to_device,
            Place::Host => &self.to_host,
            _ => return,
        };
        moves.bytes.fetch_add(bytes, Relaxed);
        moves.nanoseconds.fetch_add(took.as_nanos() as u64, Relaxed);
    }

    pub fn for_each(&self, visit: impl FnMut(&Arc<ChunkRecord>)) {
        self.entries.lock().values().for_each(visit);
    }

    pub fn status(&self) -> Option<ChunkStatus> {
        if !self.is_used.load(Relaxed) {
            return None;
        }
        let entries = self.entries.lock();
        let (mut groups, mut totals, mut map) = (Vec::new(), BTreeMap::new(), Vec::new());
        for entry in entries.values() {
            let ((state, place), used_bytes) = (entry.state_and_place(), entry.used.load(Relaxed));
            if groups.len() < MAX_GROUPS && !groups.contains(&&entry.group) {
                groups.push(&entry.group);
            }
            let group = if groups.contains(&&entry.group) {
                &entry.group
            } else {
                "(others)"
            };
            let total = totals.entry((group, state, place)).or_insert_with(|| {
                build!(ChunkTotal {
                    group: group.to_owned(),
                    state,
                    place
                })
            });
            total.chunks += 1;
            total.bytes = total.bytes.saturating_add(entry.bytes);
            total.used_bytes = total.used_bytes.saturating_add(used_bytes);
            if map.len() < MAX_LISTED {
                let (id, group, bytes) = (entry.id, entry.group.clone(), entry.bytes);
                map.push(build!(ChunkEntry {
                    id,
                    group,
                    state,
                    place,
                    bytes,
                    used_bytes
                }));
            }
        }
        Some(build!(ChunkStatus {
            totals: totals.into_values().collect(),
            map,
            to_device: self.to_device.traffic(),
            to_host: self.to_host.traffic(),
            transitions: self.transitions().collect(),
        }))
    }

    fn transitions(&self) -> impl Iterator<Item = TransitionCount> {
        let states = || TensorState::ALL.iter().copied();
        states()
            .flat_map(move |from| states().map(move |to| (from, to)))
            .filter_map(|(from, to)| {
                let made = self.made[from as usize][to as usize].load(Relaxed);
                let rejected = self.rejected[from as usize][to as usize].load(Relaxed);
                let is_possible =
                    from.can_become(to) || (from, to) == (TensorState::Hold, TensorState::Free);
                (is_possible || rejected > 0).then(|| {
                    build!(TransitionCount {
                        from,
                        to,
                        made,
                        rejected
                    })
                })
            })
    }
}
