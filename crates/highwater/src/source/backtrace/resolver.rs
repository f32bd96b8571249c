//! Turns return addresses into places in the user's code.

use super::debug_info::{DebugInfo, demangle};
use super::user_code::{Project, UserCode, is_allocator};
use crate::source::loaded_object::LoadedObject;
use std::collections::BTreeMap;

/// The place in the user's code that a block was allocated from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    /// A file and a line, such as `src/train.rs:63`, or else the name of a function.
    pub place: String,
    /// Whether `place` is a file and a line. It isn't if the program has no line tables.
    pub has_line: bool,
}

/// Resolves addresses, and remembers each answer.
///
/// Only the executable or library that Highwater is linked into can hold the user's code. Frames in
/// other libraries are passed over, so their files are never read.
pub(super) struct Resolver {
    sources: BTreeMap<usize, Option<Source>>,
    program: Option<Program>,
}

impl Resolver {
    pub const fn new() -> Self {
        Self {
            sources: BTreeMap::new(),
            program: None,
        }
    }

    /// Returns the source of the first of `frames` that lies in the user's code.
    pub fn innermost_source(&mut self, frames: &[usize]) -> Option<&Source> {
        for frame in frames {
            if !self.sources.contains_key(frame) {
                // A failure to open the file isn't cached, since it may be a passing one.
                self.program = self.program.take().or_else(Program::open);
                let source = self.program.as_ref()?.source_at(*frame);
                self.sources.insert(*frame, source);
            }
            if self.sources[frame].is_some() {
                return self.sources[frame].as_ref();
            }
        }
        None
    }

    /// Closes the program's file, and frees what was read from it.
    pub fn unload(&mut self) {
        self.program = None;
    }
}

struct Program {
    object: LoadedObject,
    debug_info: DebugInfo,
    user_code: UserCode,
}

impl Program {
    fn open() -> Option<Self> {
        let object = LoadedObject::own()?;
        let debug_info = DebugInfo::open(&object)?;
        let (main_crate, main_address) = debug_info.main_function().unzip();
        let main_file = main_address.and_then(|address| debug_info.locations(address).pop());
        let main_directory = main_file.and_then(|main| Some(main.file.parent()?.to_owned()));
        // Cargo compiles a workspace from its root. A library has no `main` to show where that is.
        let root = (main_address.and_then(|address| debug_info.compilation_directory(address)))
            .or_else(|| std::env::current_dir().ok())
            .filter(|root| root.parent().is_some());
        let project = Project {
            main_crate,
            main_directory,
            root,
        };
        Some(Self {
            user_code: UserCode::new(project, debug_info.constants()),
            object,
            debug_info,
        })
    }

    fn source_at(&self, return_address: usize) -> Option<Source> {
        // A return address lies just after its call, which may be on another line.
        let call = Some(return_address - 1).filter(|call| self.object.contains(*call))?;
        let address = (call - self.object.base) as u64;
        let function = self.debug_info.function(address);
        if function.as_deref().is_some_and(is_allocator) {
            return None;
        }
        let locations = self.debug_info.locations(address);
        if locations.is_empty() {
            let function = function.filter(|name| self.user_code.has_function(name))?;
            return Some(function_source(&function));
        }
        let location = locations.into_iter().find(|location| {
            self.user_code.has_file(&location.file) && !is_allocator(&location.function)
        })?;
        let Some(line) = location.line else {
            let name = demangle(&location.function).or(function)?;
            return Some(function_source(&name));
        };
        let path = self.user_code.short_path(&location.file);
        Some(Source {
            place: format!("{}:{line}", path.display()),
            has_line: true,
        })
    }
}

/// Names a function. A closure gets the name of the function that it is written in.
fn function_source(mut name: &str) -> Source {
    while let Some((outer, last)) = name.rsplit_once("::")
        && last.starts_with('{')
        && last.ends_with('}')
    {
        name = outer;
    }
    Source {
        place: name.to_owned(),
        has_line: false,
    }
}
