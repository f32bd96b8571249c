//! Which word of `last.bin` holds what.
//!
//! The file has 14,224 words of 64 bits, in the machine's byte order. A kill can tear a record that is
//! being written, so each record has two slots and a counter. The whole slot is number (counter mod 2).
//!
//! | word | holds |
//! | --- | --- |
//! | 0, 1 | the number whose little-endian bytes are `hwlast\0\0`, and the version |
//! | 2, 3 | the finished steps, and the failed steps |
//! | 4 | when the last status was taken, as the bits of a 64-bit float |
//! | 5, 6, 7 | the size of the last refused allocation, its time as a float, and 1 if its thread has no record here |
//! | *D* = 16 + 16 *d*, for 32 devices | the device: 0 for none, 1 for `cpu`, 2 + *n* for `cuda:n`, 2³³ + *n* for `wgpu:n` |
//! | *D* + 2, and *D* + 3 + 5 × slot | the counter of its level, and the level |
//! | *D* + 13, *D* + 14 | the counter of its peak, and a copy of the peak's bytes for the writer's own use |
//! | *T* = 528 + 144 *t*, for 64 threads | the counter of the thread's place, which counts its boundaries |
//! | *T* + 1 | that counter plus 1, if the host has since refused the thread an allocation |
//! | *T* + 16 + 64 × slot | the thread's place |
//! | 9,744 + 70 × (2 *d* + slot) | the device's peak |
//!
//! - A **level** has 5 words: the allocated bytes, and the model data among them as parameters,
//!   gradients, optimizer state and other.
//! - A **place** has 64 words. The first is 0 if nothing is open, 2 for a thread of the training loop,
//!   and 1 for any other. Then come the phase (0 to 4: forward, backward, optimizer, eval, other), the
//!   step plus 1 or else 0, the path's length, and the path in UTF-8.
//! - A **peak** has 70 words: a level, the number of steps before it, and a place.
//!
//! Version 1 ends before the peaks. It keeps those of the first six devices in words *T* + 2 to *T* + 15
//! of all threads, as one array, and a device's allocated bytes also in *D* + 1. The first release's
//! files have only those bytes, the devices and the threads' records.

/// The most devices that a tracker measures.
pub const MAX_DEVICES: usize = 32;
/// The most threads that leave their open scope behind.
pub const MAX_THREADS: usize = 64;
/// The longest scope path, in bytes.
pub const MAX_PATH_BYTES: usize = 480;

pub(super) const MAGIC: u64 = u64::from_le_bytes(*b"hwlast\0\0");
pub(super) const VERSION: u64 = 2;

/// Two cache lines, since processors fetch them in pairs. Each writer has a line of its own.
pub(super) const LINE: usize = 16;
/// The words of a place: what is open, the phase, the step, the path's length, and the path.
pub(super) const PLACE: usize = 4 + MAX_PATH_BYTES / 8;
/// The words of a level: the allocated bytes, and each kind of model data.
pub(super) const LEVEL: usize = 5;
const THREAD: usize = LINE + 2 * PLACE;
const FIRST_THREAD: usize = LINE + MAX_DEVICES * LINE;
/// The words of a peak: a level, the number of steps before it, and a place.
pub(super) const PEAK: usize = LEVEL + 1 + PLACE;
pub(super) const FIRST_PEAK: usize = FIRST_THREAD + MAX_THREADS * THREAD;
pub(super) const WORDS: usize = FIRST_PEAK + MAX_DEVICES * 2 * PEAK;
pub(crate) const BYTES: usize = WORDS * 8;

/// The first line, after the magic number and the version.
pub(super) mod header {
    pub const FINISHED_STEPS: usize = 2;
    pub const FAILED_STEPS: usize = 3;
    pub const STATUS_TAKEN_AT: usize = 4;
    pub const REFUSED_BYTES: usize = 5;
    pub const REFUSED_AT: usize = 6;
    pub const REFUSED_WITHOUT_SLOT: usize = 7;
}

/// The words of a device's line.
pub(super) mod device {
    pub const ID: usize = 0;
    /// The `ID` of `wgpu:0`. It lies past those of CUDA.
    pub const FIRST_WGPU_ID: u64 = 1 << 33;
    /// The allocated bytes of a device that has no level. Only the first release's files have such.
    pub const ALLOCATED: usize = 1;
    pub const LEVEL_COUNTER: usize = 2;
    pub const LEVELS: usize = 3;
    pub const PEAK_COUNTER: usize = 13;
    /// The peak that was written last. Only the writer uses it.
    pub const PEAK_BYTES: usize = 14;
}

/// The words of a thread's line.
pub(super) mod thread {
    pub const COUNTER: usize = 0;
    /// The counter plus 1, if the host has refused the thread an allocation since it was set.
    pub const REFUSED: usize = 1;
}

#[inline]
pub(super) fn device_line(index: usize) -> usize {
    LINE + index % MAX_DEVICES * LINE
}

#[inline]
pub(super) fn thread_line(thread: usize) -> usize {
    FIRST_THREAD + thread % MAX_THREADS * THREAD
}

#[inline]
pub(super) fn thread_place(thread: usize, slot: usize) -> usize {
    thread_line(thread) + LINE + slot * PLACE
}

pub(super) fn device_peak(index: usize, slot: usize) -> usize {
    FIRST_PEAK + (index % MAX_DEVICES * 2 + slot) * PEAK
}
