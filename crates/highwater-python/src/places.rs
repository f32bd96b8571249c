//! Which files are the user's, and how a place in them or in a model is written.

use crate::text::Text;
use foldhash::HashMap;
use highwater::status::evidence::IN_FUNCTION;
use highwater_runtime::{Lock, ProcessLocal};
use pyo3::prelude::*;
use std::sync::OnceLock;

/// Whose code a file holds. `frames.c` has the same numbers.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    /// Python's, PyTorch's or Highwater's, whose functions would tell a reader nothing.
    Platform,
    Library,
    User,
}

/// Each list has the beginnings of paths.
struct Folders {
    /// The first that fits a path decides. Any other file is the user's.
    authors: Vec<(String, Author)>,
    /// Paths are shown from the first of these that fits.
    roots: Vec<String>,
}

static FOLDERS: OnceLock<Folders> = OnceLock::new();
/// The installed package that the user has launched.
static LAUNCHED: OnceLock<String> = OnceLock::new();
/// The names of a notebook's cells, by their files.
static CELLS: ProcessLocal<Lock<HashMap<String, String>>> = ProcessLocal::new();

#[pyfunction]
pub fn set_folders(authors: Vec<(Text, bool)>, roots: Vec<Text>) {
    let author = |(start, is_library): (Text, bool)| match is_library {
        true => (start.to_string(), Author::Library),
        false => (start.to_string(), Author::Platform),
    };
    FOLDERS.get_or_init(|| Folders {
        authors: authors.into_iter().map(author).collect(),
        roots: roots.iter().map(|root| root.to_string()).collect(),
    });
}

#[pyfunction]
pub fn set_launched(start: Text) {
    LAUNCHED.get_or_init(|| start.to_string());
}

#[pyfunction]
pub fn name_cell(file: Text, name: Text) {
    CELLS.lock().insert(file.to_string(), name.to_string());
}

#[pyfunction]
pub fn name_class(path: Text, class: Text) {
    highwater::adapter::name_class(&path, &class);
}

pub fn author(path: &[u8]) -> Author {
    let fits = |start: &String| path.starts_with(start.as_bytes());
    let mut authors = FOLDERS.get().into_iter().flat_map(|it| &it.authors);
    match authors.find(|(start, _)| fits(start)) {
        Some((_, Author::Library)) if LAUNCHED.get().is_some_and(fits) => Author::User,
        Some(&(_, author)) => author,
        None => Author::User,
    }
}

#[pyfunction]
pub fn is_users(file: Text) -> bool {
    author(file.as_bytes()) == Author::User
}

#[pyfunction]
pub fn source_text(file: Text, line: i32) -> String {
    place(&file, line, "")
}

/// `function` is that of the library which runs for the line, or empty.
pub fn place(file: &str, line: i32, function: &str) -> String {
    let cell = CELLS.get().and_then(|it| it.lock().get(file).cloned());
    let mut roots = FOLDERS.get().into_iter().flat_map(|it| &it.roots);
    let inside = roots.find_map(|root| file.strip_prefix(root));
    let file = cell.as_deref().or(inside).unwrap_or(file);
    match function {
        "" => format!("{file}:{line}"),
        _ => format!("{file}:{line}{IN_FUNCTION}{function}`"),
    }
}
