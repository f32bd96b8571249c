//! Reports each assignment to a tensor's `grad` or `data`.
//!
//! A property in Python would slow every read, and torch.compile and `__torch_function__` know these
//! attributes by their descriptors. So the descriptors stay, and only their setters are exchanged.
//! The rule in `vectorcall` for frames that run Python holds here too.
#![allow(unsafe_code)]

use crate::vectorcall::{Object, Py_DecRef, PyObject_CallFunction};
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use std::ffi::{c_char, c_int, c_void};

type Getter = unsafe extern "C-unwind" fn(Object, *mut c_void) -> Object;
type Setter = unsafe extern "C-unwind" fn(Object, Object, *mut c_void) -> c_int;

/// `PyGetSetDef`, with functions that may unwind.
#[repr(C)]
#[derive(Clone, Copy)]
struct Accessors {
    name: *const c_char,
    get: Option<Getter>,
    set: Option<Setter>,
    doc: *const c_char,
    closure: *mut c_void,
}

/// `PyGetSetDescrObject`, which Python's stable interface leaves out.
#[repr(C)]
struct Descriptor {
    _base: ffi::PyObject,
    _type_and_names: [Object; 3],
    accessors: *const Accessors,
}

/// What the new accessors get as their closure. It is never freed.
struct Hook {
    get: Getter,
    set: Setter,
    closure: *mut c_void,
    assigning: Object,
}

#[pyfunction]
pub fn hook_setter(descriptor: Bound<'_, PyAny>, assigning: Py<PyAny>) -> PyResult<()> {
    let kind = (descriptor.py().import("types")?).getattr("GetSetDescriptorType")?;
    let error = || PyTypeError::new_err("expected a writable attribute of a native type");
    if !descriptor.get_type().is(&kind) {
        return Err(error());
    }
    // SAFETY: the object has this layout in the versions of CPython for which the package calls
    // this, and this thread has the GIL.
    let accessors = unsafe { &mut (*descriptor.as_ptr().cast::<Descriptor>()).accessors };
    // SAFETY: a descriptor's accessors live as long as it does.
    let old = unsafe { **accessors };
    let hook = Hook {
        get: old.get.ok_or_else(error)?,
        set: old.set.ok_or_else(error)?,
        closure: old.closure,
        assigning: assigning.into_ptr(),
    };
    *accessors = Box::leak(Box::new(Accessors {
        get: Some(get),
        set: Some(set),
        closure: Box::into_raw(Box::new(hook)).cast(),
        ..old
    }));
    Ok(())
}

unsafe extern "C-unwind" fn get(tensor: Object, hook: *mut c_void) -> Object {
    // SAFETY: Python passes the closure that `hook_setter` made, and what the old getter expects.
    unsafe {
        let hook = &*hook.cast::<Hook>();
        (hook.get)(tensor, hook.closure)
    }
}

unsafe extern "C-unwind" fn set(tensor: Object, value: Object, hook: *mut c_void) -> c_int {
    // SAFETY: as for `get`. A null value is a `del`.
    unsafe {
        let hook = &*hook.cast::<Hook>();
        if !value.is_null() && value != ffi::Py_None() {
            let answer = PyObject_CallFunction(hook.assigning, c"OO".as_ptr(), tensor, value);
            if answer.is_null() {
                return -1;
            }
            Py_DecRef(answer);
        }
        (hook.set)(tensor, value, hook.closure)
    }
}
