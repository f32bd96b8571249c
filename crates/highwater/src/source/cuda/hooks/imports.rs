//! Finds and changes the entries through which a loaded object calls other libraries.
//!
//! Those entries form its global offset table. The object's relocations say which entry belongs to
//! which function.
#![allow(unsafe_code)]

use crate::source::loaded_object::LoadedObject;
use std::ffi::{CStr, c_char};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

// The tags of the dynamic section's entries.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

/// This processor's `GLOB_DAT` and `JUMP_SLOT` relocations, which fill in a function's address.
const IMPORT_KINDS: &[u32] = if cfg!(target_arch = "x86_64") {
    &[6, 7]
} else if cfg!(target_arch = "aarch64") {
    &[1025, 1026]
} else {
    &[]
};

/// A function that an object imports.
pub(super) struct Import {
    /// The address that calls go to.
    pub target: usize,
    /// The addresses of its entries. There may be one for direct calls and one for the PLT.
    entries: Vec<usize>,
}

/// Finds the imports with these names. It returns `None` if the object is linked statically, or if
/// it imports one of them from a place that can't be found.
pub(super) fn find<const N: usize>(
    object: &LoadedObject,
    names: [&CStr; N],
) -> Option<[Option<Import>; N]> {
    let dynamic =
        (object.segments(libc::PT_DYNAMIC).next()).filter(|_| !IMPORT_KINDS.is_empty())?;
    // SAFETY: this segment is mapped, and consists of pairs of a tag and a value.
    let dynamic: &[[usize; 2]] = unsafe { array_at(dynamic.start, dynamic.len()) };
    let value = |tag| {
        let mut pairs = dynamic.iter().take_while(|pair| pair[0] != 0);
        pairs.find(|pair| pair[0] == tag).map(|pair| pair[1])
    };
    // glibc adds the base to these addresses when it loads the object, and musl doesn't.
    let address = |tag| {
        let value = value(tag)?;
        [value, value.wrapping_add(object.base)]
            .into_iter()
            .find(|address| object.contains(*address))
    };
    let symbols = address(DT_SYMTAB)? as *const libc::Elf64_Sym;
    let strings = address(DT_STRTAB)? as *const c_char;
    let relocations = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)]
        .into_iter()
        .filter_map(|(start, size)| address(start).zip(value(size)))
        // SAFETY: the loader has read the same tables. A relocation is three words.
        .flat_map(|(start, size)| unsafe { array_at::<[u64; 3]>(start, size) });

    let mut imports = [const { None }; N];
    for &[offset, info, _addend] in relocations {
        if !IMPORT_KINDS.contains(&(info as u32)) {
            continue;
        }
        // SAFETY: the relocation holds the index of a symbol, which holds that of a C string.
        let name = unsafe {
            let symbol = &*symbols.add((info >> 32) as usize);
            CStr::from_ptr(strings.add(symbol.st_name as usize))
        };
        if let Some(index) = names.iter().position(|wanted| *wanted == name) {
            let entry = object.base + offset as usize;
            let target = target_of(object, entry, name)?;
            let entries = Vec::new();
            let import = imports[index].get_or_insert(Import { target, entries });
            import.entries.push(entry);
        }
    }
    Some(imports)
}

/// Returns the function outside `object` that `entry` leads to.
fn target_of(object: &LoadedObject, entry: usize, name: &CStr) -> Option<usize> {
    let is_elsewhere = |address: &usize| *address != 0 && !object.contains(*address);
    // SAFETY: a relocation names this entry, so it is a mapped and aligned word.
    let current = unsafe { (entry as *const usize).read_volatile() };
    // With lazy binding, an entry points to a stub in the object until its first call. The stub
    // would overwrite the hook, so the function is looked up as the stub would do it.
    Some(current).filter(is_elsewhere).or_else(|| {
        // SAFETY: the name is a C string.
        Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize)
            .filter(is_elsewhere)
    })
}

impl Import {
    /// Sends the later calls of `object` to `replacement`. Other threads may be calling meanwhile.
    ///
    /// # Safety
    /// `replacement` must be a function that can stand in for this one, and `object` must be the
    /// one that this import was found in.
    pub unsafe fn redirect(&self, object: &LoadedObject, replacement: usize) -> io::Result<()> {
        let page_size = crate::source::host::page_size();
        let page_of = |address: usize| address - address % page_size;
        for &entry in &self.entries {
            let page = page_of(entry);
            // After relocating, the loader made the whole pages of this segment read-only.
            let is_read_only = (object.segments(libc::PT_GNU_RELRO))
                .any(|segment| (page_of(segment.start)..page_of(segment.end)).contains(&page));
            let protect = |protection| {
                // SAFETY: the page holds only data, and stays readable.
                if is_read_only && unsafe { libc::mprotect(page as _, page_size, protection) } != 0
                {
                    return Err(io::Error::last_os_error());
                }
                Ok(())
            };
            protect(libc::PROT_READ | libc::PROT_WRITE)?;
            // SAFETY: the entry is an aligned word that is writable now.
            unsafe { AtomicUsize::from_ptr(entry as _) }.store(replacement, Ordering::SeqCst);
            protect(libc::PROT_READ)?;
        }
        Ok(())
    }
}

/// # Safety
/// The `bytes` at `start` must hold values of `T`, and stay mapped while the result is in use.
unsafe fn array_at<'a, T>(start: usize, bytes: usize) -> &'a [T] {
    // SAFETY: the caller vouches for the memory.
    unsafe { std::slice::from_raw_parts(start as *const T, bytes / size_of::<T>()) }
}
