//! Finds an executable or shared library in this process's memory.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// An ELF file that the dynamic loader has mapped.
pub(super) struct LoadedObject {
    /// The path that it was loaded from.
    pub path: PathBuf,
    /// The difference between an address in memory and the same address in the file.
    pub base: usize,
    /// Each segment's type (`PT_LOAD` and so on) and its addresses in memory.
    segments: Vec<(u32, Range<usize>)>,
}

impl LoadedObject {
    /// Finds the object that Highwater is linked into. Rust links crates statically, so it holds
    /// the user's code and the framework too.
    pub fn own() -> Option<Self> {
        Self::containing(Self::own as *const () as usize)
    }

    /// Finds the object that is mapped at `address`.
    pub fn containing(address: usize) -> Option<Self> {
        let mut search = Search {
            address,
            found: None,
        };
        // SAFETY: `visit` expects a pointer to a `Search`, and this one outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.found
    }

    /// Returns the addresses of the segments of one type.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        (self.segments.iter())
            .filter(move |segment| segment.0 == kind)
            .map(|segment| segment.1.clone())
    }

    /// Returns whether `address` lies in this object.
    pub fn contains(&self, address: usize) -> bool {
        (self.segments(libc::PT_LOAD)).any(|segment| segment.contains(&address))
    }
}

struct Search {
    address: usize,
    found: Option<LoadedObject>,
}

/// Looks at one object for `dl_iterate_phdr`, and returns 1 to end the search.
unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description, and `containing` passes its `Search`.
    let (info, search) = unsafe { (&*info, &mut *search.cast::<Search>()) };
    if info.dlpi_phdr.is_null() || info.dlpi_name.is_null() {
        return 0;
    }
    // SAFETY: the loader keeps the headers and the name alive during this call.
    let (headers, name) = unsafe {
        (
            std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            CStr::from_ptr(info.dlpi_name).to_bytes(),
        )
    };
    let base = info.dlpi_addr as usize;
    let segments = headers.iter().map(|header| {
        let start = base.wrapping_add(header.p_vaddr as usize);
        (header.p_type, start..start + header.p_memsz as usize)
    });
    // Other objects are passed over without allocating, since the loader's lock is held.
    let mut loaded = segments.clone().filter(|(kind, _)| *kind == libc::PT_LOAD);
    if !loaded.any(|(_, addresses)| addresses.contains(&search.address)) {
        return 0;
    }
    search.found = Some(LoadedObject {
        // The executable has no name here. This link works even after a rebuild replaced its file.
        path: match name {
            [] => "/proc/self/exe".into(),
            _ => OsStr::from_bytes(name).into(),
        },
        base,
        segments: segments.collect(),
    });
    1
}
