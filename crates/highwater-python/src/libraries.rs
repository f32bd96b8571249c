//! The two libraries that the package compiles at first use.
#![allow(unsafe_code)]

use crate::places::{self, Author};
use highwater_libtorch::Shim;
use libloading::Library;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use std::ffi::{CStr, c_int};
use std::path::PathBuf;
use std::sync::OnceLock;

/// `Place` in `frames.c`. Each text ends with a zero.
#[repr(C)]
struct Place {
    file: [u8; 1024],
    function: [u8; 128],
    line: c_int,
}

type AuthorOf = unsafe extern "C" fn(path: *const u8, length: usize) -> Author;
/// `highwater_user_line` in `frames.c`.
type FindPlace = extern "C" fn(AuthorOf, &mut Place) -> c_int;

static FRAME_READER: OnceLock<FindPlace> = OnceLock::new();

/// Loads a library for good, and returns the address of one of its symbols.
///
/// # Safety
///
/// The library must be one of this package's, and `T` a pointer to the symbol's type.
unsafe fn load<T: Copy>(path: PathBuf, symbol: &str) -> PyResult<T> {
    let explain = |error| PyOSError::new_err(format!("{error:?}"));
    // SAFETY: the caller vouches for the library and the type. The library is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(Library::new(path).map_err(explain)?));
        Ok(*library.get::<T>(symbol).map_err(explain)?)
    }
}

#[pyfunction]
pub fn load_shim(path: PathBuf) -> PyResult<()> {
    // SAFETY: the package has compiled this file from `SHIM_SOURCE`.
    highwater_libtorch::install(unsafe { load::<&'static Shim>(path, "HIGHWATER_SHIM") }?);
    Ok(())
}

#[pyfunction]
pub fn load_frame_reader(path: PathBuf) -> PyResult<()> {
    // SAFETY: the package has compiled this file from `frames.c`.
    let find = unsafe { load::<FindPlace>(path, "highwater_user_line") }?;
    FRAME_READER.get_or_init(|| find);
    highwater_libtorch::find_sources_with(|| user_place(true));
    Ok(())
}

/// # Safety
///
/// `path` must point to so many bytes.
unsafe extern "C" fn author_of(path: *const u8, length: usize) -> Author {
    // SAFETY: the caller vouches for the bytes.
    places::author(unsafe { std::slice::from_raw_parts(path, length) })
}

/// The innermost line of the user's Python on this thread. It doesn't need the GIL.
pub fn user_line() -> Option<String> {
    user_place(false)
}

fn user_place(with_function: bool) -> Option<String> {
    let mut place = Place {
        file: [0; _],
        function: [0; _],
        line: 0,
    };
    (FRAME_READER.get()?(author_of, &mut place) != 0).then_some(())?;
    let text = |bytes| {
        CStr::from_bytes_until_nul(bytes)
            .unwrap_or_default()
            .to_string_lossy()
    };
    let function = text(if with_function { &place.function } else { &[] });
    Some(places::place(&text(&place.file), place.line, &function))
}
