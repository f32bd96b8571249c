//! A block table as the allocator's threads and the tracker share it.

use super::stack_budget::Stacks;
use super::table::BlockTable;
use crate::accounting::position::Site;
use crate::source::backtrace::StackId;
use highwater_runtime::{Lock, LockGuard, ProcessMark, Uncounted};
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// What a thread has open, for the blocks that it allocates.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadSite {
    pub tracker: u32,
    pub site: Site,
    pub is_unrelated: bool,
}

thread_local! {
    static THREAD_SITE: Cell<Option<ThreadSite>> = const { Cell::new(None) };
    /// Whether this thread holds a table's lock, under which it may allocate and free.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Notes what this thread has open. With `None`, its blocks go to the leading thread's site.
#[inline]
pub(crate) fn set_thread_site(site: Option<ThreadSite>) {
    THREAD_SITE.set(site);
}

/// An allocation that the allocator refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub bytes: u64,
    pub site: Site,
    pub stack: Option<StackId>,
    /// It rises with each refusal of the allocator.
    pub number: u64,
}

#[derive(Debug, Default)]
struct State {
    table: BlockTable,
    boundaries_seen: u32,
    /// It lapses at the next boundary.
    refusal: Option<Refusal>,
    refusals: u64,
}

/// A boundary only stores to the atomics here. The next event or question catches up with it.
#[derive(Debug)]
pub(crate) struct Blocks {
    process: ProcessMark,
    /// The serial of the tracker whose scopes the sites refer to.
    tracker: AtomicU32,
    /// The number of boundaries in the high half, and the leading thread's site in the low one.
    leading: AtomicU64,
    /// All that unrelated threads have ever allocated.
    unrelated_bytes: AtomicU64,
    has_freed_model_data: AtomicBool,
    has_events: AtomicBool,
    state: Lock<State>,
}

impl Default for Blocks {
    fn default() -> Self {
        Self {
            process: ProcessMark::current(),
            tracker: u32::MAX.into(),
            leading: u64::from(Site::default().bits()).into(),
            unrelated_bytes: 0.into(),
            has_freed_model_data: false.into(),
            has_events: false.into(),
            state: Lock::default(),
        }
    }
}

/// Access to the table. This is the innermost of all locks.
pub(crate) struct TableGuard<'a>(LockGuard<'a, State>);

impl TableGuard<'_> {
    /// The last refusal, unless a boundary has passed since.
    pub fn refusal(&mut self) -> &mut Option<Refusal> {
        &mut self.0.refusal
    }
}

impl Deref for TableGuard<'_> {
    type Target = BlockTable;

    #[inline]
    fn deref(&self) -> &BlockTable {
        &self.0.table
    }
}

impl DerefMut for TableGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut BlockTable {
        &mut self.0.table
    }
}

impl Drop for TableGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        IS_INSIDE.set(false);
    }
}

impl Blocks {
    /// Returns `None` in a forked child, and for an event that the table's own memory has caused.
    #[inline(always)]
    pub fn table(&self) -> Option<TableGuard<'_>> {
        if !self.process.is_current() || IS_INSIDE.replace(true) {
            return None;
        }
        let mut state = self.state.lock();
        let boundaries = (self.leading.load(Relaxed) >> 32) as u32;
        if std::mem::replace(&mut state.boundaries_seen, boundaries) != boundaries {
            state.table.pass_boundary();
            state.refusal = None;
        }
        Some(TableGuard(state))
    }

    /// Lists a new block. `trace` runs outside the lock, if the block should get a stack trace.
    #[inline]
    pub fn allocated(&self, address: u64, bytes: u64, trace: impl FnOnce() -> Option<StackId>) {
        let (site, is_unrelated) = self.site_of_thread();
        let Some(mut table) = self.table() else {
            return;
        };
        if is_unrelated {
            self.unrelated_bytes.fetch_add(bytes, Relaxed);
        }
        if !self.has_events() {
            self.has_events.store(true, Relaxed);
        }
        let wants_stack = table.allocated(address, bytes, site);
        drop(table);
        if wants_stack
            && let Some(stack) = take_trace(trace)
            && let Some(mut table) = self.table()
        {
            table.set_stack(address, stack);
        }
    }

    #[inline]
    pub fn freed(&self, address: u64) {
        if self.table().is_some_and(|mut table| table.freed(address)) {
            self.has_freed_model_data.store(true, Relaxed);
        }
    }

    pub fn refused(&self, bytes: u64, trace: impl FnOnce() -> Option<StackId>) {
        let wants_stack = self.table().is_some_and(|table| table.takes_stacks());
        let stack = wants_stack.then(|| take_trace(trace)).flatten();
        let site = self.site_of_thread().0;
        if let Some(mut table) = self.table() {
            table.0.refusals += 1;
            let number = table.0.refusals;
            *table.refusal() = Some(Refusal {
                bytes,
                site,
                stack,
                number,
            });
        }
    }

    #[inline]
    fn site_of_thread(&self) -> (Site, bool) {
        match THREAD_SITE.get() {
            Some(own) if own.tracker == self.tracker.load(Relaxed) => (own.site, own.is_unrelated),
            Some(_) => (Site::default(), true),
            None => {
                let site = Site::from_bits(self.leading.load(Relaxed) as u32);
                // A pool's thread works for the leading one. Any other may be a loader.
                (
                    site,
                    site.is_in_step() && rayon_core::current_thread_index().is_none(),
                )
            }
        }
    }

    /// Hands the table to a new tracker.
    pub fn restart(&self, tracker: u32, stacks: Stacks) {
        self.tracker.store(tracker, Relaxed);
        self.pass_boundary(Site::default());
        if let Some(mut table) = self.table() {
            table.restart(stacks);
        }
    }

    /// Notes a boundary, after which the leading thread is at `site`. The meter's lock must be held.
    #[inline]
    pub fn pass_boundary(&self, site: Site) {
        let boundaries = (self.leading.load(Relaxed) >> 32).wrapping_add(1);
        self.leading
            .store(boundaries << 32 | u64::from(site.bits()), Relaxed);
    }

    /// Whether the allocator has ever reported a block. A hook may be in place and see nothing.
    #[inline]
    pub fn has_events(&self) -> bool {
        self.has_events.load(Relaxed)
    }

    #[inline]
    pub fn unrelated_bytes(&self) -> u64 {
        self.unrelated_bytes.load(Relaxed)
    }

    /// Whether model data has been freed since the last call that returned true.
    #[inline]
    pub fn take_freed_flag(&self) -> bool {
        self.has_freed_model_data.load(Relaxed) && self.has_freed_model_data.swap(false, Relaxed)
    }
}

/// What a trace allocates is Highwater's own, and the flag keeps it from causing another trace.
fn take_trace(trace: impl FnOnce() -> Option<StackId>) -> Option<StackId> {
    let _uncounted = Uncounted::begin();
    IS_INSIDE.set(true);
    let stack = trace();
    IS_INSIDE.set(false);
    stack
}
