//! The peaks of the last two minutes, which a scrape can't miss.

const BUCKET_SECONDS: u64 = 10;
/// Twelve whole buckets, and the one that is being filled.
const BUCKETS: usize = 13;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RecentPeaks {
    pub allocated: u64,
    pub reserved: u64,
}

impl RecentPeaks {
    fn max(self, other: Self) -> Self {
        Self {
            allocated: self.allocated.max(other.allocated),
            reserved: self.reserved.max(other.reserved),
        }
    }
}

/// A peak gets its date when it is first asked for, which keeps the clock out of scopes.
#[derive(Debug, Default)]
pub(crate) struct Recent {
    undated: RecentPeaks,
    buckets: [(u64, RecentPeaks); BUCKETS],
}

impl Recent {
    #[inline]
    pub fn note_allocated(&mut self, peak: u64) {
        self.undated.allocated = self.undated.allocated.max(peak);
    }

    pub fn note_reserved(&mut self, peak: u64) {
        self.undated.reserved = self.undated.reserved.max(peak);
    }

    /// The peaks over at least the two minutes up to `now_seconds`.
    pub fn peaks(&mut self, now_seconds: u64) -> RecentPeaks {
        let now = now_seconds / BUCKET_SECONDS;
        let bucket = &mut self.buckets[now as usize % BUCKETS];
        if bucket.0 != now {
            *bucket = (now, RecentPeaks::default());
        }
        bucket.1 = bucket.1.max(std::mem::take(&mut self.undated));
        (self.buckets.iter())
            .filter(|(at, _)| now.saturating_sub(*at) < BUCKETS as u64)
            .fold(RecentPeaks::default(), |most, &(_, peaks)| most.max(peaks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_is_recent_for_two_minutes_and_then_lapses() {
        let mut recent = Recent::default();
        recent.note_allocated(900);
        assert_eq!(recent.peaks(9).allocated, 900);
        for second in 10..400 {
            recent.note_allocated(100);
            let expected = if second <= 9 + 120 { 900 } else { 100 };
            assert_eq!(recent.peaks(second).allocated, expected, "at {second} s");
        }
    }
}
