//! Scope paths, numbered so that a boundary handles no strings.

use crate::Phase;
use crate::own::{Own, lock};
use crate::status::Location;
use hashbrown::HashTable;
use highwater_runtime::Uncounted;
use highwater_status::black_box::{MAX_PATH_BYTES, PackedPath};
use highwater_status::build;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::sync::{Arc, Mutex};

pub(crate) const MAX_NAMES: usize = 16_384;
/// The number of the empty path, outside all scopes.
pub(crate) const ROOT: u32 = 0;

/// A [`Location`] by number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spot {
    pub scope: u32,
    pub phase: Phase,
}

/// An open region, and its step.
pub(crate) type Open = (Spot, Option<u64>);

#[derive(Debug, Default)]
pub(crate) struct Name {
    pub id: u32,
    pub path: String,
    pub depth: u32,
    pub packed: PackedPath,
}

#[derive(Debug, Default)]
struct Known {
    /// Name `id` is at `id - 1`.
    list: Vec<Arc<Name>>,
    /// By what the metric labels hold, so that `a.b` + `c` and `a` + `b.c` are one series.
    ids: BTreeMap<(u32, String), u32>,
}

/// All of a tracker's paths.
#[derive(Debug, Default)]
pub(crate) struct Names(Mutex<Own<Known>>);

impl Names {
    pub fn get(&self, id: u32) -> Option<Arc<Name>> {
        lock(&self.0)
            .list
            .get((id as usize).checked_sub(1)?)
            .cloned()
    }

    pub fn locate(&self, spot: Spot) -> Location {
        let scope = self
            .get(spot.scope)
            .map(|name| name.path.clone())
            .unwrap_or_default();
        build!(Location {
            scope,
            phase: spot.phase
        })
    }

    fn intern(&self, parent: Option<&Name>, part: &str) -> Option<Arc<Name>> {
        let part = if part.is_empty() { "_" } else { part };
        let (depth, mut path) = match parent {
            Some(parent) => (parent.depth + 1, format!("{}.{part}", parent.path)),
            None => (0, part.to_owned()),
        };
        path.truncate(path.floor_char_boundary(MAX_PATH_BYTES));
        let key = (depth, path);
        let mut known = lock(&self.0);
        if let Some(&id) = known.ids.get(&key) {
            return known.list.get(id as usize - 1).cloned();
        }
        if known.list.len() == MAX_NAMES {
            return None;
        }
        let id = known.list.len() as u32 + 1;
        let name = Arc::new(Name {
            id,
            path: key.1.clone(),
            depth,
            packed: PackedPath::new(&key.1),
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

/// One thread's view of the [`Names`], which takes no lock for a path that it has seen.
#[derive(Debug, Default)]
pub(crate) struct Cache {
    children: Own<HashTable<Child>>,
    by_id: Own<Vec<Option<Arc<Name>>>>,
}

impl Cache {
    /// The number of the scope `part` inside `parent`; `None` once there are too many paths.
    #[inline]
    pub fn child(&mut self, names: &Names, parent: u32, part: &str) -> Option<u32> {
        let part = &part[..part.floor_char_boundary(MAX_PATH_BYTES)];
        let is_it = |child: &Child| child.parent == parent && *child.part == *part;
        match self.children.find(hash(parent, part), is_it) {
            Some(child) => Some(child.id),
            None => self.learn_child(names, parent, part),
        }
    }

    #[cold]
    fn learn_child(&mut self, names: &Names, parent: u32, part: &str) -> Option<u32> {
        let _own = Uncounted::begin();
        let id = self.keep(names.intern(self.get(parent), part)?);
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

    /// Makes sure that [`get`](Self::get) knows `id`, which another thread may have made.
    #[inline]
    pub fn learn(&mut self, names: &Names, id: u32) -> Option<u32> {
        if self.get(id).is_some() {
            return Some(id);
        }
        let _own = Uncounted::begin();
        Some(self.keep(names.get(id)?))
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<&Name> {
        self.by_id.get(id as usize)?.as_deref()
    }

    fn keep(&mut self, name: Arc<Name>) -> u32 {
        let id = name.id;
        if self.by_id.len() <= id as usize {
            self.by_id.resize(id as usize + 1, None);
        }
        self.by_id[id as usize] = Some(name);
        id
    }
}

#[inline]
fn hash(parent: u32, part: &str) -> u64 {
    let mut hasher = foldhash::fast::FixedState::with_seed(parent.into()).build_hasher();
    hasher.write(part.as_bytes());
    hasher.finish()
}
