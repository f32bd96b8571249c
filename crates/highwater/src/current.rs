//! Which tracker a thread's free functions use.

use crate::Tracker;
use crate::devices::DeviceSet;
use crate::failure::Failure;
use crate::names::Open;
use crate::own::{Own, lock};
use crate::stack::Stack;
use crate::tracker::Core;
use highwater_runtime::Uncounted;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicIsize, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

/// The number of live trackers. At zero, every function returns after this one load.
static LIVE: AtomicIsize = AtomicIsize::new(0);
static DEFAULT: Mutex<Weak<Core>> = Mutex::new(Weak::new());
/// Changes with `DEFAULT`, so that threads notice without its lock.
static DEFAULT_VERSION: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
struct Thread {
    attached: Own<Vec<Stack>>,
    default: Option<Stack>,
    default_version: u64,
}

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
    static NUMBER: Cell<Option<u32>> = const { Cell::new(None) };
    /// Whether `THREAD` exists, so that an allocator can ask without making it.
    static IS_SET_UP: Cell<bool> = const { Cell::new(false) };
}

impl Thread {
    #[inline]
    fn current(&mut self) -> Option<&mut Stack> {
        if self.attached.is_empty() && self.default_version != DEFAULT_VERSION.load(Acquire) {
            self.adopt_default();
        }
        self.attached
            .last_mut()
            .or(self.default.as_mut())
            .filter(|stack| stack.core.is_live())
    }

    #[cold]
    fn adopt_default(&mut self) {
        IS_SET_UP.set(true);
        self.default_version = DEFAULT_VERSION.load(Acquire);
        let core = lock(&DEFAULT).upgrade();
        if let Some(mut old) = self.default.take() {
            old.unwind();
        }
        self.default = core.map(|core| Stack::new(core, DeviceSet::ALL));
    }

    #[inline]
    fn stacks(&mut self) -> impl Iterator<Item = &mut Stack> {
        self.attached.iter_mut().rev().chain(&mut self.default)
    }
}

/// Does nothing while the thread is ending, or when a subscriber or a probe calls back into us.
#[inline]
fn with_thread<T>(then: impl FnOnce(&mut Thread) -> Option<T>) -> Option<T> {
    THREAD
        .try_with(|thread| then(&mut *thread.try_borrow_mut().ok()?))
        .ok()?
}

#[inline]
pub(crate) fn any_live() -> bool {
    LIVE.load(Relaxed) > 0
}

pub(crate) fn count_live(change: isize) {
    LIVE.fetch_add(change, Relaxed);
}

/// Opens this thread's stack for its current tracker.
#[inline]
pub(crate) fn with_stack<T>(then: impl FnOnce(&mut Stack) -> Option<T>) -> Option<T> {
    if !any_live() {
        return None;
    }
    with_thread(|thread| then(thread.current()?))
}

/// Opens the stack that `key` came from, which need not be the current one any more.
#[inline]
pub(crate) fn with_stack_of(key: u64, then: impl FnOnce(&mut Stack)) {
    with_thread(|thread| thread.stacks().find(|stack| stack.owns(key)).map(then));
}

pub(crate) fn core() -> Option<Arc<Core>> {
    with_stack(|stack| Some(Arc::clone(&stack.core)))
}

/// The failure that is on its way out of this thread's regions under `core`.
pub(crate) fn failure(core: &Arc<Core>) -> Option<Arc<Failure>> {
    find(core, |stack| stack.failure.clone())
}

/// This thread's innermost open region under `core`, and its step.
pub(crate) fn open(core: &Arc<Core>) -> Option<Open> {
    find(core, |stack| stack.open())
}

fn find<T>(core: &Arc<Core>, look: impl FnMut(&mut Stack) -> Option<T>) -> Option<T> {
    with_thread(|thread| {
        let mut stacks = thread
            .stacks()
            .filter(|stack| Arc::ptr_eq(&stack.core, core));
        stacks.find_map(look)
    })
}

/// Called by the allocator, so it must not allocate.
pub(crate) fn note_refused_allocation() {
    if IS_SET_UP.get() {
        with_thread(|thread| thread.stacks().next().map(|stack| stack.note_refused()));
    }
}

pub(crate) fn thread_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NUMBER.get().unwrap_or_else(|| NEXT.fetch_add(1, Relaxed));
    NUMBER.set(Some(number));
    number
}

pub(crate) fn set_default(core: &Arc<Core>) {
    replace_default(core, |_| true);
}

pub(crate) fn set_default_if_vacant(core: &Arc<Core>) {
    replace_default(core, |old| old.upgrade().is_none_or(|old| !old.is_live()));
}

fn replace_default(core: &Arc<Core>, may: impl FnOnce(&Weak<Core>) -> bool) {
    let mut default = lock(&DEFAULT);
    if may(&default) && default.as_ptr() != Arc::as_ptr(core) {
        *default = Arc::downgrade(core);
        DEFAULT_VERSION.fetch_add(1, Release);
    }
}

/// Whether this thread has a tracker, so that an integration can skip its own work if not.
///
/// ```
/// assert!(!highwater::is_active());
/// let tracker = highwater::Tracker::builder().publish(false).build();
/// let _attached = tracker.attach();
/// assert!(highwater::is_active());
/// ```
#[inline]
pub fn is_active() -> bool {
    with_stack(|_| Some(())).is_some()
}

/// Keeps a thread attached to a tracker: see [`Tracker::attach`], and [`is_active`] for an example.
#[derive(Debug)]
#[must_use = "the thread is detached when this is dropped"]
pub struct Attached {
    key: Option<u64>,
    _tracker: Tracker,
    _this_thread: PhantomData<*const ()>,
}

impl Attached {
    pub(crate) fn new(tracker: &Tracker, devices: DeviceSet) -> Self {
        let key = with_thread(|thread| {
            IS_SET_UP.set(true);
            let stack = Stack::new(Arc::clone(tracker.core()), devices);
            let key = stack.first_key();
            let _own = Uncounted::begin();
            thread.attached.push(stack);
            Some(key)
        });
        Self {
            key,
            _tracker: tracker.clone(),
            _this_thread: PhantomData,
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        with_thread(|thread| {
            let key = self.key?;
            let place = thread.attached.iter().rposition(|stack| stack.owns(key))?;
            thread.attached.remove(place).unwind();
            Some(())
        });
    }
}
