//! The log of one allocator. The trainer's threads append numbers to it, and another thread folds them.
//!
//! It has two halves. Any thread appends block events, under a lock of their own. The account
//! appends its [entries](Entry) to a ring under the meter's lock, so a scope takes no second lock.
//! Each entry holds the number of block events before it, by which the fold merges the halves.
//!
//! Nothing is ever dropped. A thread that finds its half full folds the log itself, and so does one
//! that needs an answer from the fold.

pub(crate) mod built_in;
pub(crate) mod growth;
mod heap_search;
mod marks;
pub(crate) mod stack_budget;
pub(crate) mod thread_site;
pub(crate) mod writer;

use super::description::Description;
use super::fold::Fold;
use super::fold::entry::{BlockEvent, Entry, ScopeEdge};
use super::ledger::Line;
use super::position::Site;
use crate::source::backtrace::StackId;
use highwater_runtime::{
    BackgroundThread, Lock, LockGuard, ProcessMark, ShortGuard, ShortLock, Uncounted,
    push_and_prefetch,
};
use highwater_status::ModelBytes;
use marks::Marks;
use stack_budget::StackBudget;
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// The folding thread is woken for so many block events. It finds its caches cold each time.
const BATCH: usize = 8192;
/// The most block events that wait.
const MAX_WAITING: usize = 3 * BATCH;

thread_local! {
    /// Whether this thread works on a log. What it allocates and frees meanwhile gives no events.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    /// Whether a garbage collector runs on this thread.
    pub(crate) static IS_COLLECTING: Cell<bool> = const { Cell::new(false) };
}

/// Sets `IS_INSIDE` while it lives.
struct Inside(bool);

impl Inside {
    #[inline]
    fn begin() -> Self {
        Self(IS_INSIDE.replace(true))
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        IS_INSIDE.set(self.0);
    }
}

/// An allocation that the allocator refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub bytes: u64,
    pub site: Site,
    pub stack: Option<StackId>,
    pub description: Description,
    /// It rises with each refusal of the allocator.
    pub number: u64,
    /// The number of boundaries before it.
    boundaries: u32,
}

/// What a block event touches.
#[derive(Debug, Default)]
struct Appending {
    events: Vec<BlockEvent>,
    marks: Marks,
    budget: StackBudget,
    last_refusal: Option<Refusal>,
    folding_thread: Option<Arc<BackgroundThread>>,
}

#[derive(Debug, Default)]
struct Folding {
    fold: Fold,
    /// It changes places with [`Appending::events`].
    batch: Vec<BlockEvent>,
    events_folded: u64,
    entries: Option<rtrb::Consumer<(u64, Entry)>>,
}

impl Folding {
    fn fold_batch(&mut self) {
        let ring = self.entries.as_mut();
        let chunk = ring.and_then(|ring| ring.read_chunk(ring.slots()).ok());
        let (first, second) = chunk.as_ref().map(|it| it.as_slices()).unwrap_or_default();
        let (mut events, mut entries_folded) = (self.batch.drain(..), 0);
        for &(events_before, entry) in first.iter().chain(second) {
            let due = events_before.saturating_sub(self.events_folded);
            if due > events.len() as u64 {
                break;
            }
            (events.by_ref().take(due as usize)).for_each(|event| self.fold.add_block_event(event));
            self.fold.add_entry(entry);
            (self.events_folded, entries_folded) = (self.events_folded + due, entries_folded + 1);
        }
        self.events_folded += events.len() as u64;
        events.for_each(|event| self.fold.add_block_event(event));
        if let Some(chunk) = chunk {
            chunk.commit(entries_folded);
        }
    }
}

/// A fold that has taken in everything that was appended before it was asked for.
pub(crate) struct CaughtUp<'a>(LockGuard<'a, Folding>, #[expect(dead_code)] Inside);

impl Deref for CaughtUp<'_> {
    type Target = Fold;

    fn deref(&self) -> &Fold {
        &self.0.fold
    }
}

impl DerefMut for CaughtUp<'_> {
    fn deref_mut(&mut self) -> &mut Fold {
        &mut self.0.fold
    }
}

#[derive(Debug)]
pub(crate) struct Log {
    process: ProcessMark,
    /// The serial of the tracker whose scopes the sites refer to.
    tracker: AtomicU32,
    /// The number of boundaries in the high half, and the leading thread's site in the low one.
    leading: AtomicU64,
    /// How many block events have ever been appended.
    event_count: AtomicU64,
    /// All that unrelated threads have ever allocated.
    unrelated_bytes: AtomicU64,
    has_freed_marks: AtomicBool,
    /// Whether the allocator has told of a peak that the marks don't know of yet.
    has_peaked: AtomicBool,
    /// This is the innermost of all locks.
    appending: ShortLock<Appending>,
    /// It is boxed, so that the folding thread writes to no cache line of the other fields.
    folding: Box<Lock<Folding>>,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            process: ProcessMark::current(),
            tracker: u32::MAX.into(),
            leading: u64::from(Site::default().bits()).into(),
            event_count: 0.into(),
            unrelated_bytes: 0.into(),
            has_freed_marks: false.into(),
            has_peaked: false.into(),
            appending: ShortLock::default(),
            folding: Box::default(),
        }
    }
}

impl Log {
    /// Logs a new block. `trace` runs outside the lock, if the block should get a stack trace.
    #[inline(always)]
    pub fn allocated(&self, address: u64, bytes: u64, trace: impl FnOnce() -> Option<StackId>) {
        let Some(_inside) = self.begin_event() else {
            return;
        };
        let (site, is_unrelated) = self.site_of_thread();
        if is_unrelated {
            self.unrelated_bytes.fetch_add(bytes, Relaxed);
        }
        let (mut appending, mut stack) = (self.appending.lock(), None);
        if appending.budget.allows(site, bytes) {
            drop(appending);
            stack = take_trace(trace);
            appending = self.appending.lock();
        }
        // The allocator may not have reported the free of a marked block at this address.
        self.note_free(&mut appending, address);
        let event = BlockEvent::Allocated {
            address,
            bytes,
            site,
            stack,
        };
        self.append(appending, event);
    }

    #[inline(always)]
    pub fn freed(&self, address: u64) {
        if self.has_events()
            && let Some(_inside) = self.begin_event()
        {
            let mut appending = self.appending.lock();
            self.note_free(&mut appending, address);
            let is_garbage = IS_COLLECTING.get();
            self.append(
                appending,
                BlockEvent::Freed {
                    address,
                    is_garbage,
                },
            );
        }
    }

    #[inline(always)]
    pub fn note_peak(&self) {
        self.has_peaked.store(true, Relaxed);
    }

    pub fn refused(&self, bytes: u64, trace: impl FnOnce() -> Option<StackId>) {
        let Some(_inside) = self.begin_event() else {
            return;
        };
        let wants_stack = !self.appending.lock().budget.is_off();
        let stack = wants_stack.then(|| take_trace(trace)).flatten();
        let last = &mut self.appending.lock().last_refusal;
        *last = Some(Refusal {
            bytes,
            site: self.site_of_thread().0,
            stack,
            description: Description::default(),
            number: last.map_or(0, |last| last.number + 1),
            boundaries: self.boundaries(),
        });
    }

    pub fn describe(&self, address: u64, description: Description) {
        if self.has_events()
            && let Some(_inside) = self.begin_event()
        {
            let event = BlockEvent::Described {
                address,
                description,
            };
            self.append(self.appending.lock(), event);
        }
    }

    pub fn describe_refusal(&self, description: Description) {
        if let Some(_inside) = self.begin_event()
            && let Some(refusal) = &mut self.appending.lock().last_refusal
        {
            refusal.description = description;
        }
    }

    pub fn line_of(&self, address: u64) -> Option<Line> {
        let _inside = self.begin_event()?;
        self.appending.lock().marks.line_of(address)
    }

    /// How many requests the allocator has refused.
    pub fn refusals(&self) -> u64 {
        (self.appending.lock().last_refusal).map_or(0, |last| last.number + 1)
    }

    /// Notes a boundary, after which the leading thread is at `site`.
    #[inline]
    pub fn pass_boundary(&self, site: Site) {
        let boundaries = u64::from(self.boundaries().wrapping_add(1));
        (self.leading).store(boundaries << 32 | u64::from(site.bits()), Relaxed);
    }

    /// Logs a boundary of a quiet step, after which the leading thread is at `site`.
    #[inline]
    pub fn pass_edge(&self, edge: ScopeEdge, site: Site) {
        if let Some(_inside) = self.begin_event() {
            self.pass_boundary(site);
            self.append(self.appending.lock(), BlockEvent::Passed(edge));
        }
    }

    /// Whether the allocator has ever reported a block. A hook may be in place and see nothing.
    #[inline]
    pub fn has_events(&self) -> bool {
        self.event_count.load(Relaxed) > 0
    }

    /// Folds all that has been appended.
    pub fn catch_up(&self) -> CaughtUp<'_> {
        let inside = Inside::begin();
        let mut folding = self.folding.lock();
        std::mem::swap(&mut self.appending.lock().events, &mut folding.batch);
        folding.fold_batch();
        CaughtUp(folding, inside)
    }

    /// Returns `None` in a forked child, and for an event that a log's own memory has caused.
    #[inline]
    fn begin_event(&self) -> Option<Inside> {
        (self.process.is_current() && !IS_INSIDE.get()).then(Inside::begin)
    }

    #[inline(always)]
    fn note_free(&self, appending: &mut Appending, address: u64) {
        if appending.marks.has(address) {
            self.marks_since_peak(appending).take_off(address);
            self.has_freed_marks.store(true, Relaxed);
        }
    }

    fn marks_since_peak<'a>(&self, appending: &'a mut Appending) -> &'a mut Marks {
        if self.has_peaked.swap(false, Relaxed) {
            appending.marks.freed_since_peak = Some(ModelBytes::default());
        }
        &mut appending.marks
    }

    #[inline(always)]
    fn append(&self, mut appending: ShortGuard<'_, Appending>, event: BlockEvent) {
        push_and_prefetch(&mut appending.events, event);
        (self.event_count).store(self.event_count.load(Relaxed) + 1, Relaxed);
        if appending.events.len().is_multiple_of(BATCH) {
            self.hand_over(appending);
        }
    }

    #[cold]
    fn hand_over(&self, appending: ShortGuard<'_, Appending>) {
        let has_room = appending.events.len() < MAX_WAITING;
        let thread = appending.folding_thread.clone().filter(|_| has_room);
        drop(appending);
        match thread {
            Some(thread) => thread.wake(),
            None => drop(self.catch_up()),
        }
    }

    /// Makes a block count toward `line` until it is freed, or toward none. Returns what it counted
    /// before, or `None` if its life can't be followed.
    fn mark(&self, address: u64, bytes: u64, line: Option<Line>) -> Option<Option<(Line, u64)>> {
        let _inside = self.begin_event().filter(|_| self.has_events())?;
        let mut appending = self.appending.lock();
        let before = appending.marks.set(address, bytes, line)?;
        if before.map(|(line, _)| line) != line {
            let event = BlockEvent::Marked {
                address,
                bytes,
                line,
            };
            self.append(appending, event);
        }
        Some(before)
    }

    #[inline]
    fn boundaries(&self) -> u32 {
        (self.leading.load(Relaxed) >> 32) as u32
    }

    #[inline(always)]
    fn site_of_thread(&self) -> (Site, bool) {
        let leading = || Site::from_bits(self.leading.load(Relaxed) as u32);
        thread_site::of_new_block(self.tracker.load(Relaxed), leading)
    }
}

/// What a trace allocates is Highwater's own.
#[cold]
fn take_trace(trace: impl FnOnce() -> Option<StackId>) -> Option<StackId> {
    let _uncounted = Uncounted::begin();
    trace()
}
