//! Steps, phases and scopes. Their guards can't leave their thread, so Python holds only a token.

use crate::libraries::user_line;
use crate::text::Text;
use highwater::adapter::enter_scope_at;
use highwater::{Guard, Phase, ScopeId};
use highwater_libtorch::{Backward, Call, KeptBlocks, Recomputation, Step, find_gpus};
use pyo3::prelude::*;
use std::cell::RefCell;
use std::fmt;

/// What is open beside a region's guard. It ends before the guard does.
#[expect(dead_code, reason = "the fields are held until they are dropped")]
enum Companion {
    Nothing,
    /// A module that is no scope.
    Module,
    Step(Step),
    Call(Call),
    Backward(Backward),
    Recomputation(Recomputation),
    Update(KeptBlocks),
}

/// The innermost module that a thread is running forward.
#[derive(Clone, Copy, Default)]
pub struct Caller {
    pub key: usize,
    pub is_compiled: bool,
    /// Whether checkpointing is running it again.
    pub is_again: bool,
}

struct Region {
    token: u64,
    companion: Companion,
    guard: Option<Guard>,
    /// The caller to go back to, if the region has changed it.
    outer_caller: Option<Option<Caller>>,
    /// A step, or a scope of the user's, may outlast the call of PyTorch's in which it begins.
    may_outlast: bool,
}

#[derive(Default)]
struct Regions {
    open: Vec<Region>,
    last_token: u64,
    caller: Option<Caller>,
}

thread_local! {
    static REGIONS: RefCell<Regions> = RefCell::default();
}

pub fn caller() -> Option<Caller> {
    REGIONS.with_borrow(|regions| regions.caller)
}

/// Whether one of PyTorch's calls has a region open on this thread.
pub fn is_in_call() -> bool {
    REGIONS.with_borrow(|regions| regions.open.iter().any(|open| !open.may_outlast))
}

/// With a `caller`, that is the thread's caller until the region ends.
fn keep(companion: Companion, guard: Option<Guard>, caller: Option<Option<Caller>>) -> u64 {
    REGIONS.with_borrow_mut(|regions| {
        regions.last_token += 1;
        regions.open.push(Region {
            token: regions.last_token,
            companion,
            guard,
            outer_caller: caller.map(|caller| std::mem::replace(&mut regions.caller, caller)),
            may_outlast: false,
        });
        regions.last_token
    })
}

/// Lets the region that has just been kept outlast `leave_since`.
fn lasting(token: u64) -> u64 {
    REGIONS.with_borrow_mut(|regions| {
        if let Some(region) = regions.open.last_mut() {
            region.may_outlast = true;
        }
    });
    token
}

/// Keeps a scope open for both passes. `module` is the caller of the modules that run inside it.
pub fn keep_call(scope: Option<(Guard, Option<ScopeId>)>, module: Option<Caller>) -> u64 {
    let (guard, scope) = scope.unzip();
    let companion = scope
        .map(Call::of_scope)
        .map_or(Companion::Module, Companion::Call);
    keep(companion, guard, module.map(Some))
}

/// Keeps a scope of the forward pass open while checkpointing runs it again.
pub fn keep_again(scope: ScopeId, module: Caller) -> Option<u64> {
    if let Some(again) = Recomputation::begin(scope) {
        return Some(keep(
            Companion::Recomputation(again),
            None,
            Some(Some(module)),
        ));
    }
    // A thread that hasn't joined the backward pass has no phase to count the scope in.
    (highwater::current_phase() == Some(Phase::Backward))
        .then(|| keep_call(Some((scope.enter(), Some(scope))), Some(module)))
}

/// The core formats this only when it first sees a scope.
struct UserLine;

impl fmt::Display for UserLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&user_line().unwrap_or_default())
    }
}

pub fn open_scope(name: &str) -> (Guard, Option<ScopeId>) {
    highwater::imply_phase(Phase::Forward);
    let guard = enter_scope_at(name, &UserLine);
    let scope = guard.scope_id();
    (guard, scope)
}

#[pyfunction]
pub fn enter_step() -> u64 {
    find_gpus();
    let guard = highwater::enter_step();
    lasting(keep(Companion::Step(Step::begin()), Some(guard), None))
}

#[pyfunction]
pub fn enter_phase(name: &str) -> u64 {
    open_phase(match name {
        "backward" => Phase::Backward,
        "optimizer" => Phase::Optimizer,
        "eval" => Phase::Eval,
        _ => Phase::Other,
    })
}

pub fn open_phase(phase: Phase) -> u64 {
    find_gpus();
    let guard = Some(highwater::enter_phase(phase));
    match phase {
        // A module may take a gradient, and what that pass runs again isn't the module's call.
        Phase::Backward => keep(Companion::Backward(Backward::begin()), guard, Some(None)),
        _ => keep(Companion::Nothing, guard, None),
    }
}

#[pyfunction]
pub fn enter_update(is_phase: bool) -> u64 {
    find_gpus();
    let guard = is_phase.then(|| highwater::enter_phase(Phase::Optimizer));
    keep(Companion::Update(KeptBlocks::begin()), guard, None)
}

#[pyfunction]
pub fn is_in_update() -> bool {
    let is_update = |open: &Region| matches!(open.companion, Companion::Update(_));
    REGIONS.with_borrow(|regions| regions.open.iter().any(is_update))
}

#[pyfunction]
pub fn has_kept_blocks() -> bool {
    KeptBlocks::any()
}

#[pyfunction]
pub fn enter_scope(name: Text) -> u64 {
    lasting(keep_call(Some(open_scope(&name)), None))
}

#[pyfunction]
pub fn note_activity(scope: &str) {
    drop(open_scope(scope));
}

#[pyfunction]
pub fn enter_marker() -> u64 {
    keep(Companion::Nothing, None, None)
}

#[pyfunction]
pub fn is_open(token: u64) -> bool {
    REGIONS.with_borrow(|regions| regions.open.iter().any(|open| open.token == token))
}

#[pyfunction]
pub fn is_in_module() -> bool {
    caller().is_some()
}

#[pyfunction]
#[pyo3(signature = (token, error = None))]
pub fn leave(token: u64, error: Option<Text>) {
    leave_region(token, error.as_deref());
}

pub fn leave_region(token: u64, error: Option<&str>) {
    let region = REGIONS.with_borrow_mut(|regions| {
        let place = regions.open.iter().rposition(|open| open.token == token)?;
        let region = regions.open.remove(place);
        regions.caller = region.outer_caller.unwrap_or(regions.caller);
        Some(region)
    });
    let Some(region) = region else {
        return;
    };
    match region.companion {
        Companion::Backward(pass) if error.is_some() => pass.fail(),
        other => drop(other),
    }
    if let Some((guard, error)) = region.guard.zip(error) {
        guard.fail(&error);
    }
}

#[pyfunction]
pub fn last_token() -> u64 {
    REGIONS.with_borrow(|regions| regions.last_token)
}

#[pyfunction]
#[pyo3(signature = (token, error = None))]
pub fn leave_since(token: u64, error: Option<Text>) {
    leave_newer(token, error.as_deref());
}

pub fn leave_newer(token: u64, error: Option<&str>) {
    let innermost = |regions: &Regions| {
        let newer = regions
            .open
            .iter()
            .rev()
            .take_while(|open| open.token > token);
        newer
            .filter(|open| !open.may_outlast)
            .map(|open| open.token)
            .next()
    };
    while let Some(token) = REGIONS.with_borrow(innermost) {
        leave_region(token, error);
    }
}
