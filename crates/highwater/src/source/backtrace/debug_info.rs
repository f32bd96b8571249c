//! Reads the symbols and line tables of the program's file.
#![allow(unsafe_code)]

use crate::source::loaded_object::LoadedObject;
use gimli::{EndianSlice, NativeEndian};
use memmap2::Mmap;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Object, ObjectSection, SymbolMap, SymbolMapName};
use std::path::PathBuf;

/// A position in a source file. Inlining gives one address several of them.
pub(super) struct Location {
    pub file: PathBuf,
    /// The compiler leaves this out where it merged the code of several lines.
    pub line: Option<u32>,
    /// The function's name, which may be mangled or lack its module.
    pub function: String,
}

/// The program's file, mapped into memory. All addresses are relative to the file.
pub(super) struct DebugInfo {
    lines: Option<addr2line::Context<EndianSlice<'static, NativeEndian>>>,
    symbols: SymbolMap<SymbolMapName<'static>>,
    constants: &'static [u8],
    /// The fields above borrow from this, so it must be the last one.
    _mapping: Mmap,
}

impl DebugInfo {
    /// Opens the file of `object`, unless another file has taken its place.
    pub fn open(object: &LoadedObject) -> Option<Self> {
        let file = std::fs::File::open(&object.path).ok()?;
        // SAFETY: the program runs from this file, so it already relies on the file not changing.
        let mapping = unsafe { Mmap::map(&file) }.ok()?;
        // SAFETY: the mapping outlives the fields that borrow it, and no method lends them longer.
        let bytes: &'static [u8] = unsafe { &*std::ptr::from_ref(&mapping[..]) };
        let elf = ElfFile64::<object::Endianness>::parse(bytes).ok()?;
        let sizes_in_file = (elf.elf_program_headers().iter())
            .filter(|header| header.p_type(elf.endian()) == object::elf::PT_LOAD)
            .map(|header| header.p_memsz(elf.endian()) as usize);
        if !sizes_in_file.eq(object.segments(libc::PT_LOAD).map(|segment| segment.len())) {
            return None;
        }
        // A compressed section reads as empty, which leaves the functions' names.
        let section = |name: &str| -> &'static [u8] {
            match elf.section_by_name(name).map(|s| s.uncompressed_data()) {
                Some(Ok(std::borrow::Cow::Borrowed(data))) => data,
                _ => &[],
            }
        };
        let dwarf = gimli::Dwarf::load(|id| Ok(EndianSlice::new(section(id.name()), NativeEndian)));
        Some(Self {
            lines: dwarf.and_then(addr2line::Context::from_dwarf).ok(),
            symbols: elf.symbol_map(),
            constants: section(".rodata"),
            _mapping: mapping,
        })
    }

    /// Returns the program's constants, among which are the paths that its panics print.
    pub fn constants(&self) -> &[u8] {
        self.constants
    }

    /// Returns the name of the Rust function that holds `address`, without its hash.
    pub fn function(&self, address: u64) -> Option<String> {
        demangle(self.symbols.containing(address)?.name())
    }

    /// Returns the name of the crate that defines `main`, and that function's address.
    pub fn main_function(&self) -> Option<(String, u64)> {
        let symbols = self.symbols.symbols().iter();
        (symbols.filter(|symbol| symbol.name().contains("4main"))).find_map(|symbol| {
            let name = demangle(symbol.name())?;
            let (crate_name, function) = name.split_once("::")?;
            (function == "main").then(|| (crate_name.to_owned(), symbol.address()))
        })
    }

    /// Returns the directory in which the code at `address` was compiled.
    pub fn compilation_directory(&self, address: u64) -> Option<PathBuf> {
        let unit = (self.lines.as_ref()?.find_dwarf_and_unit(address)).skip_all_loads()?;
        Some(unit.comp_dir?.to_string().ok()?.into())
    }

    /// Returns the locations of `address`, innermost first. There are none without line tables.
    pub fn locations(&self, address: u64) -> Vec<Location> {
        let mut locations = Vec::new();
        if let Some(lines) = &self.lines
            && let Ok(mut frames) = lines.find_frames(address).skip_all_loads()
        {
            while let Ok(Some(frame)) = frames.next() {
                let function = frame
                    .function
                    .map(|function| function.name.to_string_lossy());
                locations.extend(frame.location.and_then(|location| {
                    Some(Location {
                        file: location.file?.into(),
                        line: location.line.filter(|line| *line != 0),
                        function: function.unwrap_or_default().into_owned(),
                    })
                }));
            }
        }
        locations
    }
}

/// Returns the readable form of a Rust symbol, and `None` for other languages' symbols.
pub(super) fn demangle(symbol: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(symbol).ok()?;
    // Some C++ symbols have the same form, but only Rust's have a hash to leave out.
    Some(format!("{demangled:#}")).filter(|name| *name != demangled.to_string())
}
