//! Call stacks of allocations, and the place in the user's code that each one came from.
//!
//! The work has two halves. [`capture`] runs inside an allocator on the training thread, so it only
//! collects return addresses and stores each distinct stack once. [`source_of`] runs later on
//! another thread, and reads the program's symbols and line tables.

mod debug_info;
mod resolver;
mod table;
#[cfg(test)]
mod tests;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod unwind;
mod user_code;

/// Other processors get no stacks.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod unwind {
    pub(super) fn walk(_: &mut [usize]) -> usize {
        0
    }
}

pub(crate) use resolver::{Calls, Source};
pub(crate) use table::StackId;

use highwater_runtime::{Lock, LockGuard, ProcessLocal, Uncounted};
use resolver::Resolver;
use std::sync::atomic::{AtomicBool, Ordering};
use table::{Stack, Table};

/// The number of innermost frames that are kept. A build without optimization can have fifty
/// frames between the user's code and the allocator.
const MAX_FRAMES: usize = 128;

static STACKS: Table = Table::new();

/// Captures the calling thread's stack.
///
/// This may allocate, so a caller inside an allocator must hold [`Uncounted`] and guard against
/// being entered again. It returns `None` when the table of stacks is full, in a forked child, and
/// on a stack that isn't the thread's own, such as a coroutine's.
#[inline(never)]
pub(crate) fn capture() -> Option<StackId> {
    with_callers(|frames| STACKS.intern(Stack::Frames(frames)))
}

/// Like [`capture`], but leaves it to `keep` to store the return addresses.
#[inline(never)]
pub(crate) fn capture_with<T>(keep: impl FnOnce(&[usize]) -> Option<T>) -> Option<T> {
    with_callers(keep)
}

/// Gives `keep` the callers of the function that this is inlined into.
#[inline(always)]
fn with_callers<T>(keep: impl FnOnce(&[usize]) -> Option<T>) -> Option<T> {
    if is_forked_child() {
        return None;
    }
    let mut frames = [0; MAX_FRAMES];
    let count = unwind::walk(&mut frames);
    // The first frame is this function's.
    let callers = frames.get(1..count).filter(|callers| !callers.is_empty())?;
    keep(callers)
}

/// Stores what [`capture_with`] has given for the root of a leak, also when the table is otherwise full.
pub(crate) fn intern_root(frames: &[usize]) -> Option<StackId> {
    STACKS.intern_root(Stack::Frames(frames))
}

/// Returns an identifier for a place that the caller already knows, such as `train.py:63`. It
/// returns `None` when the table of stacks is full.
pub(crate) fn intern_source(place: &str) -> Option<StackId> {
    let _uncounted = Uncounted::begin();
    STACKS.intern(Stack::Place(place))
}

/// Returns the innermost frame of a stack that lies in the user's code, if there is one.
///
/// The first call reads the program's file, so keep it off the training thread. Later calls are
/// answered from a cache where they can be.
pub(crate) fn source_of(id: StackId) -> Option<Source> {
    match STACKS.get(id)? {
        Stack::Place(place) => Some(Source {
            place: place.to_owned(),
            has_line: true,
        }),
        Stack::Frames(frames) => resolver()?.innermost_source(frames),
    }
}

/// Like [`source_of`], for all of the user's calls in a captured stack.
pub(crate) fn calls_of(id: StackId) -> Option<Calls> {
    match STACKS.get(id)? {
        Stack::Place(_) => None,
        Stack::Frames(frames) => resolver()?.calls(frames),
    }
}

/// Frees the symbols and line tables that [`source_of`] loaded, and keeps its cache. Call this
/// after a batch of lookups: they are loaded again if a new address needs them.
pub(crate) fn unload_debug_info() {
    if let Some(mut resolver) = resolver() {
        resolver.unload();
    }
}

fn resolver() -> Option<LockGuard<'static, Resolver>> {
    static RESOLVER: Lock<Resolver> = Lock::new(Resolver::new());
    (!is_forked_child()).then(|| RESOLVER.lock())
}

/// Returns whether this process was forked from one that had used this module. A thread that no
/// longer exists may then hold the resolver's lock, or the dynamic loader's.
#[inline]
fn is_forked_child() -> bool {
    static WAS_USED: AtomicBool = AtomicBool::new(false);
    static FIRST_PROCESS: ProcessLocal<()> = ProcessLocal::new();
    if !WAS_USED.load(Ordering::Acquire) {
        let () = *FIRST_PROCESS;
        WAS_USED.store(true, Ordering::Release);
    }
    FIRST_PROCESS.get().is_none()
}
