//! Python's vectorcall protocol, through which native code can take over a Python function's calls.
//!
//! Python ends a daemon thread by unwinding its stack, wherever it has the GIL released. So a frame
//! that runs Python holds no value with a destructor and catches no panic, which rules out PyO3's
//! own calls.
#![allow(unsafe_code)]

use crate::objects::field;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub type Object = *mut PyObject;
pub type Vectorcall = unsafe extern "C-unwind" fn(Object, *const Object, usize, Object) -> Object;

// Each of these can run Python. PyO3 declares them as functions that never unwind.
unsafe extern "C-unwind" {
    pub fn PyObject_CallFunction(function: Object, format: *const c_char, ...) -> Object;
    fn PyObject_Vectorcall(
        function: Object,
        all: *const Object,
        count: usize,
        names: Object,
    ) -> Object;
    pub fn PyErr_NormalizeException(kind: *mut Object, error: *mut Object, trace: *mut Object);
    pub fn PyErr_Restore(kind: Object, error: Object, trace: Object);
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

pub fn expect_function(object: &Bound<'_, PyAny>) -> PyResult<()> {
    let kind = object.py().import("types")?.getattr("FunctionType")?;
    let error = || PyTypeError::new_err("expected a Python function");
    object.get_type().is(&kind).then_some(()).ok_or_else(error)
}

/// Sends all calls of `function` to `call`.
pub fn redirect(function: &Bound<'_, PyAny>, call: Vectorcall) -> PyResult<()> {
    expect_function(function)?;
    // SAFETY: it is a Python function, and this thread has the GIL.
    unsafe { *vectorcall_of(function.as_ptr()) = call };
    // This resets the function's version, without which Python 3.13 would inline a direct call.
    function.setattr("__defaults__", function.getattr("__defaults__")?)
}

/// Catches a panic in a frame of its own, which has returned before Python runs again.
#[inline(never)]
pub fn shielded<T>(work: impl FnOnce() -> T) -> Option<T> {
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
pub struct Arguments {
    values: *const Object,
    /// Its highest bit is a flag.
    count: usize,
    /// A tuple with the names of the values after the positional ones, or null.
    names: Object,
}

impl Arguments {
    /// # Safety
    ///
    /// They must be what Python has passed to a vectorcall function, and must not outlast that call.
    pub unsafe fn new(values: *const Object, count: usize, names: Object) -> Self {
        Self {
            values,
            count,
            names,
        }
    }

    pub fn positional(&self) -> usize {
        self.count << 1 >> 1
    }

    fn borrow(&self, object: Object) -> Option<Borrowed<'_, '_, PyAny>> {
        // SAFETY: this thread has the GIL, and the callers pass objects that outlive the call.
        unsafe { Borrowed::from_ptr_or_opt(Python::assume_attached(), object) }
    }

    pub fn names(&self) -> Option<Borrowed<'_, '_, PyTuple>> {
        self.borrow(self.names)?.cast().ok()
    }

    /// # Safety
    ///
    /// There must be an argument.
    pub unsafe fn first(&self) -> Object {
        // SAFETY: the caller vouches for that.
        unsafe { *self.values }
    }

    /// The named arguments follow the positional ones.
    pub fn get(&self, index: usize) -> Option<Borrowed<'_, '_, PyAny>> {
        let is_there = index < self.positional() + self.names().map_or(0, |names| names.len());
        // SAFETY: Python passes a value for each position and each name.
        self.borrow(is_there.then(|| unsafe { *self.values.add(index) })?)
    }

    /// An attribute of a wrapper whose closure keeps that object alive.
    pub fn part_of(
        &self,
        wrapper: Object,
        name: impl Fn(Python<'_>) -> &Bound<'_, PyString>,
    ) -> Option<Object> {
        let wrapper = self.borrow(wrapper)?;
        Some(field(&wrapper, name(wrapper.py()))?.as_ptr())
    }

    /// Runs the code of `body`, whatever hook that function has. `plain` must have none.
    pub unsafe fn run(self, plain: &Py<PyAny>, body: Object) -> Object {
        // SAFETY: the field of a function with no hook holds Python's own way to run any function.
        unsafe { (*vectorcall_of(plain.as_ptr()))(body, self.values, self.count, self.names) }
    }

    /// Calls `function` with these arguments.
    pub unsafe fn pass_to(self, function: Object) -> Object {
        // SAFETY: the arguments are those of a running call.
        unsafe { PyObject_Vectorcall(function, self.values, self.count, self.names) }
    }
}

/// Releases a hook's `answer` and returns `output`, unless the hook has raised an error.
pub unsafe fn unless_failed(answer: Object, output: Object) -> Object {
    // SAFETY: the caller hands over both references.
    unsafe { Py_DecRef(if answer.is_null() { output } else { answer }) };
    if answer.is_null() { answer } else { output }
}
