//! This thread's tape: which call of which scope made each tensor.
//!
//! candle numbers its tensors from one counter, so the counter's value at each scope boundary is
//! all that the forward pass has to note.

use crate::driver::SiteId;
use candle_core::{DType, Device, Tensor, TensorId, Var};
use highwater::ScopeId;
use highwater::adapter::{CallId, uncounted};
use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};

/// Each call keeps its site in a driver, with the serial of the driver that knows the site.
pub(crate) type Tape = highwater::adapter::Tape<Option<(u64, SiteId)>>;

thread_local! {
    static TAPE: RefCell<Tape> = RefCell::default();
    /// The backward passes that have begun.
    static PASSES: Cell<u64> = const { Cell::new(0) };
    static SCALAR: Option<Var> = Var::zeros((), DType::U8, &Device::Cpu).ok();
}

/// Lends this thread's tape. `f` must not run the user's code.
pub(crate) fn with<R>(f: impl FnOnce(&mut Tape) -> R) -> R {
    TAPE.with_borrow_mut(f)
}

/// The counter's value for this tensor, which `TensorId` gives only to a hasher.
pub(crate) fn number(id: TensorId) -> u64 {
    struct Capture(usize);

    impl Hasher for Capture {
        fn finish(&self) -> u64 {
            self.0 as u64
        }

        fn write(&mut self, _: &[u8]) {}

        fn write_usize(&mut self, number: usize) {
            self.0 = number;
        }
    }

    let mut capture = Capture(0);
    id.hash(&mut capture);
    capture.finish()
}

/// The counter's value now. A view of a scalar is the cheapest tensor to make.
fn counter() -> u64 {
    let view = |scalar: &Option<Var>| Some(number(scalar.as_ref()?.detach().id()));
    uncounted(|| SCALAR.with(view)).unwrap_or(0)
}

/// A call that is open on the tape.
pub(crate) struct OpenCall(CallId);

impl OpenCall {
    /// Returns `None` if the tape is full.
    pub(crate) fn new(scope: Option<ScopeId>, site: Option<(u64, SiteId)>) -> Option<Self> {
        with(|tape| tape.open(counter(), scope, site)).map(Self)
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        with(|tape| tape.close(self.0, counter()));
    }
}

/// A function from a tensor to the innermost call that was open when it was made.
pub(crate) fn owners(tape: &Tape) -> impl FnMut(&Tensor) -> Option<CallId> {
    // Neighbours in the graph mostly share their owner.
    let (mut owner, mut numbers) = (None, 0..0);
    move |tensor| {
        let number = number(tensor.id());
        if !numbers.contains(&number) {
            (owner, numbers) = tape.owner_and_range(number);
        }
        owner
    }
}

/// The calls and the backward passes so far. While the tape is held, they only rise.
pub(crate) fn counts() -> (usize, u64) {
    (with(|tape| tape.call_count()), PASSES.get())
}

/// Keeps the tape's calls while it lives. The last one to go checks that backward reached them.
pub(crate) enum Hold {
    Step,
    /// Outside a step another loss may still share this forward pass, so the calls stay.
    Backward,
}

impl Hold {
    #[must_use]
    pub(crate) fn begin(self) -> Self {
        with(Tape::hold);
        PASSES.set(PASSES.get() + u64::from(matches!(self, Self::Backward)));
        self
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let missed = with(Tape::release);
        if matches!(self, Self::Step) {
            with(Tape::forget_ended);
        }
        let Some(last) = missed.last() else { return };
        highwater::warn(
            "backward_unreached",
            format_args!(
                "the backward pass didn't reach {} scope(s) that ran forward, the last of them \
                 {:?}, so their weights get no gradient. That is expected of frozen layers and \
                 unused outputs. Otherwise look for `detach` or one of candle's fused operations \
                 (LayerNorm, RmsNorm, softmax_last_dim), which have no backward: use the `_slow` \
                 functions in candle_nn::ops, or `softmax`",
                missed.len(),
                last.path().unwrap_or_default(),
            ),
        );
    }
}
