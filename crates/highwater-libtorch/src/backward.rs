//! Opens the scopes of the forward pass again, on whichever thread the engine runs an operation.

use crate::ffi::SHIM;
use crate::sync::lock;
use crate::tapes::{self, Shared};
use crate::{graphs, quiet};
use highwater::adapter::{CallId, Context, EnteredContext, uncounted};
use highwater::{Guard, ScopeId};
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many backward passes have begun.
static PASSES: AtomicU64 = AtomicU64::new(0);
/// How many passes are running that aren't quiet, and how many that are.
static RUNNING: Mutex<[u32; 2]> = Mutex::new([0; 2]);

/// The core has the size from the allocator. libtorch's error rounds it, and with two sizes in their
/// texts these would pass for two errors.
pub(crate) const OUT_OF_MEMORY: &str = "out of memory";

thread_local! {
    static CURSOR: RefCell<Option<Cursor>> = const { RefCell::new(None) };
    /// Whether a block was refused during this thread's current operation.
    static WAS_REFUSED: Cell<bool> = const { Cell::new(false) };
}

/// While this lives, a backward pass over this thread's operations is measured in their scopes.
/// Make it inside the backward phase.
#[derive(Debug)]
pub struct Backward {
    outer: Option<Context>,
    /// `None` if nothing is measured.
    is_quiet: Option<bool>,
    has_failed: bool,
    _this_thread: PhantomData<*const ()>,
}

impl Backward {
    /// Lends what this thread has open to the engine's threads.
    pub fn begin() -> Self {
        let outer = tapes::with_own(|own, _| {
            own.tape.hold();
            own.backward.replace(Context::current())
        });
        PASSES.fetch_add(1, Relaxed);
        let is_quiet = outer.is_some().then(|| uncounted(quiet::begin));
        is_quiet.inspect(|&is_quiet| count_pass(is_quiet, 1));
        Self {
            outer: outer.flatten(),
            is_quiet,
            has_failed: false,
            _this_thread: PhantomData,
        }
    }

    /// Ends a pass that has failed. Call this before the phase fails.
    pub fn fail(mut self) {
        self.has_failed = true;
    }
}

impl Drop for Backward {
    fn drop(&mut self) {
        leave(false);
        if let Some(is_quiet) = self.is_quiet.filter(|_| highwater::is_active()) {
            count_pass(is_quiet, -1);
            if is_quiet {
                quiet::end(self.has_failed || std::thread::panicking());
            }
        }
        tapes::with_own(|own, _| {
            own.tape.release();
            own.backward = self.outer.take();
            graphs::end_pass();
        });
    }
}

/// Runs `work`, and tells whether it has built a graph on this thread and begun no backward pass.
pub fn builds_unused_graph<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let counts = || (tapes::with_own(|_, number| number), PASSES.load(Relaxed));
    let ((nodes, passes), result, after) = (counts(), work(), counts());
    (result, after.0 > nodes && after.1 == passes)
}

/// Tells the shim how to follow the passes that are running.
fn count_pass(is_quiet: bool, change: i32) {
    let mut running = lock(&RUNNING);
    let count = &mut running[usize::from(is_quiet)];
    *count = count.saturating_add_signed(change);
    SHIM.get()
        .inspect(|shim| (shim.follow_passes)(running[0] > 0, running[1] > 0));
}

/// Where in the forward pass one of the engine's threads is.
struct Cursor {
    pass: u64,
    /// The thread whose tape the open calls are on, and that tape.
    thread: u64,
    forward: Shared,
    /// The numbers of the operations that belong to the innermost open call.
    numbers: Range<u64>,
    open: Vec<(CallId, Option<Guard>)>,
    _context: EnteredContext,
}

impl Cursor {
    fn join(thread: u64) -> Option<Self> {
        let forward = tapes::of_thread(thread)?;
        let context = forward.lock().backward.clone()?;
        Some(Self {
            pass: PASSES.load(Relaxed),
            thread,
            forward,
            numbers: 0..0,
            open: Vec::new(),
            _context: context.enter(),
        })
    }

    fn move_to(&mut self, thread: u64, number: u64) {
        if thread != self.thread {
            // Reentrant checkpointing runs forward again on this thread, and then backward over that.
            let Some(forward) = tapes::of_thread(thread) else {
                return;
            };
            self.close_all(None);
            (self.thread, self.forward) = (thread, forward);
        } else if self.numbers.contains(&number) {
            return;
        }
        let forward = &mut *self.forward.lock();
        let ((wanted, numbers), tape) = (forward.owner_and_range(number), &mut forward.tape);
        self.numbers = numbers;
        while self
            .open
            .pop_if(|(call, _)| !tape.encloses(*call, wanted))
            .is_some()
        {}
        while let Some(call) = tape.next_toward(self.open.last().map(|open| open.0), wanted) {
            if self.open.is_empty() {
                // A recomputed call has no parent on the tape, but counts toward the layers around it.
                enter_parents(&mut self.open, call, tape.scope(call));
            }
            self.open
                .push((call, tape.scope(call).map(|scope| scope.enter())));
        }
    }

    fn close_all(&mut self, error: Option<&str>) {
        while let Some((_, guard)) = self.open.pop() {
            if let Some((guard, error)) = guard.zip(error) {
                guard.fail(&error);
            }
        }
    }
}

/// Enters the scopes around `scope`, the outermost first. They end when `call` does.
fn enter_parents(open: &mut Vec<(CallId, Option<Guard>)>, call: CallId, scope: Option<ScopeId>) {
    if let Some(parent) = scope.and_then(ScopeId::parent) {
        enter_parents(open, call, Some(parent));
        open.push((call, Some(parent.enter())));
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.close_all(None);
    }
}

fn with_cursor<T>(then: impl FnOnce(&mut Option<Cursor>) -> Option<T>) -> Option<T> {
    CURSOR
        .try_with(|cursor| then(&mut *cursor.try_borrow_mut().ok()?))
        .ok()?
}

/// Goes to the scope that made an operation, and returns whether this thread has just joined the
/// pass. An operation with no number stores a gradient, and stays in the scope that computed it.
pub(crate) fn begin_operation(forward_thread: u64, number: Option<u64>) -> bool {
    WAS_REFUSED.set(false);
    // A weight with a hook of the program's has libtorch announce a quiet pass's operations too.
    if quiet::move_to(forward_thread, number).is_some() {
        return false;
    }
    let has_joined = with_cursor(|slot| {
        // An error in a hook ends a pass with no word to this thread.
        slot.take_if(|cursor| cursor.pass != PASSES.load(Relaxed));
        let is_new = slot.is_none();
        if is_new {
            *slot = Cursor::join(forward_thread);
        }
        let cursor = slot.as_mut()?;
        if let Some(number) = number {
            cursor.move_to(forward_thread, number);
            graphs::note_operations(1);
            graphs::find_witness();
        }
        Some(is_new)
    });
    has_joined == Some(true)
}

/// Whether this thread works for a pass that isn't quiet.
pub(crate) fn has_joined() -> bool {
    with_cursor(|slot| Some(slot.as_ref()?.pass == PASSES.load(Relaxed))) == Some(true)
}

pub(crate) fn note_refusal() {
    quiet::note_refusal();
    WAS_REFUSED.set(true);
}

/// Closes what this thread has open for the pass. libtorch's error reaches the caller only later, so
/// a refusal is reported here, while its scope is still open.
pub(crate) fn leave(has_failed: bool) {
    let error = (WAS_REFUSED.take() && has_failed).then_some(OUT_OF_MEMORY);
    with_cursor(|slot| slot.take().map(|mut cursor| cursor.close_all(error)));
}
