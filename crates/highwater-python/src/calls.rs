//! Takes over the calls of PyTorch's `Module._call_impl`, through Python's vectorcall protocol.
//!
//! A wrapper in Python costs several microseconds for each module. This way the function also stays
//! the same object, so torch.compile sees nothing of Highwater.
//!
//! Python ends a daemon thread by unwinding its stack, wherever it has the GIL released. So a frame
//! that runs Python holds no value with a destructor and catches no panic, which rules out PyO3's
//! own calls.
#![allow(unsafe_code)]

use crate::modules::{self, Route};
use crate::regions::leave_region;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use std::ffi::c_char;
use std::panic::{UnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;

pub type Object = *mut PyObject;
type Vectorcall = unsafe extern "C-unwind" fn(Object, *const Object, usize, Object) -> Object;

// Each of these can run Python. PyO3 declares them as functions that never unwind.
unsafe extern "C-unwind" {
    pub fn PyObject_CallFunction(function: Object, format: *const c_char, ...) -> Object;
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
}

static HOOKS: OnceLock<Hooks> = OnceLock::new();

#[pyfunction]
#[pyo3(signature = (function, *, plain, outside, failed))]
pub fn hook_calls(
    function: Bound<'_, PyAny>,
    plain: Py<PyAny>,
    outside: Py<PyAny>,
    failed: Py<PyAny>,
) -> PyResult<()> {
    let py = function.py();
    let kind = py.import("types")?.getattr("FunctionType")?;
    let functions = [&function, plain.bind(py), outside.bind(py)];
    if !functions.iter().all(|each| each.get_type().is(&kind)) {
        return Err(PyTypeError::new_err("expected Python functions"));
    }
    HOOKS.get_or_init(|| Hooks {
        plain,
        outside,
        failed,
    });
    // SAFETY: it is a Python function, and this thread has the GIL.
    unsafe { *vectorcall_of(function.as_ptr()) = call };
    // This resets the function's version, without which Python 3.13 would inline a direct call.
    function.setattr("__defaults__", function.getattr("__defaults__")?)
}

/// Catches a panic in a frame of its own, which has returned before Python runs again.
#[inline(never)]
fn shielded<T>(work: impl FnOnce() -> T + UnwindSafe) -> Option<T> {
    catch_unwind(work).ok()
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

/// # Safety
///
/// The rules are those of any vectorcall function. The highest bit of `count` is a flag.
unsafe extern "C-unwind" fn call(
    _: Object,
    arguments: *const Object,
    count: usize,
    keywords: Object,
) -> Object {
    // SAFETY: Python passes valid arguments, with the GIL held. `hook_calls` has set the hooks and
    // checked their types before it installed this function.
    unsafe {
        let hooks = HOOKS.get().unwrap_unchecked();
        let run = |function: &Py<PyAny>| {
            let function = function.as_ptr();
            (*vectorcall_of(function))(function, arguments, count, keywords)
        };
        let has_module = count << 1 > 0;
        let route = has_module.then(|| shielded(|| modules::begin_call((*arguments).addr())));
        let token = match route.flatten() {
            None | Some(Route::Plain) => return run(&hooks.plain),
            Some(Route::Outside) => return run(&hooks.outside),
            Some(Route::Entered(token)) => token,
        };
        let output = run(&hooks.plain);
        if output.is_null() {
            report_error(hooks, token);
        }
        shielded(|| leave_region(token, None));
        output
    }
}

/// Tells Python of the error that is set. It stays set, unless another interrupts the telling.
#[cold]
unsafe fn report_error(hooks: &Hooks, token: u64) {
    let [mut kind, mut error, mut trace] = [null_mut(); 3];
    // SAFETY: the three references are owned here, and are either given back or released.
    unsafe {
        ffi::PyErr_Fetch(&mut kind, &mut error, &mut trace);
        PyErr_NormalizeException(&mut kind, &mut error, &mut trace);
        let (failed, before) = (hooks.failed.as_ptr(), token - 1);
        let answer = PyObject_CallFunction(failed, c"KO".as_ptr(), before, error);
        Py_DecRef(answer);
        if answer.is_null() {
            return [kind, error, trace]
                .into_iter()
                .for_each(|own| Py_DecRef(own));
        }
        PyErr_Restore(kind, error, trace);
    }
}
