//! Looks up the source lines that one status needs.

use crate::source::backtrace::{Calls, Source, StackId, calls_of, source_of, unload_debug_info};
use highwater_runtime::{Lock, spawn_background};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// The program's symbols stay loaded for so long after the last new stack.
const KEEP_LOADED: Duration = Duration::from_secs(10);

const LINES_HINT: &str = "Sources name functions, because the program has no line tables. For files \
    and lines, set `debug = \"line-tables-only\"` in its profile in Cargo.toml.";

/// The sources that a tracker has resolved.
#[derive(Default)]
pub(super) struct Sources {
    known: Lock<BTreeMap<StackId, Option<Source>>>,
    calls: Lock<BTreeMap<StackId, Option<Calls>>>,
    last_resolved: Lock<Option<Instant>>,
}

impl Sources {
    /// Has the stacks resolved that aren't yet, and waits for that until the deadline.
    fn resolve(self: &Arc<Self>, mut stacks: BTreeSet<StackId>, deadline: Instant) {
        let known = self.known.lock();
        stacks.retain(|stack| !known.contains_key(stack));
        drop(known);
        if stacks.is_empty() {
            return;
        }
        self.in_background(deadline, move |this| {
            for stack in stacks {
                let source = source_of(stack);
                this.known.lock().insert(stack, source);
            }
        });
    }

    /// Reading a large program's line tables can take seconds, so another thread does it, and keeps
    /// its results for later.
    fn in_background(
        self: &Arc<Self>,
        deadline: Instant,
        work: impl FnOnce(&Self) + Send + 'static,
    ) {
        let (this, (sender, done)) = (Arc::clone(self), mpsc::channel());
        let resolve = move || {
            work(&this);
            *this.last_resolved.lock() = Some(Instant::now());
            let _ = sender.send(());
        };
        if spawn_background("highwater-lines", resolve).is_ok() {
            let _ = done.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }

    fn get(&self, stack: StackId) -> Option<Source> {
        self.known.lock().get(&stack)?.clone()
    }

    /// Frees the program's symbols if no new stack has needed them lately.
    pub fn unload_if_idle(&self) {
        let idle = (self.last_resolved.lock()).take_if(|last| last.elapsed() > KEEP_LOADED);
        if idle.is_some() {
            unload_debug_info();
        }
    }
}

pub(super) struct Lookup<'a> {
    sources: &'a Arc<Sources>,
    /// From then on, only sources that are known already are given.
    deadline: Instant,
    is_last: bool,
    has_lacked_line: Cell<bool>,
}

impl<'a> Lookup<'a> {
    /// Resolves new stacks for at most `patience`. A later status takes up the rest.
    pub fn new(sources: &'a Arc<Sources>, patience: Duration, is_last: bool) -> Self {
        Self {
            sources,
            deadline: Instant::now() + patience,
            is_last,
            has_lacked_line: false.into(),
        }
    }

    /// How to get source lines, if a source since the last call had none.
    pub fn take_hint(&self) -> Option<String> {
        self.has_lacked_line.take().then(|| LINES_HINT.to_owned())
    }

    /// The user's code in a stack trace.
    pub fn source(&self, stack: StackId) -> Option<String> {
        if Instant::now() < self.deadline {
            self.sources.resolve([stack].into(), self.deadline);
        }
        let source = self.sources.get(stack)?;
        (self.has_lacked_line).set(self.has_lacked_line.get() || !source.has_line);
        Some(source.place)
    }

    /// All of the user's calls in a native stack trace.
    pub fn calls(&self, stack: StackId) -> Option<Calls> {
        if Instant::now() < self.deadline && !self.sources.calls.lock().contains_key(&stack) {
            self.sources.in_background(self.deadline, move |sources| {
                let calls = calls_of(stack);
                sources.calls.lock().insert(stack, calls);
            });
        }
        self.sources.calls.lock().get(&stack)?.clone()
    }

    /// Has the stacks of the traces resolved. They are many, so only the last status waits for them,
    /// and the others leave one thread at work.
    pub fn resolve_for_evidence(&self, stacks: BTreeSet<StackId>) {
        if self.is_last {
            self.sources.resolve(stacks, self.deadline);
        } else if Arc::strong_count(self.sources) == 1 {
            self.sources.resolve(stacks, Instant::now());
        }
    }

    /// Like [`source`](Self::source), if the stack has been resolved.
    pub fn known_source(&self, stack: StackId) -> Option<String> {
        Some(self.sources.get(stack)?.place)
    }
}
