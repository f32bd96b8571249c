//! Takes over the calls of PyTorch's `Module._call_impl`, and of the wrappers that run in every
//! step, through Python's [vectorcall protocol](crate::vectorcall).
//!
//! A wrapper in Python costs several microseconds for each module. This way the function also stays
//! the same object, so torch.compile sees nothing of Highwater.
#![allow(unsafe_code)]

use crate::modules::{self, Route};
use crate::regions::{leave_newer, leave_region};
use crate::routine::{self, Act};
use crate::vectorcall::{Arguments, Object, Vectorcall, expect_function, redirect};
use crate::vectorcall::{Py_DecRef, PyErr_NormalizeException, PyErr_Restore};
use crate::vectorcall::{PyObject_CallFunction, shielded, unless_failed};
use pyo3::prelude::*;
use pyo3::types::PyBool;
use pyo3::{ffi, intern};
use std::ptr::null_mut;
use std::sync::OnceLock;

/// Python functions. `_native.pyi` describes them.
struct Hooks {
    plain: Py<PyAny>,
    outside: Py<PyAny>,
    failed: Py<PyAny>,
    finish: Py<PyAny>,
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

#[pyfunction]
#[pyo3(signature = (function, *, plain, outside, failed, finish))]
pub fn hook_calls(
    function: Bound<'_, PyAny>,
    plain: Bound<'_, PyAny>,
    outside: Bound<'_, PyAny>,
    failed: Py<PyAny>,
    finish: Py<PyAny>,
) -> PyResult<()> {
    expect_function(&plain).and(expect_function(&outside))?;
    HOOKS.get_or_init(|| Hooks {
        plain: plain.unbind(),
        outside: outside.unbind(),
        failed,
        finish,
    });
    hook(&function, call_module)
}

#[pyfunction]
pub fn hook_backward(wrapper: Bound<'_, PyAny>) -> PyResult<()> {
    hook(&wrapper, call_wrapper::<false>)
}

#[pyfunction]
pub fn hook_update(wrapper: Bound<'_, PyAny>) -> PyResult<()> {
    hook(&wrapper, call_wrapper::<true>)
}

#[pyfunction]
pub fn hook_followed(wrapper: Bound<'_, PyAny>, listener: Bound<'_, PyAny>) -> PyResult<()> {
    wrapper.setattr("native_listener", listener)?;
    hook(&wrapper, call_followed)
}

/// Does nothing before `hook_calls`, which Python leaves out where these layouts are untested.
fn hook(function: &Bound<'_, PyAny>, call: Vectorcall) -> PyResult<()> {
    HOOKS.get().map_or(Ok(()), |_| redirect(function, call))
}

/// # Safety
///
/// The rules are those of any vectorcall function.
unsafe extern "C-unwind" fn call_module(
    _: Object,
    values: *const Object,
    count: usize,
    names: Object,
) -> Object {
    // SAFETY: Python has passed them to this call.
    let arguments = unsafe { Arguments::new(values, count, names) };
    // SAFETY: Python passes valid arguments, with the GIL held. `hook_calls` has set the hooks and
    // checked their types before it installed this function.
    unsafe {
        let hooks = HOOKS.get().unwrap_unchecked();
        let has_module = arguments.positional() > 0;
        let route = has_module.then(|| shielded(|| modules::begin_call((*values).addr())));
        let token = match route.flatten() {
            None | Some(Route::Plain) => return arguments.run(&hooks.plain, hooks.plain.as_ptr()),
            Some(Route::Outside) => return call_outermost(hooks, arguments),
            Some(Route::Entered(token)) => token,
        };
        let output = arguments.run(&hooks.plain, hooks.plain.as_ptr());
        if output.is_null() {
            report_error(hooks, token - 1);
        }
        shielded(|| leave_region(token, None));
        output
    }
}

#[inline(never)]
unsafe fn call_outermost(hooks: &Hooks, arguments: Arguments) -> Object {
    let begin = || routine::begin_call(&*arguments.get(0)?, &*arguments.get(1)?);
    // SAFETY: the arguments are those of the running call, and the hooks are Python functions.
    unsafe {
        match shielded(begin).flatten() {
            Some(act) => run_act(hooks, act, hooks.plain.as_ptr(), arguments),
            None => arguments.run(&hooks.plain, hooks.outside.as_ptr()),
        }
    }
}

/// Goes straight to the wrapped function if the routine takes the call.
///
/// # Safety
///
/// The rules are those of any vectorcall function.
unsafe extern "C-unwind" fn call_wrapper<const IS_UPDATE: bool>(
    wrapper: Object,
    values: *const Object,
    count: usize,
    names: Object,
) -> Object {
    // SAFETY: Python has passed them to this call.
    let arguments = unsafe { Arguments::new(values, count, names) };
    let begin = || {
        let wrapped = arguments.part_of(wrapper, |py| intern!(py, "__wrapped__"))?;
        let act = if IS_UPDATE {
            let mut rest = (1..).map_while(|index| arguments.get(index));
            let is_plain = arguments.positional() > 0 && rest.all(|value| value.is_none());
            routine::begin_update(&*arguments.get(0).filter(|_| is_plain)?)
        } else {
            is_plain_backward(arguments)?.then(routine::begin_backward)?
        };
        act.zip(Some(wrapped))
    };
    // SAFETY: as in `call_module`. `hook` has checked that the wrapper is a Python function.
    unsafe {
        let hooks = HOOKS.get().unwrap_unchecked();
        match shielded(begin).flatten() {
            Some((act, wrapped)) => run_act(hooks, act, wrapped, arguments),
            None => arguments.run(&hooks.plain, wrapper),
        }
    }
}

/// Whether the arguments are those of `_engine_run_backward` for a plain `loss.backward()`.
fn is_plain_backward(arguments: Arguments) -> Option<bool> {
    let flag = |index| Some(arguments.get(index)?.cast::<PyBool>().ok()?.is_true());
    let names = arguments.names().filter(|_| arguments.positional() > 3)?;
    let wanted = intern!(names.py(), "accumulate_grad");
    let place = names.iter_borrowed().position(|name| name.is(wanted))?;
    // These two are `retain_graph` and `create_graph`.
    Some(!flag(2)? && !flag(3)? && flag(arguments.positional() + place)?)
}

/// Calls the wrapped function and then its listener, without the wrapper's Python.
///
/// # Safety
///
/// The rules are those of any vectorcall function.
unsafe extern "C-unwind" fn call_followed(
    wrapper: Object,
    values: *const Object,
    count: usize,
    names: Object,
) -> Object {
    // SAFETY: Python has passed them to this call.
    let arguments = unsafe { Arguments::new(values, count, names) };
    let parts = || {
        let listener = arguments.part_of(wrapper, |py| intern!(py, "native_listener"));
        arguments
            .part_of(wrapper, |py| intern!(py, "__wrapped__"))
            .zip(listener)
    };
    // SAFETY: as in `call_wrapper`. The output is owned here, and is either returned or released.
    unsafe {
        let Some((wrapped, listener)) = shielded(parts).flatten() else {
            return arguments.run(&HOOKS.get().unwrap_unchecked().plain, wrapper);
        };
        let output = arguments.pass_to(wrapped);
        match output.is_null() {
            true => output,
            false => unless_failed(arguments.pass_to(listener), output),
        }
    }
}

/// Runs a call that the routine has begun, and ends it. It has a positional argument.
unsafe fn run_act(hooks: &Hooks, act: Act, function: Object, arguments: Arguments) -> Object {
    // SAFETY: the arguments are those of the running call. The output is owned here, and is either
    // returned or released.
    unsafe {
        let mut output = arguments.pass_to(function);
        if output.is_null() {
            report_error(hooks, act.since);
        } else if shielded(|| routine::end(act)) == Some(true) {
            return output;
        } else {
            let (finish, first) = (hooks.finish.as_ptr(), arguments.first());
            let answer = PyObject_CallFunction(finish, c"KO".as_ptr(), act.since, first);
            output = unless_failed(answer, output);
        }
        shielded(|| leave_newer(act.since, None));
        output
    }
}

/// Tells Python of the error that is set. It stays set, unless another interrupts the telling.
#[cold]
unsafe fn report_error(hooks: &Hooks, since: u64) {
    let [mut kind, mut error, mut trace] = [null_mut(); 3];
    // SAFETY: the three references are owned here, and are either given back or released.
    unsafe {
        ffi::PyErr_Fetch(&mut kind, &mut error, &mut trace);
        PyErr_NormalizeException(&mut kind, &mut error, &mut trace);
        if !trace.is_null() {
            ffi::PyException_SetTraceback(error, trace);
        }
        let answer = PyObject_CallFunction(hooks.failed.as_ptr(), c"KO".as_ptr(), since, error);
        Py_DecRef(answer);
        if answer.is_null() {
            return [kind, error, trace]
                .into_iter()
                .for_each(|own| Py_DecRef(own));
        }
        PyErr_Restore(kind, error, trace);
    }
}
