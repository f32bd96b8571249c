//! Steps, phases and scopes. Their guards can't leave their thread, so Python holds only a token.

use crate::libraries::user_line;
use highwater::adapter::enter_scope_at;
use highwater::{Guard, Phase, ScopeId};
use highwater_libtorch::{Backward, Call, Step, find_gpus};
use pyo3::prelude::*;
use std::cell::RefCell;
use std::fmt;
use std::sync::Mutex;

/// What is open beside a region's guard. It ends before the guard does.
#[expect(dead_code, reason = "the fields are held until they are dropped")]
enum Companion {
    Nothing,
    Step(Step),
    Call(Call),
    Backward(Backward),
}

#[derive(Default)]
struct Regions {
    open: Vec<(u64, Companion, Guard)>,
    last_token: u64,
}

thread_local! {
    static REGIONS: RefCell<Regions> = RefCell::default();
}

fn keep(companion: Companion, guard: Guard) -> u64 {
    REGIONS.with_borrow_mut(|regions| {
        regions.last_token += 1;
        regions.open.push((regions.last_token, companion, guard));
        regions.last_token
    })
}

fn keep_scope(guard: Guard) -> u64 {
    keep(Companion::Call(Call::of(&guard)), guard)
}

/// The core formats this only when it first sees a scope.
struct UserLine;

impl fmt::Display for UserLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&user_line().unwrap_or_default())
    }
}

fn open_scope(name: &str) -> Guard {
    highwater::imply_phase(Phase::Forward);
    enter_scope_at(name, &UserLine)
}

#[pyfunction]
pub fn enter_step() -> u64 {
    find_gpus();
    let guard = highwater::enter_step();
    keep(Companion::Step(Step::begin()), guard)
}

#[pyfunction]
pub fn enter_phase(name: &str) -> u64 {
    find_gpus();
    let phase = match name {
        "backward" => Phase::Backward,
        "optimizer" => Phase::Optimizer,
        "eval" => Phase::Eval,
        _ => Phase::Other,
    };
    let guard = highwater::enter_phase(phase);
    match phase {
        Phase::Backward => keep(Companion::Backward(Backward::begin()), guard),
        _ => keep(Companion::Nothing, guard),
    }
}

#[pyfunction]
pub fn enter_scope(name: &str) -> u64 {
    keep_scope(open_scope(name))
}

#[pyfunction]
#[pyo3(signature = (token, error = None))]
pub fn leave(token: u64, error: Option<&str>) {
    let region = REGIONS.with_borrow_mut(|regions| {
        let place = regions.open.iter().rposition(|region| region.0 == token)?;
        Some(regions.open.remove(place))
    });
    let Some((_, companion, guard)) = region else {
        return;
    };
    drop(companion);
    if let Some(error) = error {
        guard.fail(&error);
    }
}

/// The scope of one module.
#[pyclass(frozen)]
pub struct Layer {
    name: String,
    /// The scope that the module last ran in.
    scope: Mutex<Option<ScopeId>>,
}

#[pymethods]
impl Layer {
    #[new]
    fn new(name: String) -> Self {
        Self {
            name,
            scope: Mutex::default(),
        }
    }

    /// The core joins a scope's name to that of the open one, so the caller's part is left out.
    fn enter(&self, caller: &Self) -> u64 {
        let inside = self
            .name
            .strip_prefix(&caller.name)
            .and_then(|rest| rest.strip_prefix('.'));
        if self.name.is_empty() || self.name == caller.name {
            highwater::imply_phase(Phase::Forward);
            return 0;
        }
        let guard = open_scope(inside.unwrap_or(&self.name));
        if let Ok(mut scope) = self.scope.lock() {
            *scope = guard.scope_id();
        }
        keep_scope(guard)
    }

    fn enter_again(&self) -> u64 {
        // A thread that hasn't joined the backward pass has no phase to count the scope in.
        let scope = self.scope.lock().ok().and_then(|scope| *scope);
        let scope = scope.filter(|_| highwater::current_phase() == Some(Phase::Backward));
        scope.map_or(0, |scope| keep_scope(scope.enter()))
    }
}
