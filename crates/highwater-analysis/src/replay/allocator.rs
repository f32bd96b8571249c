//! A model of PyTorch's caching allocator, which tells whether its gaps leave room for a step.
//!
//! The allocator cuts blocks out of segments, by best fit. It gives a segment back to the driver
//! only when it would otherwise refuse a request, and only if all of that segment is free. So a
//! small block that stays, such as the optimizer's state, can pin a segment that was made for logits.

use super::lives::{Life, Lives, NEVER};
use highwater_status::{Kind, Phase};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const MIB: u64 = 1 << 20;
/// Blocks up to this size have a pool of their own, in which the gaps are negligible.
const SMALL: u64 = MIB;
/// The segments settle in the first few steps.
const STEPS: usize = 4;

/// Whether `room` bytes serve several steps like `lives`, at `factor` times its batch.
pub(crate) fn serves(lives: &Lives, factor: f64, room: u64) -> bool {
    let size = |life: &Life| (life.bytes * factor.powi(life.exponent() as i32)) as u64;
    // A life that the replay has made up stands for many blocks.
    let is_large = |life: &Life| life.block.is_some() && size(life) > SMALL;
    let Some(room) = room.checked_sub(lives.curve_of(|it| !is_large(it)).peak(factor)) else {
        return false;
    };
    let mut cache = Cache {
        room,
        ..Cache::default()
    };
    run(lives, &lives.events(is_large), size, &mut cache).is_some()
}

fn run(
    lives: &Lives,
    events: &[(u64, bool, usize)],
    size: impl Fn(&Life) -> u64,
    cache: &mut Cache,
) -> Option<()> {
    let update = lives
        .phases(Phase::Optimizer)
        .next()
        .map_or(0, |it| it.start);
    let key = |life: &Life| (life.phase, life.scope, size(life));
    // The blocks that each step leaves to the next one.
    let mut left = HashMap::<_, Vec<u64>>::new();
    let mut state = Vec::new();
    for step in 0..STEPS {
        let mut addresses = HashMap::new();
        let mut leaves = HashMap::<_, Vec<u64>>::new();
        for &(time, is_allocation, index) in events {
            let life = &lives.lives[index];
            if time >= update && time > 0 {
                state
                    .drain(..)
                    .try_for_each(|it| cache.allocate(it).map(drop))?;
            }
            match (is_allocation, life.born, life.freed) {
                (true, 0, NEVER) if step > 0 => {}
                (true, 0, NEVER) if life.kind == Some(Kind::Optimizer) => state.push(size(life)),
                (true, 0, NEVER) => _ = cache.allocate(size(life))?,
                (true, 0, _) => {
                    addresses.extend(
                        left.get_mut(&key(life))
                            .and_then(Vec::pop)
                            .map(|it| (index, it)),
                    );
                }
                (true, _, NEVER) => leaves
                    .entry(key(life))
                    .or_default()
                    .push(cache.allocate(size(life))?),
                (true, ..) => _ = addresses.insert(index, cache.allocate(size(life))?),
                (false, ..) => addresses
                    .remove(&index)
                    .into_iter()
                    .for_each(|it| cache.free(it)),
            }
        }
        leaves
            .values_mut()
            .for_each(|addresses| addresses.reverse());
        let mut unclaimed: Vec<_> = std::mem::replace(&mut left, leaves)
            .into_values()
            .flatten()
            .collect();
        unclaimed.sort_unstable();
        unclaimed
            .into_iter()
            .for_each(|address| cache.free(address));
    }
    Some(())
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
    next_address: u64,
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
        let address = self.next_address;
        self.next_address = address.checked_add(size)?.checked_add(1)?;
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

    fn free(&mut self, address: u64) {
        let Some(piece) = self.pieces.remove(&address) else {
            return;
        };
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
    }
}
