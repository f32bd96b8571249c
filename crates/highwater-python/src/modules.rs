//! The modules that have names, and the scopes of their calls. A module's key is its Python `id`.

use crate::regions::{Caller, caller, keep_again, keep_call, open_scope};
use crate::text::Text;
use foldhash::fast::FixedState;
use highwater::adapter::enter_child;
use highwater::{Guard, Phase, ScopeId};
use highwater_runtime::{ShortGuard, ShortLock};
use pyo3::prelude::*;
use std::collections::HashMap;

struct Layer {
    name: Box<str>,
    /// A compiled module's own layers run only after a graph break, and are no scopes.
    is_compiled: bool,
    /// The scope that the module last ran in, and the key of the module that called it.
    scope: Option<ScopeId>,
    caller: usize,
}

type Layers = HashMap<usize, Layer, FixedState>;

/// No Python runs under this lock, so a fork, which needs the GIL, never finds it taken.
fn layers() -> ShortGuard<'static, Layers> {
    static LAYERS: ShortLock<Layers> =
        ShortLock::new(HashMap::with_hasher(FixedState::with_seed(0)));
    LAYERS.lock()
}

pub fn is_named(key: usize) -> bool {
    layers().contains_key(&key)
}

/// Gives a module its name, until this is dropped. No Python runs then, so nothing can interrupt it.
#[pyclass(frozen)]
pub struct ModuleName(usize);

#[pymethods]
impl ModuleName {
    #[new]
    fn new(key: usize) -> Self {
        Self(key)
    }

    fn set(&self, name: Text, is_compiled: bool) {
        let layer = Layer {
            name: Box::from(&*name),
            is_compiled,
            scope: None,
            caller: 0,
        };
        layers().insert(self.0, layer);
    }
}

impl Drop for ModuleName {
    fn drop(&mut self) {
        layers().remove(&self.0);
    }
}

/// How a module's call goes on.
pub enum Route {
    /// It is no scope.
    Plain,
    /// No measured module has made it, so it may mean something for the loop.
    Outside,
    /// It is a scope, which this token leaves.
    Entered(u64),
}

pub fn begin_call(key: usize) -> Route {
    let Some(caller) = caller() else {
        return Route::Outside;
    };
    let token = match caller {
        Caller { is_again: true, .. } => enter_again(key),
        _ if caller.is_compiled => None,
        _ => enter(key, caller),
    };
    token.map_or(Route::Plain, Route::Entered)
}

#[pyfunction]
pub fn enter_inner_module(key: usize) {
    begin_call(key);
}

/// Returns `None` for a module that has no name.
fn enter(key: usize, caller: Caller) -> Option<u64> {
    let mut layers = layers();
    let mut layer = layers.get_mut(&key)?;
    highwater::imply_phase(Phase::Forward);
    let known = layer.scope.filter(|_| layer.caller == caller.key);
    let mut guard = known.and_then(enter_child).map(|guard| (guard, known));
    if guard.is_none() {
        let outer = layers.get(&caller.key).map_or("", |outer| &outer.name);
        guard = open_layer(&layers.get(&key)?.name, outer);
        layer = layers.get_mut(&key)?;
        if let Some((_, Some(scope))) = guard {
            (layer.scope, layer.caller) = (Some(scope), caller.key);
        }
    }
    let own = Caller {
        key,
        is_compiled: layer.is_compiled,
        is_again: false,
    };
    Some(keep_call(guard, Some(own)))
}

/// The core joins a scope's name to that of the open one, so the caller's part is left out.
fn open_layer(name: &str, caller: &str) -> Option<(Guard, Option<ScopeId>)> {
    if name.is_empty() || name == caller {
        return None;
    }
    let inside = name
        .strip_prefix(caller)
        .and_then(|rest| rest.strip_prefix('.'));
    Some(open_scope(inside.unwrap_or(name)))
}

#[pyfunction]
pub fn enter_module(key: usize, kind: Text) {
    enter_outermost(key, &kind);
}

pub fn enter_outermost(key: usize, kind: &str) {
    let outside = Caller::default();
    if enter(key, outside).is_none() {
        keep_call(open_layer(kind, ""), Some(outside));
    }
}

#[pyfunction]
pub fn enter_module_again(key: usize) {
    enter_again(key);
}

fn enter_again(key: usize) -> Option<u64> {
    let scope = layers().get(&key)?.scope?;
    let module = Caller {
        is_again: true,
        ..Caller::default()
    };
    keep_again(scope, module)
}
