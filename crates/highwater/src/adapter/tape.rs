//! Which call of which scope made each of a framework's numbered things.

use crate::tracker::regions::{ScopeId, warn};
use highwater_runtime::{problem, push_and_prefetch, uncounted};
use std::collections::HashSet;
use std::ops::Range;

/// The most scope calls that one step can have on a tape.
const MAX_CALLS: usize = 1 << 18;
/// The calls that are kept at least, where no step ever ends and empties the tape.
const CALLS_WITHOUT_STEP: usize = 1 << 14;

/// One call of a scope on a [`Tape`]. It is valid while the tape is [held](Tape::hold), or the call
/// is open. Later calls are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(usize);

#[derive(Debug)]
struct Call<T> {
    scope: Option<ScopeId>,
    data: T,
    parent: Option<CallId>,
    is_reached: bool,
}

/// The numbers from `first` up to the next mark's belong to `owner`.
#[derive(Debug)]
struct Mark {
    first: u64,
    owner: Option<CallId>,
}

/// Notes a framework's counter at each boundary of the forward pass, and later tells which scope
/// owns a number.
///
/// candle numbers its tensors from one counter, and libtorch its operations. So the backward pass
/// can open each forward scope again, with no hook on any tensor. `T` is whatever else the adapter
/// wants to keep for each call.
///
/// ```
/// use highwater::adapter::Tape;
///
/// let mut tape = Tape::default();
/// let block = tape.open(10, None, "block").unwrap();
/// let attn = tape.open(12, None, "attn").unwrap();
/// tape.close(attn, 20);
/// tape.close(block, 25);
///
/// // The backward pass comes to operation 15, with nothing open: it enters `block`, then `attn`.
/// let wanted = tape.owner(15);
/// assert_eq!(tape.next_toward(None, wanted), Some(block));
/// assert_eq!(tape.next_toward(Some(block), wanted), Some(attn));
/// assert_eq!(tape.next_toward(Some(attn), wanted), None);
/// // For operation 11 it has to leave `attn`.
/// assert!(!tape.encloses(attn, tape.owner(11)) && tape.encloses(block, tape.owner(11)));
/// ```
#[derive(Debug)]
pub struct Tape<T = ()> {
    calls: Vec<Call<T>>,
    marks: Vec<Mark>,
    open: Option<CallId>,
    /// The calls that a backward pass had the chance to reach, and that nobody has checked yet.
    unchecked: Range<usize>,
    holders: usize,
    reported: HashSet<ScopeId>,
}

impl<T> Default for Tape<T> {
    fn default() -> Self {
        Self {
            calls: Vec::new(),
            marks: Vec::new(),
            open: None,
            unchecked: 0..0,
            holders: 0,
            reported: HashSet::new(),
        }
    }
}

impl<T> Tape<T> {
    /// Starts a call inside the open one. The numbers from `counter` on are its own. Returns `None`,
    /// with a warning, if the tape is full.
    pub fn open(&mut self, counter: u64, scope: Option<ScopeId>, data: T) -> Option<CallId> {
        let is_idle = self.holders == 0 && self.open.is_none();
        if self.calls.len() >= 2 * CALLS_WITHOUT_STEP && is_idle {
            self.forget_before(self.calls.len() - CALLS_WITHOUT_STEP);
        }
        if self.calls.len() >= MAX_CALLS {
            warn(
                problem::TOO_MANY_SCOPE_CALLS,
                format_args!(
                    "one step entered more than {MAX_CALLS} scopes, so the later ones aren't \
                     measured in the backward pass: put scopes around larger parts of the model"
                ),
            );
            return None;
        }
        let id = CallId(self.calls.len());
        let call = Call {
            scope,
            data,
            parent: self.open,
            is_reached: false,
        };
        uncounted(|| push_and_prefetch(&mut self.calls, call));
        self.mark(counter, Some(id));
        Some(id)
    }

    /// Ends a call. The numbers from `counter` on are its parent's.
    pub fn close(&mut self, call: CallId, counter: u64) {
        self.mark(counter, self.parent(call));
    }

    fn mark(&mut self, first: u64, owner: Option<CallId>) {
        self.open = owner;
        uncounted(|| push_and_prefetch(&mut self.marks, Mark { first, owner }));
    }

    /// The number of calls on the tape. While the tape is held, it only rises.
    pub fn call_count(&self) -> usize {
        self.calls.len()
    }

    /// The innermost call that was open when the counter gave out `number`.
    pub fn owner(&self, number: u64) -> Option<CallId> {
        self.owner_and_range(number).0
    }

    /// Like [`owner`](Self::owner), with the numbers around `number` that have the same answer.
    pub fn owner_and_range(&self, number: u64) -> (Option<CallId>, Range<u64>) {
        let next = self.marks.partition_point(|mark| mark.first <= number);
        let mark = self.marks[..next].last();
        let end = self.marks.get(next).map_or(u64::MAX, |mark| mark.first);
        (
            mark.and_then(|mark| mark.owner),
            mark.map_or(0, |mark| mark.first)..end,
        )
    }

    /// The call's scope, to [enter](ScopeId::enter) it again.
    pub fn scope(&self, call: CallId) -> Option<ScopeId> {
        self.calls.get(call.0)?.scope
    }

    /// What the adapter has kept for the call.
    pub fn data(&self, call: CallId) -> Option<&T> {
        Some(&self.calls.get(call.0)?.data)
    }

    fn parent(&self, call: CallId) -> Option<CallId> {
        self.calls.get(call.0)?.parent
    }

    fn lineage(&self, call: Option<CallId>) -> impl Iterator<Item = CallId> {
        std::iter::successors(call, |&call| self.parent(call))
    }

    /// Whether `inner` is `outer`, or lies inside it.
    pub fn encloses(&self, outer: CallId, inner: Option<CallId>) -> bool {
        self.lineage(inner).any(|call| call == outer)
    }

    /// The next call to enter on the way from `open`, which encloses `wanted`, down to `wanted`.
    /// That call counts as reached.
    pub fn next_toward(&mut self, open: Option<CallId>, wanted: Option<CallId>) -> Option<CallId> {
        let next = self
            .lineage(wanted)
            .take_while(|&call| Some(call) != open)
            .last()?;
        self.calls.get_mut(next.0)?.is_reached = true;
        Some(next)
    }

    /// Notes a finished backward pass, which could have reached all calls so far.
    pub fn expect_reached(&mut self) {
        self.unchecked.end = self.calls.len();
    }

    /// Keeps the calls, and so every [`CallId`], until [`release`](Self::release). Hold the tape for
    /// each step and for each backward pass.
    pub fn hold(&mut self) {
        self.holders += 1;
    }

    /// Undoes a [`hold`](Self::hold). After the last one, it returns the scopes that ran forward
    /// and that no backward pass reached, each only the first time.
    pub fn release(&mut self) -> Vec<ScopeId> {
        self.holders = self.holders.saturating_sub(1);
        if self.holders > 0 {
            return Vec::new();
        }
        let calls = &self.calls[self.unchecked.clone()];
        self.unchecked.start = self.unchecked.end;
        let reported = &mut self.reported;
        uncounted(|| {
            let scopes = |is_reached| {
                calls
                    .iter()
                    .filter(move |call| call.is_reached == is_reached)
                    .flat_map(|call| call.scope)
            };
            let mut missed: Vec<_> = scopes(false)
                .filter(|scope| !reported.contains(scope))
                .collect();
            if !missed.is_empty() {
                // A module may also run for a target or a metric, beside the call that trains it.
                let reached: HashSet<_> = scopes(true).collect();
                missed.retain(|scope| !reached.contains(scope) && reported.insert(*scope));
            }
            missed
        })
    }

    /// Forgets the calls that have ended, unless the tape is held. Call it after each step.
    pub fn forget_ended(&mut self) {
        match self.open {
            _ if self.holders > 0 => {}
            None => self.forget_before(self.calls.len()),
            // A scope may last for a whole epoch.
            Some(open) => {
                self.calls.truncate(open.0 + 1);
                if let Some(own) = self.marks.iter().position(|mark| mark.owner == Some(open)) {
                    self.marks.truncate(own + 1);
                }
                self.unchecked = open.0 + 1..open.0 + 1;
            }
        }
    }

    /// Numbers the remaining calls anew, so nobody may hold a `CallId`.
    fn forget_before(&mut self, first: usize) {
        let renumber = |call: Option<CallId>| call?.0.checked_sub(first).map(CallId);
        self.calls.drain(..first);
        for call in &mut self.calls {
            call.parent = renumber(call.parent);
        }
        let old = self
            .marks
            .iter()
            .take_while(|mark| mark.owner != Some(CallId(first)));
        self.marks.drain(..old.count());
        for mark in &mut self.marks {
            mark.owner = renumber(mark.owner);
        }
        let Range { start, end } = self.unchecked;
        self.unchecked = start.saturating_sub(first)..end.saturating_sub(first);
    }
}
