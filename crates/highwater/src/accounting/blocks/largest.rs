//! The largest live blocks.

/// A block of a tenth of the peak can't have this many larger ones beside it.
const KEPT: usize = 16;
/// A block under this part of all listed bytes isn't worth a look.
const SMALL_PART: u64 = 64;

/// Sizes and addresses, largest first.
#[derive(Debug, Default)]
pub(super) struct Largest(Vec<(u64, u64)>);

impl Largest {
    /// Offers a new block, and returns whether it was taken.
    #[inline]
    pub fn offer(&mut self, address: u64, bytes: u64, total: u64) -> bool {
        if bytes < total / SMALL_PART {
            return false;
        }
        let place = self.0.partition_point(|&(other, _)| other >= bytes);
        if place < KEPT {
            self.0.truncate(KEPT - 1);
            self.0.insert(place, (bytes, address));
        }
        place < KEPT
    }

    pub fn remove(&mut self, address: u64) {
        self.0.retain(|&(_, other)| other != address);
    }

    pub fn remove_newest_of_size(&mut self, bytes: u64) {
        if let Some(place) = self.0.iter().rposition(|&(other, _)| other == bytes) {
            self.0.remove(place);
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|&(_, address)| address)
    }
}
