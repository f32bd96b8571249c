//! Looks into Python's objects, and runs none of their code.
#![allow(unsafe_code)]

use highwater_libtorch::TensorRef;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyType};
use std::ffi::{c_int, c_void};
use std::hash::{DefaultHasher, Hasher};
use std::sync::OnceLock;

/// The class of all tensors, and which word of its objects points to the `TensorImpl`.
static LAYOUT: OnceLock<(Py<PyType>, usize)> = OnceLock::new();
/// The pointer follows the object's header, and in some versions of PyTorch a flag.
const WORDS_WITH_POINTER: [usize; 2] = [2, 3];

/// How many frames tell one place in the program from another.
const PLACE_FRAMES: usize = 16;

// Python has had these since 3.11, outside its stable interface.
unsafe extern "C" {
    fn PyFrame_GetBack(frame: *mut ffi::PyFrameObject) -> *mut ffi::PyFrameObject;
    fn PyFrame_GetLasti(frame: *mut ffi::PyFrameObject) -> c_int;
}

/// A number for the instructions that have led to the running call.
pub fn place_of_call(py: Python<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    // SAFETY: the first frame is borrowed or null, and each of its callers is a new reference or null.
    unsafe {
        let innermost = Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast());
        let caller = |frame: &Bound<'_, PyAny>| {
            Bound::from_owned_ptr_or_opt(py, PyFrame_GetBack(frame.as_ptr().cast()).cast())
        };
        for frame in std::iter::successors(innermost, caller).take(PLACE_FRAMES) {
            hasher.write_i32(PyFrame_GetLasti(frame.as_ptr().cast()));
        }
    }
    hasher.finish()
}

/// An object's own attributes.
pub fn fields_of<'py>(object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyDict>> {
    // SAFETY: the object is alive, and the result is a new reference or null.
    let fields = unsafe {
        let fields = ffi::PyObject_GenericGetDict(object.as_ptr(), std::ptr::null_mut());
        Bound::from_owned_ptr_or_err(object.py(), fields)
    };
    fields.ok()?.cast_into().ok()
}

pub fn field<'py>(
    object: &Bound<'py, PyAny>,
    name: &Bound<'py, PyString>,
) -> Option<Bound<'py, PyAny>> {
    fields_of(object)?.get_item(name).ok()?
}

/// # Safety
///
/// The object must have that many words.
unsafe fn word_of(object: &Bound<'_, PyAny>, index: usize) -> *const c_void {
    // SAFETY: the caller vouches for the size.
    unsafe { *object.as_ptr().cast::<*const c_void>().add(index) }
}

/// Finds where a tensor's object holds `address`, which is its `_cdata`.
#[pyfunction]
pub fn learn_tensor_layout(tensor: &Bound<'_, PyAny>, address: usize) -> PyResult<()> {
    let base = tensor.py().import("torch._C")?.getattr("TensorBase")?;
    // SAFETY: a tensor's object has further fields after the pointer.
    let holds_it = |&index: &usize| unsafe { word_of(tensor, index) }.addr() == address;
    let index = WORDS_WITH_POINTER.into_iter().find(holds_it);
    let index = index.ok_or_else(|| PyTypeError::new_err("its tensors have an unknown layout"))?;
    let base = base.cast_into::<PyType>()?.unbind();
    LAYOUT.get_or_init(|| (base, index));
    Ok(())
}

/// Returns `None` for anything but a tensor.
pub fn as_tensor<'a>(object: &'a Bound<'_, PyAny>) -> Option<TensorRef<'a>> {
    let (base, index) = LAYOUT.get()?;
    // SAFETY: both are live types. A tensor's object keeps its `TensorImpl` alive.
    unsafe {
        let is_tensor = ffi::PyObject_TypeCheck(object.as_ptr(), base.as_ptr().cast()) != 0;
        is_tensor.then(|| TensorRef::of_implementation(word_of(object, *index)))
    }
}

/// Like [`as_tensor`], but not for a subclass, such as the fake tensors of an export.
pub fn as_plain_tensor<'a>(object: &'a Bound<'_, PyAny>) -> Option<TensorRef<'a>> {
    static PLAIN: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let plain = PLAIN.import(object.py(), "torch", "Tensor").ok()?;
    as_tensor(object).filter(|_| object.get_type_ptr() == plain.as_type_ptr())
}

pub fn borrow_tensor<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<TensorRef<'a>> {
    as_tensor(object).ok_or_else(|| PyTypeError::new_err("expected a tensor"))
}
