//! A tracker's chunks, as other threads can read them while the manager works.

use super::{ChunkState, Place, TensorState};
use crate::own::{Own, lock};
use crate::recorder::Recorder;
use crate::status::recording::{self, ChunkOp, Event};
use crate::status::{ChunkEntry, ChunkStatus, ChunkTotal, Traffic, TransitionCount};
use highwater_runtime::Uncounted;
use highwater_status::build;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const STATES: usize = TensorState::ALL.len();
/// The most chunks that a status lists one by one.
const MAX_LISTED: usize = 512;
/// The most groups that get series of their own; the rest share one.
const MAX_GROUPS: usize = 64;
const MAX_GROUP_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(super) enum Detail {
    Change(TensorState, TensorState),
    Copied(u64),
}

pub(super) struct Entry {
    pub id: u64,
    pub group: String,
    pub bytes: u64,
    used: AtomicU64,
    /// State and place in one value, so that a reader never sees a mix of two moments.
    standing: AtomicU8,
}

impl Entry {
    pub fn new(id: u64, group: &str, bytes: u64) -> Self {
        let group = group[..group.floor_char_boundary(MAX_GROUP_BYTES)].to_owned();
        Self {
            id,
            group,
            bytes,
            used: 0.into(),
            standing: 0.into(),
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
    pub fn set_standing(&self, state: ChunkState, place: Place) {
        self.standing
            .store((state as u8) << 4 | place as u8, Relaxed);
    }

    fn standing(&self) -> (ChunkState, Place) {
        let code = usize::from(self.standing.load(Relaxed));
        (ChunkState::ALL[code >> 4], Place::ALL[code & 15])
    }

    pub fn record(&self, recorder: &Recorder, op: ChunkOp, took: Duration, detail: Option<Detail>) {
        let (state, place) = self.standing();
        recorder.push(|t, _| {
            let mut event = build!(recording::Chunk {
                t,
                duration: took.as_nanos() as u64,
                op,
                id: self.id,
                group: self.group.clone(),
                bytes: self.bytes,
                place,
                state,
            });
            match detail {
                Some(Detail::Change(from, to)) => event.change = Some((from, to)),
                Some(Detail::Copied(bytes)) => event.copied = Some(bytes),
                None => {}
            }
            Event::Chunk(event)
        });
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
pub(crate) struct Registry {
    is_used: AtomicBool,
    entries: Mutex<Own<BTreeMap<u64, Arc<Entry>>>>,
    made: [[AtomicU64; STATES]; STATES],
    rejected: [[AtomicU64; STATES]; STATES],
    to_device: Moves,
    to_host: Moves,
}

impl Registry {
    pub(super) fn add(&self, entry: &Arc<Entry>) {
        let _own = Uncounted::begin();
        lock(&self.entries).insert(entry.id, Arc::clone(entry));
        self.is_used.store(true, Relaxed);
    }

    pub(super) fn remove(&self, entry: &Entry) {
        let _own = Uncounted::begin();
        lock(&self.entries).remove(&entry.id);
    }

    #[inline]
    pub(super) fn count_made(&self, from: TensorState, to: TensorState) {
        self.made[from as usize][to as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn count_rejected(&self, from: TensorState, to: TensorState) {
        self.rejected[from as usize][to as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn count_move(&self, to: Place, bytes: u64, took: Duration) {
        let moves = match to {
            Place::Device => &self.to_device,
            Place::Host => &self.to_host,
            _ => return,
        };
        moves.bytes.fetch_add(bytes, Relaxed);
        moves.nanoseconds.fetch_add(took.as_nanos() as u64, Relaxed);
    }

    /// Tells the recording how every chunk stands, since it misses what happens between steps.
    pub fn record_all(&self, recorder: &Recorder) {
        for entry in lock(&self.entries).values() {
            entry.record(recorder, ChunkOp::Present, Duration::ZERO, None);
        }
    }

    pub fn status(&self) -> Option<ChunkStatus> {
        if !self.is_used.load(Relaxed) {
            return None;
        }
        let entries = lock(&self.entries);
        let (mut groups, mut totals, mut map) = (Vec::new(), BTreeMap::new(), Vec::new());
        for entry in entries.values() {
            let ((state, place), used_bytes) = (entry.standing(), entry.used.load(Relaxed));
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
