//! This thread's tape: which call of which scope made each tensor.
//!
//! candle numbers its tensors from one counter, so the counter's value at each scope boundary is
//! all that the forward pass has to note.

use crate::driver::SiteId;
use crate::{counter, unreached};
use candle_core::Tensor;
use highwater::ScopeId;
use highwater::adapter::CallId;
use std::cell::{Cell, RefCell};

/// Each call keeps its site in a driver, with the serial of the driver that knows the site.
pub(crate) type Tape = highwater::adapter::Tape<Option<(u64, SiteId)>>;

thread_local! {
    static TAPE: RefCell<Tape> = RefCell::default();
    /// How many backward passes have begun.
    static PASSES: Cell<u64> = const { Cell::new(0) };
    static OPEN_STEPS: Cell<u32> = const { Cell::new(0) };
}

/// Lends this thread's tape. `f` must not run the user's code.
#[inline]
pub(crate) fn with<R>(f: impl FnOnce(&mut Tape) -> R) -> R {
    TAPE.with_borrow_mut(f)
}

/// A call that is open on the tape.
pub(crate) struct OpenCall(CallId);

impl OpenCall {
    /// Returns `None` if the tape is full.
    pub(crate) fn new(scope: Option<ScopeId>, site: Option<(u64, SiteId)>) -> Option<Self> {
        with(|tape| tape.open(counter::now(), scope, site)).map(Self)
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        with(|tape| tape.close(self.0, counter::now()));
    }
}

/// A function from a tensor to the innermost call that was open when it was made.
pub(crate) fn owners(tape: &Tape) -> impl FnMut(&Tensor) -> Option<CallId> {
    // Neighbours in the graph mostly share their owner.
    let (mut owner, mut numbers) = (None, 0..0);
    move |tensor| {
        let number = counter::number(tensor.id());
        if !numbers.contains(&number) {
            (owner, numbers) = tape.owner_and_range(number);
        }
        owner
    }
}

/// How much this thread has done so far. While the tape is held, both numbers only rise.
pub(crate) struct Counts {
    pub(crate) calls: usize,
    pub(crate) backward_passes: u64,
}

pub(crate) fn counts() -> Counts {
    Counts {
        calls: with(|tape| tape.call_count()),
        backward_passes: PASSES.get(),
    }
}

/// Whether a step holds the tape, and will empty it.
pub(crate) fn is_in_step() -> bool {
    OPEN_STEPS.get() > 0
}

/// Keeps the tape's calls while it lives. When the last hold ends, it checks that a backward pass
/// has reached them.
pub(crate) enum Hold {
    Step,
    /// Outside a step another loss may still share this forward pass, so the calls stay on the tape.
    Backward,
}

impl Hold {
    #[must_use]
    pub(crate) fn begin(self) -> Self {
        with(Tape::hold);
        match self {
            Self::Step => OPEN_STEPS.set(OPEN_STEPS.get() + 1),
            Self::Backward => PASSES.set(PASSES.get() + 1),
        }
        self
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let missed = with(Tape::release);
        if matches!(self, Self::Step) {
            OPEN_STEPS.set(OPEN_STEPS.get() - 1);
            with(Tape::forget_ended);
        }
        unreached::check(&missed);
    }
}
