//! Notes which scope made each operation. libtorch numbers operations on each thread apart, so
//! each thread has a tape of its own.

use crate::allocators;
use crate::ffi::SHIM;
use highwater::adapter::{CallId, Context, Tape};
use highwater::{Guard, ScopeId};
use highwater_runtime::ShortLock;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// One thread's forward pass, as the engine's threads find it.
#[derive(Default)]
pub(crate) struct Forward {
    pub tape: Tape,
    /// What the thread has open while it waits for a backward pass.
    pub backward: Option<Context>,
}

impl Forward {
    /// The call that made an operation, and the numbers that are sure to have the same answer.
    pub fn owner_and_range(&self, number: u64) -> (Option<CallId>, Range<u64>) {
        let (owner, numbers) = self.tape.owner_and_range(number);
        // The last range has no end yet, and checkpointing may still add calls to it.
        (
            owner,
            if numbers.end == u64::MAX {
                0..0
            } else {
                numbers
            },
        )
    }
}

pub(crate) type Shared = Arc<ShortLock<Forward>>;

/// By libtorch's number for the thread.
static THREADS: ShortLock<Vec<(u64, Weak<ShortLock<Forward>>)>> = ShortLock::new(Vec::new());

thread_local! {
    static OWN: Shared = enroll();
}

fn enroll() -> Shared {
    let (own, mut threads) = (Shared::default(), THREADS.lock());
    threads.retain(|(_, other)| other.strong_count() > 0);
    threads.extend(
        SHIM.get()
            .map(|shim| ((shim.this_thread)(), Arc::downgrade(&own))),
    );
    own
}

pub(crate) fn of_thread(thread: u64) -> Option<Shared> {
    let threads = THREADS.lock();
    threads
        .iter()
        .find(|(other, _)| *other == thread)?
        .1
        .upgrade()
}

/// This thread's number and its forward pass.
pub(crate) fn own() -> Option<(u64, Shared)> {
    let shim = SHIM.get().filter(|_| highwater::is_active())?;
    Some(((shim.this_thread)(), OWN.try_with(Arc::clone).ok()?))
}

/// Opens this thread's forward pass, with the number that its next operation will get. A forked
/// child has no tracker, and so never waits for a lock that one of its parent's threads held.
pub(crate) fn with_own<T>(then: impl FnOnce(&mut Forward, u64) -> T) -> Option<T> {
    let shim = SHIM.get().filter(|_| highwater::is_active())?;
    OWN.try_with(|own| then(&mut own.lock(), (shim.next_number)()))
        .ok()
}

/// While this lives, the operations that this thread makes belong to a scope. The backward pass
/// enters that scope again when it comes to them.
#[derive(Debug)]
pub struct Call(Option<CallId>, PhantomData<*const ()>);

impl Call {
    /// Begins a call of the scope that `guard` has just opened.
    pub fn of(guard: &Guard) -> Self {
        Self::of_scope(guard.scope_id())
    }

    /// Like [`of`](Self::of), for a caller that knows the scope.
    pub fn of_scope(scope: Option<ScopeId>) -> Self {
        allocators::read_if_record();
        Self::in_scope(scope)
    }

    pub(crate) fn in_scope(scope: Option<ScopeId>) -> Self {
        let call = with_own(|own, number| own.tape.open(number, scope, ()));
        Self(call.flatten(), PhantomData)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        allocators::read_if_record();
        if let Some(call) = self.0 {
            with_own(|own, number| own.tape.close(call, number));
        }
    }
}
