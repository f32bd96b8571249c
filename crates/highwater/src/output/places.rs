//! Looks up the names, source lines and shapes that one status needs.

use crate::accounting::books::Books;
use crate::findings::evidence::Places;
use crate::source::backtrace::{Source, StackId, source_of, unload_debug_info};
use highwater_runtime::Lock;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The program's symbols stay loaded for so long after the last new stack.
const KEEP_LOADED: Duration = Duration::from_secs(10);

const LINES_HINT: &str = "Sources name functions, because the program has no line tables. For files \
    and lines, set `debug = \"line-tables-only\"` in its profile in Cargo.toml.";

/// The sources that a tracker has resolved.
#[derive(Default)]
pub(super) struct Sources {
    known: Lock<BTreeMap<StackId, Option<Source>>>,
    last_resolved: Lock<Option<Instant>>,
}

impl Sources {
    /// Frees the program's symbols if no new stack has needed them lately.
    pub fn unload_if_idle(&self) {
        let idle = (self.last_resolved.lock()).take_if(|last| last.elapsed() > KEEP_LOADED);
        if idle.is_some() {
            unload_debug_info();
        }
    }
}

pub(super) struct Lookup<'a> {
    books: &'a Books,
    sources: &'a Sources,
    /// From then on, only sources that are known already are given.
    deadline: Instant,
    has_lacked_line: Cell<bool>,
}

impl<'a> Lookup<'a> {
    /// Resolves new stacks for at most about `patience`. A later status takes up the rest.
    pub fn new(books: &'a Books, sources: &'a Sources, patience: Duration) -> Self {
        Self {
            books,
            sources,
            deadline: Instant::now() + patience,
            has_lacked_line: false.into(),
        }
    }

    /// How to get source lines, if a source since the last call had none.
    pub fn take_hint(&self) -> Option<String> {
        self.has_lacked_line.take().then(|| LINES_HINT.to_owned())
    }
}

impl Places for Lookup<'_> {
    fn path(&self, scope: u32) -> Option<String> {
        Some(self.books.names.get(scope)?.path.clone())
    }

    fn scope_source(&self, scope: u32) -> Option<String> {
        self.books.names.get(scope)?.source.clone()
    }

    fn source(&self, stack: StackId) -> Option<String> {
        let known = self.sources.known.lock().get(&stack).cloned();
        let source = known.or_else(|| {
            // No lock is held meanwhile, so a status that is in a hurry never waits for this one.
            let source = (Instant::now() < self.deadline).then(|| source_of(stack))?;
            self.sources.known.lock().insert(stack, source.clone());
            *self.sources.last_resolved.lock() = Some(Instant::now());
            Some(source)
        })??;
        (self.has_lacked_line).set(self.has_lacked_line.get() || !source.has_line);
        Some(source.place)
    }

    fn tensor(&self, bytes: u64) -> Option<String> {
        self.books.shapes.lock().get(bytes)
    }
}
