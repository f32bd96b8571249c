//! What this process holds on the host, from the kernel's counters. A reading walks no page tables,
//! so its cost doesn't depend on how much is mapped.

use super::host::field;
use super::time_budget::TimeBudget;
use std::sync::OnceLock;
use std::time::Duration;

static PINNED: OnceLock<fn() -> Option<u64>> = OnceLock::new();

/// Tells how to read the bytes of page-locked memory that the framework holds on the host, in use or
/// cached. `read` runs on a background thread. Only the first call of a process counts.
pub fn read_pinned_with(read: fn() -> Option<u64>) {
    PINNED.get_or_init(|| read);
}

/// The page-locked memory of the framework and of all `PinnedBytes`, if anyone tells of any.
pub(crate) fn pinned() -> Option<u64> {
    let of_framework = PINNED.get().and_then(|read| read());
    (of_framework.into_iter().chain(super::counting::pinned())).reduce(u64::saturating_add)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pages {
    /// The pages that no file backs, swapped ones included.
    pub private: u64,
    /// The resident pages of files and of shared memory.
    pub mapped: u64,
    /// The size of all private, writable mappings.
    pub allocated: Option<u64>,
}

impl Pages {
    pub fn of(process: &str) -> Option<Self> {
        // The file has the process's name, which may be any bytes.
        let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let bytes = |key| Some(field(&status, key)? * 1024);
        Some(Self {
            private: bytes("RssAnon:")? + bytes("VmSwap:").unwrap_or(0),
            mapped: bytes("RssFile:")? + bytes("RssShmem:")?,
            allocated: bytes("VmData:"),
        })
    }
}

/// glibc's `struct mallinfo2`, and the index of its `fordblks`.
#[repr(C)]
struct HeapFigures([usize; 10]);
const FREE_BYTES: usize = 8;
const LEAST_CHANGE: u64 = 256 << 10;

/// Reads how much of glibc's heap is free. Aligned blocks leave holes in it, so a program that frees
/// every tensor can grow for a long time.
pub(crate) struct FreeHeap {
    read: Option<extern "C" fn() -> HeapFigures>,
    budget: TimeBudget,
    /// The process's private pages at the last reading.
    private: u64,
}

impl FreeHeap {
    #[allow(unsafe_code)]
    pub fn new() -> Self {
        // SAFETY: the result is null, or glibc's function of that name, which has this type. It is
        // looked up because glibc before 2.33 lacks it.
        let read = unsafe {
            std::mem::transmute::<*mut libc::c_void, Option<extern "C" fn() -> HeapFigures>>(
                libc::dlsym(libc::RTLD_DEFAULT, c"mallinfo2".as_ptr()),
            )
        };
        let budget = TimeBudget::new(Duration::ZERO, 400);
        Self {
            read,
            budget,
            private: 0,
        }
    }

    /// The free bytes, unless it is too soon to ask again. A reading walks the free lists under the
    /// heap's lock. So readings get no more than a quarter percent of the time, and none while the
    /// process's `private` pages stay as they were.
    pub fn bytes(&mut self, private: u64) -> Option<u64> {
        let Some(read) = self.read else {
            return Some(0);
        };
        (private.abs_diff(self.private) >= LEAST_CHANGE).then_some(())?;
        let free = self.budget.spend(|| read().0[FREE_BYTES] as u64)?;
        self.private = private;
        Some(free)
    }
}
