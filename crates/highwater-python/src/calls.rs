//! Takes over the calls of PyTorch's `Module._call_impl`, and of the wrappers that run in every
//! step, through Python's vectorcall protocol.
//!
//! A wrapper in Python costs several microseconds for each module. This way the function also stays
//! the same object, so torch.compile sees nothing of Highwater.
//!
//! Python ends a daemon thread by unwinding its stack, wherever it has the GIL released. So a frame
//! that runs Python holds no value with a destructor and catches no panic, which rules out PyO3's
//! own calls.
#![allow(unsafe_code)]

use crate::modules::{self, Route};
use crate::objects::field;
use crate::regions::{leave_newer, leave_region};
use crate::routine::{self, Act};
use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString, PyTuple};
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;

pub type Object = *mut PyObject;
type Vectorcall = unsafe extern "C-unwind" fn(Object, *const Object, usize, Object) -> Object;

// Each of these can run Python. PyO3 declares them as functions that never unwind.
unsafe extern "C-unwind" {
    pub fn PyObject_CallFunction(function: Object, format: *const c_char, ...) -> Object;
    fn PyObject_Vectorcall(
        function: Object,
        all: *const Object,
        count: usize,
        names: Object,
    ) -> Object;
    fn PyErr_NormalizeException(kind: *mut Object, error: *mut Object, trace: *mut Object);
    fn PyErr_Restore(kind: Object, error: Object, trace: Object);
    pub fn Py_DecRef(object: Object);
}

/// The start of every type object. Python's stable interface has no getter for the last field.
#[repr(C)]
struct TypeHead {
    _base: ffi::PyVarObject,
    _name: *const c_char,
    _sizes: [isize; 2],
    _dealloc: *const (),
    vectorcall_offset: isize,
}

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

fn expect_function(object: &Bound<'_, PyAny>) -> PyResult<()> {
    let kind = object.py().import("types")?.getattr("FunctionType")?;
    let error = || PyTypeError::new_err("expected a Python function");
    object.get_type().is(&kind).then_some(()).ok_or_else(error)
}

/// Does nothing before `hook_calls`, which Python leaves out where these layouts are untested.
fn hook(function: &Bound<'_, PyAny>, call: Vectorcall) -> PyResult<()> {
    if HOOKS.get().is_none() {
        return Ok(());
    }
    expect_function(function)?;
    // SAFETY: it is a Python function, and this thread has the GIL.
    unsafe { *vectorcall_of(function.as_ptr()) = call };
    // This resets the function's version, without which Python 3.13 would inline a direct call.
    function.setattr("__defaults__", function.getattr("__defaults__")?)
}

/// Catches a panic in a frame of its own, which has returned before Python runs again.
#[inline(never)]
fn shielded<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

/// The field that Python calls a function through.
///
/// # Safety
///
/// `function` must be a live Python function.
unsafe fn vectorcall_of(function: Object) -> *mut Vectorcall {
    // SAFETY: a function's type has the protocol, and so gives the field's offset.
    unsafe {
        let kind = (*function).ob_type.cast::<TypeHead>();
        function.byte_offset((*kind).vectorcall_offset).cast()
    }
}

/// The arguments of a running vectorcall, on the thread that has the GIL.
#[derive(Clone, Copy)]
struct Arguments {
    values: *const Object,
    /// Its highest bit is a flag.
    count: usize,
    /// A tuple with the names of the values after the positional ones, or null.
    names: Object,
}

impl Arguments {
    fn positional(&self) -> usize {
        self.count << 1 >> 1
    }

    fn borrow(&self, object: Object) -> Option<Borrowed<'_, '_, PyAny>> {
        // SAFETY: this thread has the GIL, and the callers pass objects that outlive the call.
        unsafe { Borrowed::from_ptr_or_opt(Python::assume_attached(), object) }
    }

    fn names(&self) -> Option<Borrowed<'_, '_, PyTuple>> {
        self.borrow(self.names)?.cast().ok()
    }

    /// The named arguments follow the positional ones.
    fn get(&self, index: usize) -> Option<Borrowed<'_, '_, PyAny>> {
        let is_there = index < self.positional() + self.names().map_or(0, |names| names.len());
        // SAFETY: Python passes a value for each position and each name.
        self.borrow(is_there.then(|| unsafe { *self.values.add(index) })?)
    }

    /// An attribute of a wrapper whose closure keeps that object alive.
    fn part_of(
        &self,
        wrapper: Object,
        name: impl Fn(Python<'_>) -> &Bound<'_, PyString>,
    ) -> Option<Object> {
        let wrapper = self.borrow(wrapper)?;
        Some(field(&wrapper, name(wrapper.py()))?.as_ptr())
    }

    /// Whether they are those of `_engine_run_backward` for a plain `loss.backward()`.
    fn is_plain_backward(&self) -> Option<bool> {
        let flag = |index| Some(self.get(index)?.cast::<PyBool>().ok()?.is_true());
        let names = self.names().filter(|_| self.positional() > 3)?;
        let wanted = intern!(names.py(), "accumulate_grad");
        let place = names.iter_borrowed().position(|name| name.is(wanted))?;
        // These two are `retain_graph` and `create_graph`.
        Some(!flag(2)? && !flag(3)? && flag(self.positional() + place)?)
    }

    /// Runs a Python function's own code, whatever hook the function has.
    unsafe fn run(self, hooks: &Hooks, body: Object) -> Object {
        // SAFETY: `plain` has no hook, so its field holds Python's own way to run a function.
        unsafe { (*vectorcall_of(hooks.plain.as_ptr()))(body, self.values, self.count, self.names) }
    }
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
    let arguments = Arguments {
        values,
        count,
        names,
    };
    // SAFETY: Python passes valid arguments, with the GIL held. `hook_calls` has set the hooks and
    // checked their types before it installed this function.
    unsafe {
        let hooks = HOOKS.get().unwrap_unchecked();
        let has_module = arguments.positional() > 0;
        let route = has_module.then(|| shielded(|| modules::begin_call((*values).addr())));
        let token = match route.flatten() {
            None | Some(Route::Plain) => return arguments.run(hooks, hooks.plain.as_ptr()),
            Some(Route::Outside) => return call_outermost(hooks, arguments),
            Some(Route::Entered(token)) => token,
        };
        let output = arguments.run(hooks, hooks.plain.as_ptr());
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
            None => arguments.run(hooks, hooks.outside.as_ptr()),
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
    let arguments = Arguments {
        values,
        count,
        names,
    };
    let begin = || {
        let wrapped = arguments.part_of(wrapper, |py| intern!(py, "__wrapped__"))?;
        let act = if IS_UPDATE {
            let mut rest = (1..).map_while(|index| arguments.get(index));
            let is_plain = arguments.positional() > 0 && rest.all(|value| value.is_none());
            routine::begin_update(&*arguments.get(0).filter(|_| is_plain)?)
        } else {
            arguments
                .is_plain_backward()?
                .then(routine::begin_backward)?
        };
        act.zip(Some(wrapped))
    };
    // SAFETY: as in `call_module`. `hook` has checked that the wrapper is a Python function.
    unsafe {
        let hooks = HOOKS.get().unwrap_unchecked();
        match shielded(begin).flatten() {
            Some((act, wrapped)) => run_act(hooks, act, wrapped, arguments),
            None => arguments.run(hooks, wrapper),
        }
    }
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
    let arguments = Arguments {
        values,
        count,
        names,
    };
    let parts = || {
        let listener = arguments.part_of(wrapper, |py| intern!(py, "native_listener"));
        arguments
            .part_of(wrapper, |py| intern!(py, "__wrapped__"))
            .zip(listener)
    };
    // SAFETY: as in `call_wrapper`. The output is owned here, and is either returned or released.
    unsafe {
        let Some((wrapped, listener)) = shielded(parts).flatten() else {
            return arguments.run(HOOKS.get().unwrap_unchecked(), wrapper);
        };
        let output = PyObject_Vectorcall(wrapped, values, count, names);
        match output.is_null() {
            true => output,
            false => unless_failed(PyObject_Vectorcall(listener, values, count, names), output),
        }
    }
}

/// Releases a hook's `answer` and returns `output`, unless the hook has raised an error.
unsafe fn unless_failed(answer: Object, output: Object) -> Object {
    // SAFETY: the caller hands over both references.
    unsafe { Py_DecRef(if answer.is_null() { output } else { answer }) };
    if answer.is_null() { answer } else { output }
}

/// Runs a call that the routine has begun, and ends it. It has a positional argument.
unsafe fn run_act(hooks: &Hooks, act: Act, function: Object, arguments: Arguments) -> Object {
    // SAFETY: the arguments are those of the running call. The output is owned here, and is either
    // returned or released.
    unsafe {
        let Arguments {
            values,
            count,
            names,
        } = arguments;
        let mut output = PyObject_Vectorcall(function, values, count, names);
        if output.is_null() {
            report_error(hooks, act.since);
        } else if shielded(|| routine::end(act)) == Some(true) {
            return output;
        } else {
            let answer =
                PyObject_CallFunction(hooks.finish.as_ptr(), c"KO".as_ptr(), act.since, *values);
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
