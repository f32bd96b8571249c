//! Whether a figure that is sampled at the end of each step keeps rising. It takes constant memory.

/// A *streak* of record highs. It lasts until the figure gives back half of what it has gained.
///
/// Noise, such as that of batches of varying length, sets a new record ever more rarely and soon
/// gives it back. A leak sets records for good.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trend {
    /// The last sample, and the number of blocks in it.
    pub bytes: u64,
    pub blocks: u64,
    /// The figure, and the number of blocks, when the streak began.
    pub start_bytes: u64,
    pub start_blocks: u64,
    /// The highest sample of the streak.
    pub high: u64,
    /// The highest sample before the streak. A buffer that is filled and emptied stays under it.
    pub earlier_high: u64,
    /// How many records the streak has set.
    pub rises: u64,
    /// The steps of its first and last record, and by how much each of them rose.
    pub first_rise: (u64, u64),
    pub last_rise: (u64, u64),
    /// The most steps between two of its records.
    pub longest_gap: u64,
    /// Whether the figure has fallen at all during the streak.
    pub has_fallen: bool,
}

impl Trend {
    /// A trend whose first streak begins at this figure.
    pub fn starting_at(bytes: u64, blocks: u64) -> Self {
        Self {
            bytes,
            blocks,
            start_bytes: bytes,
            start_blocks: blocks,
            high: bytes,
            ..Self::default()
        }
    }

    /// Takes the figure at the end of `step`. Steps in which it stays the same may be left out.
    pub fn sample(&mut self, step: u64, bytes: u64, blocks: u64) {
        if bytes > self.high {
            let rise = (step, bytes - self.high);
            if self.rises == 0 {
                self.first_rise = rise;
            } else {
                self.longest_gap = self.longest_gap.max(step.saturating_sub(self.last_rise.0));
            }
            (self.high, self.last_rise) = (bytes, rise);
            self.rises += 1;
        } else if bytes < self.start_bytes + (self.high - self.start_bytes) / 2 {
            *self = Self {
                earlier_high: self.earlier_high.max(self.high),
                ..Self::starting_at(bytes, blocks)
            };
        }
        self.has_fallen |= bytes < self.bytes;
        (self.bytes, self.blocks) = (bytes, blocks);
    }

    /// What the streak has gained.
    pub fn gain(&self) -> u64 {
        self.bytes.saturating_sub(self.start_bytes)
    }
}
