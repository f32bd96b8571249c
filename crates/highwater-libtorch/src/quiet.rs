//! Follows the backward pass of a quiet step, in which libtorch doesn't announce its operations.
//!
//! Its callback for that would cost more than all the rest of Highwater. So the shim looks up the
//! running operation whenever a block comes or goes, and calls [`move_to`] if that is a new one.
//! This happens under the allocator's lock, so nothing here takes a reading.

use crate::tapes::{self, Call, Shared};
use crate::{backward, graphs};
use highwater::ScopeId;
use highwater::adapter::QuietPass;
use highwater_runtime::ShortLock;
use std::ops::Range;

static PASS: ShortLock<Option<Pass>> = ShortLock::new(None);

struct Pass {
    scopes: QuietPass,
    /// The tape of the step's thread, and those of the threads that have run a layer again.
    tapes: Vec<(u64, Shared)>,
    /// The running operation's scope, and the thread and the numbers of its neighbours in that scope.
    owner: Option<ScopeId>,
    neighbours: (u64, Range<u64>),
    /// The layers that checkpointing is running again.
    recomputing: Vec<ScopeId>,
    /// Whether the running operation was refused a block. Its scope then stays open for the error.
    was_refused: bool,
    /// How many of the step's own operations have been found, and the range of their numbers.
    found: (u64, Range<u64>),
}

impl Pass {
    fn show(&mut self) {
        if !self.was_refused {
            (self.scopes).move_to(self.recomputing.last().copied().or(self.owner));
        }
    }
}

/// Returns false unless this thread is in a quiet step.
pub(crate) fn begin() -> bool {
    let (mut pass, Some(own)) = (PASS.lock(), tapes::own()) else {
        return false;
    };
    let Some(scopes) = pass.is_none().then(QuietPass::begin).flatten() else {
        return false;
    };
    *pass = Some(Pass {
        scopes,
        tapes: vec![own],
        owner: None,
        neighbours: (0, 0..0),
        recomputing: Vec::new(),
        was_refused: false,
        found: (0, 0..0),
    });
    true
}

pub(crate) fn end(has_failed: bool) {
    let pass = PASS.lock().take();
    if let Some(pass) = pass {
        // Operations that touch no block have gone unseen, but they have left gaps in the numbers.
        let (count, numbers) = pass.found;
        graphs::note_operations((numbers.end - numbers.start).min(4 * count));
        let is_out_of_memory = has_failed && pass.was_refused;
        (pass.scopes).end(is_out_of_memory.then_some(&backward::OUT_OF_MEMORY));
    }
}

/// Goes to the scope that made an operation. Returns `None` if that is no part of a quiet pass.
/// An operation with no number stores a gradient, and stays in the scope that computed it.
pub(crate) fn move_to(thread: u64, number: Option<u64>) -> Option<()> {
    let mut pass = PASS.lock();
    let pass = pass.as_mut()?;
    let place = pass.tapes.iter().position(|tape| tape.0 == thread)?;
    let Some(number) = number else {
        return Some(());
    };
    if place == 0 {
        let (count, numbers) = &mut pass.found;
        // The engine runs the operations with the highest numbers first.
        *numbers = number..numbers.end.max(number + 1);
        *count += 1;
    }
    graphs::find_witness();
    let is_neighbour = pass.neighbours.0 == thread && pass.neighbours.1.contains(&number);
    if std::mem::take(&mut pass.was_refused) || !is_neighbour {
        let forward = pass.tapes[place].1.lock();
        let (call, numbers) = forward.owner_and_range(number);
        pass.owner = call.and_then(|call| forward.tape.scope(call));
        pass.neighbours = (thread, numbers);
        drop(forward);
        pass.show();
    }
    Some(())
}

pub(crate) fn note_refusal() {
    if let Some(pass) = &mut *PASS.lock() {
        pass.was_refused = true;
    }
}

/// While this lives, checkpointing runs a layer forward again inside a quiet pass.
#[derive(Debug)]
pub struct Recomputation(#[expect(dead_code, reason = "it is held")] Call);

impl Recomputation {
    /// Returns `None` unless this thread works for a quiet pass.
    pub fn begin(scope: ScopeId) -> Option<Self> {
        let mut guard = PASS.lock();
        let (pass, own) = (
            guard.as_mut().filter(|_| !backward::has_joined())?,
            tapes::own()?,
        );
        if pass.tapes.iter().all(|tape| tape.0 != own.0) {
            pass.tapes.push(own);
        }
        pass.recomputing.push(scope);
        pass.was_refused = false;
        pass.show();
        drop(guard);
        Some(Self(Call::in_scope(Some(scope))))
    }
}

impl Drop for Recomputation {
    fn drop(&mut self) {
        if let Some(pass) = &mut *PASS.lock() {
            pass.recomputing.pop();
            pass.show();
        }
    }
}
