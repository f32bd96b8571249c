//! The order in which a profile says that chunks will be used.

use crate::Manager;
use highwater::Profile;
use highwater_runtime::Uncounted;

/// One use of a chunk.
#[derive(Clone, Copy, Debug)]
pub(super) struct Use {
    pub chunk: usize,
    pub period: usize,
}

/// A step's uses, as a ring, and how far the running step has come.
#[derive(Debug, Default)]
pub(super) struct Forecast {
    uses: Vec<Use>,
    /// For each chunk, its indices in `uses`.
    by_chunk: Vec<Vec<usize>>,
    /// Periods begun in this step.
    begun: usize,
    /// The first use that is still to come.
    next: usize,
}

impl Forecast {
    /// Names that the manager doesn't know are left out.
    pub fn new(profile: &Profile, manager: &Manager) -> Self {
        let _uncounted = Uncounted::begin();
        let mut forecast = Self::default();
        forecast.by_chunk.resize(manager.chunks.len(), Vec::new());
        for (period, entry) in profile.periods.iter().enumerate() {
            for tensor in entry.tensors.iter().filter_map(|name| manager.find(name)) {
                let chunk = tensor.position as usize;
                forecast.by_chunk[chunk].push(forecast.uses.len());
                forecast.uses.push(Use { chunk, period });
            }
        }
        forecast
    }

    pub fn is_empty(&self) -> bool {
        self.uses.is_empty()
    }

    pub fn rewind(&mut self) {
        (self.begun, self.next) = (0, 0);
    }

    pub fn has_begun(&self) -> bool {
        self.begun > 0
    }

    pub fn next_period(&mut self) {
        self.next = self.uses.partition_point(|one| one.period < self.begun);
        self.begun += 1;
    }

    /// Moves past a use of `chunk`, if the running period has one left.
    pub fn pass(&mut self, chunk: usize) {
        let mut left = self.uses[self.next..]
            .iter()
            .take_while(|one| one.period < self.begun);
        if let Some(skipped) = left.position(|one| one.chunk == chunk) {
            self.next += skipped + 1;
        }
    }

    /// How many uses come before the next one of `chunk`; `usize::MAX` if it has none.
    pub fn distance(&self, chunk: usize) -> usize {
        let uses = self.by_chunk.get(chunk).map_or(&[][..], Vec::as_slice);
        let in_this_step = uses.get(uses.partition_point(|&index| index < self.next));
        let in_the_next = || Some(uses.first()? + self.uses.len());
        let index = in_this_step.copied().or_else(in_the_next);
        index.map_or(usize::MAX, |index| index - self.next)
    }

    /// The uses to come, once around the ring.
    pub fn ahead(&self) -> impl Iterator<Item = Use> {
        let (past, coming) = self.uses.split_at(self.next);
        coming.iter().chain(past).copied()
    }
}
