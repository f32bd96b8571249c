//! A step, a phase and a scope, as words of `last.bin`.

use super::layout::{MAX_PATH_BYTES, PLACE};
use crate::location::{Location, Phase};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const PATH_WORDS: usize = MAX_PATH_BYTES / 8;
/// Most paths fit into so many words. They lie inline, which saves each boundary a cache miss.
const HEAD_WORDS: usize = 4;

/// A scope's path, ready to be stored a word at a time.
#[derive(Clone, Debug, Default)]
pub struct PackedPath {
    bytes: u64,
    head: [u64; HEAD_WORDS],
    tail: Box<[u64]>,
}

impl PackedPath {
    /// Packs the first [`MAX_PATH_BYTES`] of `path`.
    pub fn new(path: &str) -> Self {
        let path = &path.as_bytes()[..path.floor_char_boundary(MAX_PATH_BYTES)];
        let pack = |part: &[u8]| {
            let mut word = [0; 8];
            word[..part.len()].copy_from_slice(part);
            u64::from_ne_bytes(word)
        };
        let mut words = path.chunks(8).map(pack);
        Self {
            bytes: path.len() as u64,
            head: std::array::from_fn(|_| words.next().unwrap_or(0)),
            tail: words.collect(),
        }
    }
}

/// Where a thread is, or where a peak was.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place<'a> {
    /// The innermost scope's path, unless no scope is open.
    pub path: Option<&'a PackedPath>,
    /// The phase.
    pub phase: Phase,
    /// The step, if one is open.
    pub step: Option<u64>,
    /// Whether the thread works for the training loop, as a data loader's doesn't.
    pub is_training: bool,
}

impl Place<'_> {
    /// Stores the place. A first word of 0 stands for no place.
    #[inline]
    pub(super) fn encode(&self, record: &[AtomicU64]) {
        let (record, words) = record[..PLACE].split_at(4);
        record[0].store(1 + u64::from(self.is_training), Relaxed);
        record[1].store(self.phase as u64, Relaxed);
        record[2].store(self.step.map_or(0, |step| step + 1), Relaxed);
        record[3].store(self.path.map_or(0, |path| path.bytes), Relaxed);
        if let Some(path) = self.path {
            let store = |(to, &word): (&AtomicU64, &u64)| to.store(word, Relaxed);
            words.iter().zip(&path.head).for_each(store);
            if !path.tail.is_empty() {
                words[HEAD_WORDS..].iter().zip(&path.tail).for_each(store);
            }
        }
    }
}

/// A [`Place`] that was read back.
#[derive(Clone, Debug, Default)]
pub(super) struct StoredPlace {
    pub location: Location,
    pub step: Option<u64>,
    pub is_training: bool,
}

impl StoredPlace {
    pub fn decode(load: impl Fn(usize) -> u64) -> Option<Self> {
        let is_training = load(0).checked_sub(1)? > 0;
        let path: Vec<u8> = (4..4 + PATH_WORDS)
            .flat_map(|index| load(index).to_ne_bytes())
            .take(load(3).min(MAX_PATH_BYTES as u64) as usize)
            .collect();
        let location = Location {
            class: None,
            scope: String::from_utf8_lossy(&path).into_owned(),
            phase: (Phase::ALL.get(load(1) as usize).copied()).unwrap_or_default(),
        };
        Some(Self {
            location,
            step: load(2).checked_sub(1),
            is_training,
        })
    }
}
