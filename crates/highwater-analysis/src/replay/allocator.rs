//! A model of PyTorch's caching allocator, which tells whether its gaps leave room for a step.
//!
//! The allocator cuts blocks out of segments, by best fit. It gives a segment back to the driver
//! only when it would otherwise refuse a request, and only if all of that segment is free. So a
//! small block that stays, such as the optimizer's state, can pin a segment that was made for logits.

use super::lives::{Event, Life, Lives, NEVER};
use highwater_status::Phase;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const MIB: u64 = 1 << 20;
/// Blocks up to this size have a pool of their own, in which the gaps are negligible.
const SMALL: u64 = MIB;
/// The segments settle in the first few steps.
const STEPS: usize = 4;

/// The model is also run with this much less room, for what it doesn't know.
const SLACK_DIVISOR: u64 = 100;

/// Whether `room` bytes serve several steps like `lives`, at `factor` times its batch. `events` are
/// all of its events.
pub(crate) fn serves(lives: &Lives, events: &[Event], factor: f64, room: u64) -> bool {
    let size = |life: &Life| life.bytes_times(factor) as u64;
    let (mut large, mut level, mut highest) = (Vec::new(), 0_u64, 0);
    for &event @ (_, is_allocation, index) in events {
        let (life, bytes) = (&lives.lives[index], size(&lives.lives[index]));
        match is_allocation {
            // A life that the replay has made up stands for many blocks.
            _ if life.block.is_some() && bytes > SMALL => large.push(event),
            true => level = level.saturating_add(bytes),
            false => level = level.saturating_sub(bytes),
        }
        highest = highest.max(level);
    }
    let Some(room) = room.checked_sub(highest) else {
        return false;
    };
    let script = script(lives, &large, size);
    // Best fit prefers the lower of two addresses, and the driver may give them in any order.
    [(room - room / SLACK_DIVISOR, false), (room, true)]
        .into_iter()
        .all(|(room, descends)| {
            let mut cache = Cache {
                room,
                descends,
                ..Cache::default()
            };
            let mut addresses = Vec::new();
            script.iter().all(|&request| match request {
                Request::Allocate(bytes) => {
                    cache.allocate(bytes).map(|it| addresses.push(it)).is_some()
                }
                Request::Free(number) => cache.free(addresses[number]).is_some(),
            })
        })
}

#[derive(Clone, Copy)]
enum Request {
    Allocate(u64),
    /// Frees the allocation with this number.
    Free(usize),
}

#[derive(Default)]
struct Script {
    requests: Vec<Request>,
    allocations: usize,
}

impl Script {
    fn allocate(&mut self, bytes: u64) -> usize {
        self.requests.push(Request::Allocate(bytes));
        self.allocations += 1;
        self.allocations - 1
    }
}

/// The requests of a job's first steps, if they are all like `lives`.
fn script(lives: &Lives, events: &[Event], size: impl Fn(&Life) -> u64) -> Vec<Request> {
    let (older, events) = events.split_at(events.partition_point(|event| event.0 == 0));
    let site = |life: &Life| (life.phase, life.scope);
    let mut script = Script::default();
    // The first step makes the lasting blocks of its sites: workspaces, and the optimizer's state.
    let (mut lasting, mut handed_on) = (BTreeMap::<_, Vec<u64>>::new(), Vec::new());
    for &(_, _, index) in older {
        match &lives.lives[index] {
            life if life.freed != NEVER => handed_on.push(index),
            life if life.phase == Phase::Other => _ = script.allocate(size(life)),
            life => lasting.entry(site(life)).or_default().push(size(life)),
        }
    }
    let mut live = BTreeMap::<usize, usize>::new();
    for _ in 0..STEPS {
        for &(_, is_allocation, index) in events.iter().filter(|event| event.0 != NEVER) {
            let life = &lives.lives[index];
            if is_allocation {
                let due = lasting.remove(&site(life)).unwrap_or_default();
                let (before, after) = due.split_at(if life.phase == Phase::Optimizer {
                    due.len()
                } else {
                    0
                });
                before.iter().for_each(|&bytes| _ = script.allocate(bytes));
                live.insert(index, script.allocate(size(life)));
                after.iter().for_each(|&bytes| _ = script.allocate(bytes));
            } else {
                script
                    .requests
                    .extend(live.remove(&index).map(Request::Free));
            }
        }
        for bytes in std::mem::take(&mut lasting).into_values().flatten() {
            script.allocate(bytes);
        }
        // What outlives the step is freed before the next one, unless that one frees its like.
        let key = |index: usize| (site(&lives.lives[index]), size(&lives.lives[index]));
        let mut left = BTreeMap::<_, VecDeque<usize>>::new();
        for (index, number) in std::mem::take(&mut live) {
            left.entry(key(index)).or_default().push_back(number);
        }
        let heirs = handed_on
            .iter()
            .map(|&it| (it, left.get_mut(&key(it)).and_then(VecDeque::pop_front)));
        let heirs: Vec<_> = heirs.collect();
        script
            .requests
            .extend(left.into_values().flatten().map(Request::Free));
        for (index, number) in heirs {
            live.insert(
                index,
                number.unwrap_or_else(|| script.allocate(key(index).1)),
            );
        }
    }
    script.requests
}

#[derive(Clone, Copy)]
struct Piece {
    bytes: u64,
    is_free: bool,
}

/// Segments lie one byte apart, so that pieces of two never merge.
#[derive(Default)]
struct Cache {
    /// What the driver can still give.
    room: u64,
    /// Whether each segment lies below the one before.
    descends: bool,
    addresses_used: u64,
    pieces: BTreeMap<u64, Piece>,
    /// The free pieces, by size and then address.
    free: BTreeSet<(u64, u64)>,
    /// The segments, in the same form.
    segments: BTreeSet<(u64, u64)>,
}

impl Cache {
    fn allocate(&mut self, bytes: u64) -> Option<u64> {
        let bytes = bytes.checked_next_multiple_of(512)?;
        let best = self.free.range((bytes, 0)..).next().copied();
        let (size, address) = best.or_else(|| self.add_segment(bytes))?;
        self.free.remove(&(size, address));
        let bytes = if size - bytes > SMALL { bytes } else { size };
        self.pieces.insert(
            address,
            Piece {
                bytes,
                is_free: false,
            },
        );
        if size > bytes {
            self.add_free(address + bytes, size - bytes);
        }
        Some(address)
    }

    fn add_segment(&mut self, bytes: u64) -> Option<(u64, u64)> {
        let size = match bytes < 10 * MIB {
            true => 20 * MIB,
            false => bytes.checked_next_multiple_of(2 * MIB)?,
        };
        if size > self.room {
            for unused in self.segments.extract_if(.., |it| self.free.remove(it)) {
                self.pieces.remove(&unused.1);
                self.room += unused.0;
            }
        }
        self.room = self.room.checked_sub(size)?;
        let used = self.addresses_used;
        self.addresses_used = used.checked_add(size)?.checked_add(1)?;
        let address = if self.descends {
            u64::MAX - self.addresses_used
        } else {
            used
        };
        self.segments.insert((size, address));
        Some((size, address))
    }

    fn add_free(&mut self, address: u64, bytes: u64) {
        self.pieces.insert(
            address,
            Piece {
                bytes,
                is_free: true,
            },
        );
        self.free.insert((bytes, address));
    }

    fn free(&mut self, address: u64) -> Option<()> {
        let piece = self.pieces.remove(&address)?;
        let (mut start, mut end) = (address, address + piece.bytes);
        let before = self.pieces.range(..start).next_back();
        let neighbours =
            [before, self.pieces.get_key_value(&end)].map(|it| it.map(|(&at, &piece)| (at, piece)));
        for (at, piece) in neighbours.into_iter().flatten() {
            if piece.is_free && (at == end || at + piece.bytes == start) {
                self.pieces.remove(&at);
                self.free.remove(&(piece.bytes, at));
                (start, end) = (start.min(at), end.max(at + piece.bytes));
            }
        }
        self.add_free(start, end - start);
        Some(())
    }
}
