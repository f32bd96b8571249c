//! Turns return addresses into places in the user's code.

use super::debug_info::{DebugInfo, Location, demangle};
use super::user_code::{
    Project, UserCode, is_allocator, is_dependency_file, is_dependency_function, pushes_plain_data,
};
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

/// What one return address stands for. With inlining, that is several calls.
#[derive(Default)]
struct Frame {
    /// Those in the user's code, innermost first.
    sources: Vec<Source>,
    /// As in [`Calls`], for the calls inside those.
    is_in_dependency: bool,
    pushes_plain_data: bool,
}

/// The user's code in a whole stack.
#[derive(Clone, Debug, Default)]
pub(crate) struct Calls {
    /// As [`Source::place`], innermost first.
    pub lines: Vec<String>,
    /// Whether the innermost line has called a dependency, and not only Rust's own library.
    pub is_in_dependency: bool,
    /// Whether it pushes an item that can hold no tensor, such as a string.
    pub pushes_plain_data: bool,
}

/// Resolves addresses, and remembers each answer.
///
/// Only the executable or library that Highwater is linked into can hold the user's code. Frames in
/// other libraries are passed over, so their files are never read.
pub(super) struct Resolver {
    frames: BTreeMap<usize, Frame>,
    program: Option<Program>,
}

impl Resolver {
    pub const fn new() -> Self {
        Self {
            frames: BTreeMap::new(),
            program: None,
        }
    }

    /// Returns the source of the first of `stack` that lies in the user's code.
    pub fn innermost_source(&mut self, stack: &[usize]) -> Option<Source> {
        for &address in stack {
            if let Some(source) = self.frame(address)?.sources.first() {
                return Some(source.clone());
            }
        }
        None
    }

    /// Returns all of the user's code in `stack`. That reads more of the program's line tables.
    pub fn calls(&mut self, stack: &[usize]) -> Option<Calls> {
        let mut calls = Calls::default();
        for &address in stack {
            let frame = self.frame(address)?;
            if calls.lines.is_empty() {
                calls.is_in_dependency |= frame.is_in_dependency;
                calls.pushes_plain_data |= frame.pushes_plain_data;
            }
            (calls.lines).extend(frame.sources.iter().map(|source| source.place.clone()));
        }
        (!calls.lines.is_empty()).then_some(calls)
    }

    fn frame(&mut self, address: usize) -> Option<&Frame> {
        if !self.frames.contains_key(&address) {
            // A failure to open the file isn't cached, since it may be a passing one.
            self.program = self.program.take().or_else(Program::open);
            let frame = self.program.as_ref()?.frame_at(address);
            self.frames.insert(address, frame.unwrap_or_default());
        }
        self.frames.get(&address)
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

    fn frame_at(&self, return_address: usize) -> Option<Frame> {
        // A return address lies just after its call, which may be on another line.
        let call = Some(return_address - 1).filter(|call| self.object.contains(*call))?;
        let address = (call - self.object.base) as u64;
        let function = self.debug_info.function(address);
        if function.as_deref().is_some_and(is_allocator) {
            return None;
        }
        let (mut frame, locations) = (Frame::default(), self.debug_info.locations(address));
        if locations.is_empty() {
            match function? {
                name if self.user_code.has_function(&name) => {
                    frame.sources.push(function_source(&name))
                }
                name => frame.is_in_dependency = is_dependency_function(&name),
            }
            return Some(frame);
        }
        for location in locations.iter().filter(|it| !is_allocator(&it.function)) {
            if self.user_code.has_file(&location.file) {
                frame
                    .sources
                    .extend(self.source_at(location, function.as_deref()));
            } else if frame.sources.is_empty() {
                frame.is_in_dependency |= is_dependency_file(&location.file);
                frame.pushes_plain_data |= pushes_plain_data(&location.function);
            }
        }
        Some(frame)
    }

    fn source_at(&self, location: &Location, function: Option<&str>) -> Option<Source> {
        let Some(line) = location.line else {
            return Some(function_source(
                demangle(&location.function).as_deref().or(function)?,
            ));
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
