//! Which regions are open on each thread of a recording or a trace, and what they are called.
//!
//! Events can be missing, so a region's end may have no beginning, and its beginning no end.

use crate::rows::{self, ROOT, UNSCOPED};
use crate::summary::{Position, Stretch, place_name};
use highwater_status::Phase;
use highwater_status::recording::{Enter, Leave, Name, Region};
use std::collections::HashMap;

/// The most regions that are open on all threads. It bounds the search for an end's beginning.
const MAX_OPEN: usize = 4096;

/// A file has too many regions open.
#[derive(Debug, thiserror::Error)]
#[error("it has more scopes open at once than the limit of {MAX_OPEN}")]
pub struct TooManyOpen;

/// Tells a step, a phase or a scope from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegionKey {
    pub region: Region,
    pub phase: Phase,
    pub scope: Option<u32>,
}

impl RegionKey {
    pub const STEP: Self = Self {
        region: Region::Step,
        phase: Phase::Other,
        scope: None,
    };

    pub fn new(region: Region, phase: Phase, scope: Option<u32>) -> Self {
        match region {
            Region::Step => Self::STEP,
            _ => Self {
                region,
                phase,
                scope: scope.filter(|_| region == Region::Scope),
            },
        }
    }

    pub(crate) fn row(self) -> rows::Position {
        rows::Position {
            // A file numbers its scopes from 0, which stands for no scope in a row.
            scope: (self.scope).map_or(ROOT, |id| id.saturating_add(1).min(UNSCOPED - 1)),
            phase: self.phase,
        }
    }
}

impl From<&Enter> for RegionKey {
    fn from(enter: &Enter) -> Self {
        Self::new(enter.region, enter.phase, enter.scope)
    }
}

impl From<&Leave> for RegionKey {
    fn from(leave: &Leave) -> Self {
        Self::new(leave.region, leave.phase, leave.scope)
    }
}

/// A region that has begun, with whatever its reader keeps about it.
#[derive(Clone, Copy)]
pub struct OpenRegion<T> {
    pub thread: u32,
    pub key: RegionKey,
    pub since: u64,
    pub state: T,
}

/// The open regions of all threads, oldest first.
pub struct Nesting<T>(Vec<OpenRegion<T>>);

impl<T> Default for Nesting<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> Nesting<T> {
    pub fn enter(&mut self, region: OpenRegion<T>) -> Result<(), TooManyOpen> {
        if self.0.len() == MAX_OPEN {
            return Err(TooManyOpen);
        }
        self.0.push(region);
        Ok(())
    }

    /// Closes a thread's innermost region with this key, and the thread's regions inside it.
    /// If the region was open, it gives the region and the number that were closed.
    pub fn leave(&mut self, thread: u32, key: RegionKey) -> Option<(OpenRegion<T>, usize)> {
        let found = self.position(thread, key)?;
        let region = self.0[found];
        let closed = self.0.extract_if(found.., |open| open.thread == thread);
        Some((region, closed.count()))
    }

    pub fn is_open(&self, thread: u32, key: RegionKey) -> bool {
        self.position(thread, key).is_some()
    }

    fn position(&self, thread: u32, key: RegionKey) -> Option<usize> {
        (self.0.iter()).rposition(|open| open.thread == thread && open.key == key)
    }

    pub fn innermost(&mut self, thread: u32) -> Option<&mut OpenRegion<T>> {
        self.0.iter_mut().rfind(|open| open.thread == thread)
    }

    pub(crate) fn all(&mut self) -> &mut [OpenRegion<T>] {
        &mut self.0
    }
}

/// The paths of a recording's scopes.
#[derive(Default)]
pub struct Names(HashMap<u32, Name>);

impl Names {
    pub fn add(&mut self, name: Name) {
        self.0.insert(name.id, name);
    }

    pub fn path(&self, key: RegionKey) -> Option<String> {
        key.scope.map(|id| self.of_scope(id))
    }

    pub fn of_scope(&self, id: u32) -> String {
        let name = self.0.get(&id);
        name.map_or_else(|| format!("(scope {id})"), |name| name.path.clone())
    }

    pub fn depth(&self, key: RegionKey) -> u32 {
        let name = key.scope.and_then(|id| self.0.get(&id));
        name.map_or(0, |name| name.depth)
    }

    /// The path of the outermost scope around this one, or its own.
    pub fn outermost(&self, key: RegionKey) -> Option<String> {
        let path = self.path(key)?;
        let encloses = |name: &&Name| {
            let rest = path.strip_prefix(&name.path);
            name.depth == 0 && rest.is_some_and(|rest| rest.starts_with('.'))
        };
        let outer = self
            .0
            .values()
            .filter(encloses)
            .max_by_key(|name| name.path.len());
        Some(outer.map_or_else(|| path.clone(), |name| name.path.clone()))
    }

    /// The phase and the scope in words, such as `forward attn`.
    pub fn describe(&self, key: RegionKey) -> Option<String> {
        place_name(Some(key.phase), self.path(key).as_deref())
    }

    pub fn position(&self, stretch: Stretch, key: RegionKey) -> Position {
        Position {
            class: None,
            stretch,
            phase: Some(key.phase),
            scope: self.path(key),
        }
    }
}
