//! The counting allocator's count of live bytes, and its high-water mark. It takes no lock.

#[cfg(model_check)]
use highwater_models::AtomicI64;
#[cfg(not(model_check))]
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

// Aligned so that no other value shares the cache line, which all allocating threads write to.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct ByteCount {
    now: AtomicI64,
    /// The highest count that an allocation has made since the last reading, or 0.
    peak: AtomicI64,
}

impl ByteCount {
    #[cfg(not(model_check))]
    pub const fn new() -> Self {
        Self {
            now: AtomicI64::new(0),
            peak: AtomicI64::new(0),
        }
    }

    /// Counts an allocation, or a free if `bytes` is negative. Returns whether the mark rose.
    #[inline]
    pub fn add(&self, bytes: i64) -> bool {
        let now = self.now.fetch_add(bytes, Relaxed) + bytes;
        let is_peak = bytes > 0 && now > self.peak.load(Relaxed);
        if is_peak {
            self.peak.fetch_max(now, Relaxed);
        }
        is_peak
    }

    /// Returns the count and the mark, and resets the mark.
    #[inline]
    pub fn read(&self) -> (u64, u64) {
        let peak = match self.peak.load(Relaxed) {
            0 => 0,
            _ => self.peak.swap(0, Relaxed),
        };
        (self.now.load(Relaxed).max(0) as u64, peak as u64)
    }
}
