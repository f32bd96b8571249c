//! Scope paths, numbered so that a boundary handles no strings.

use super::position::{Position, ROOT};
use hashbrown::HashTable;
use highwater_runtime::Lock;
use highwater_status::last_state::{MAX_PATH_BYTES, PackedPath};
use highwater_status::{Location, build};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

pub(crate) const MAX_NAMES: usize = 16_384;

#[derive(Debug, Default)]
pub(crate) struct ScopeName {
    pub id: u32,
    /// The scope that was open when this one was first entered.
    pub parent: u32,
    pub path: String,
    pub depth: u32,
    pub packed: PackedPath,
    /// The last part of the path.
    pub part: String,
    /// Where the program first opened the scope, as `path:line`.
    pub source: Option<String>,
}

#[derive(Debug, Default)]
struct Known {
    /// Name `id` is at `id - 1`.
    list: Vec<Arc<ScopeName>>,
    /// By what the metric labels hold, so that `a.b` + `c` and `a` + `b.c` are one series.
    ids: BTreeMap<(u32, String), u32>,
    /// The classes of layers, by their paths.
    classes: BTreeMap<String, String>,
}

/// All of a tracker's paths.
#[derive(Debug, Default)]
pub(crate) struct ScopeNames(Lock<Known>);

impl ScopeNames {
    pub fn get(&self, id: u32) -> Option<Arc<ScopeName>> {
        let index = (id as usize).checked_sub(1)?;
        self.0.lock().list.get(index).cloned()
    }

    pub fn set_class(&self, path: &str, class: &str) {
        let classes = &mut self.0.lock().classes;
        if classes.len() < MAX_NAMES && path.len().max(class.len()) <= MAX_PATH_BYTES {
            classes.insert(path.to_owned(), class.to_owned());
        }
    }

    pub fn class(&self, path: &str) -> Option<String> {
        self.0.lock().classes.get(path).cloned()
    }

    pub fn locate(&self, position: Position) -> Location {
        let scope = self
            .get(position.scope)
            .map(|name| name.path.clone())
            .unwrap_or_default();
        build!(Location {
            class: self.class(&scope),
            scope,
            phase: position.phase
        })
    }

    fn intern(
        &self,
        parent: Option<&ScopeName>,
        part: &str,
        source: &dyn Display,
    ) -> Option<Arc<ScopeName>> {
        let part = if part.is_empty() { "_" } else { part };
        let (depth, mut path) = match parent {
            Some(parent) => (parent.depth + 1, format!("{}.{part}", parent.path)),
            None => (0, part.to_owned()),
        };
        path.truncate(path.floor_char_boundary(MAX_PATH_BYTES));
        let key = (depth, path);
        let mut source = source.to_string();
        source.truncate(source.floor_char_boundary(MAX_PATH_BYTES));
        let mut known = self.0.lock();
        if let Some(&id) = known.ids.get(&key) {
            return known.list.get(id as usize - 1).cloned();
        }
        if known.list.len() == MAX_NAMES {
            return None;
        }
        let id = known.list.len() as u32 + 1;
        let name = Arc::new(ScopeName {
            id,
            parent: parent.map_or(ROOT, |parent| parent.id),
            path: key.1.clone(),
            depth,
            packed: PackedPath::new(&key.1),
            part: part.to_owned(),
            source: Some(source).filter(|source| !source.is_empty()),
        });
        known.list.push(Arc::clone(&name));
        known.ids.insert(key, id);
        Some(name)
    }
}

#[derive(Debug)]
struct Child {
    parent: u32,
    part: Box<str>,
    id: u32,
}

/// A name, with copies of what a boundary needs of it. In a real step a boundary finds the caches
/// cold, so each pointer that it follows costs as much as all its arithmetic.
#[derive(Clone, Debug)]
struct Cached {
    packed: PackedPath,
    parent: u32,
    path_depth: u16,
    name: Arc<ScopeName>,
}

/// One thread's view of the [`ScopeNames`], which takes no lock for a path that it has seen.
#[derive(Debug, Default)]
pub(crate) struct NameCache {
    children: HashTable<Child>,
    by_id: Vec<Option<Cached>>,
}

impl NameCache {
    /// The number of the scope `part` inside `parent`; `None` once there are too many paths.
    #[inline]
    pub fn child(
        &mut self,
        names: &ScopeNames,
        parent: u32,
        part: &str,
        source: &dyn Display,
    ) -> Option<u32> {
        let part = &part[..part.floor_char_boundary(MAX_PATH_BYTES)];
        let is_it = |child: &Child| child.parent == parent && *child.part == *part;
        match self.children.find(hash(parent, part), is_it) {
            Some(child) => Some(child.id),
            None => self.learn_child(names, parent, part, source),
        }
    }

    #[cold]
    fn learn_child(
        &mut self,
        names: &ScopeNames,
        parent: u32,
        part: &str,
        source: &dyn Display,
    ) -> Option<u32> {
        let id = self.keep(names.intern(self.get(parent), part, source)?);
        // Names that are cut to the same path could else fill this without end.
        if self.children.len() < 2 * MAX_NAMES {
            let child = Child {
                parent,
                part: part.into(),
                id,
            };
            self.children
                .insert_unique(hash(parent, part), child, |c| hash(c.parent, &c.part));
        }
        Some(id)
    }

    /// Makes sure that [`get`](Self::get) knows `id`, which another thread may have made. Returns
    /// how many scopes make up its path.
    #[inline]
    pub fn learn(&mut self, names: &ScopeNames, id: u32) -> Option<u16> {
        if self.cached(id).is_none() {
            self.keep(names.get(id)?);
        }
        Some(self.cached(id)?.path_depth)
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<&ScopeName> {
        Some(&self.cached(id)?.name)
    }

    #[inline]
    pub fn packed(&self, id: u32) -> Option<&PackedPath> {
        Some(&self.cached(id)?.packed)
    }

    #[inline]
    pub fn parent(&self, id: u32) -> Option<u32> {
        Some(self.cached(id)?.parent)
    }

    #[inline]
    fn cached(&self, id: u32) -> Option<&Cached> {
        self.by_id.get(id as usize)?.as_ref()
    }

    fn keep(&mut self, name: Arc<ScopeName>) -> u32 {
        let id = name.id;
        if self.by_id.len() <= id as usize {
            self.by_id.resize(id as usize + 1, None);
        }
        self.by_id[id as usize] = Some(Cached {
            packed: name.packed.clone(),
            parent: name.parent,
            path_depth: (name.depth + 1).try_into().unwrap_or(u16::MAX),
            name,
        });
        id
    }
}

#[inline]
fn hash(parent: u32, part: &str) -> u64 {
    let mut hasher = foldhash::fast::FixedState::with_seed(parent.into()).build_hasher();
    hasher.write(part.as_bytes());
    hasher.finish()
}
