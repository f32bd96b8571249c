//! Loads the CUDA driver. cudarc panics when the library or a symbol is missing, so every caller
//! checks here first.
#![allow(unsafe_code)]

use libloading::os::unix::{Library, RTLD_LAZY};
use std::sync::OnceLock;

const NAME: &str = "libcuda.so.1";
/// The newest calls that Highwater makes. NVIDIA removes no call, so a driver that has these has
/// the rest.
const NEWEST_SYMBOLS: [&str; 5] = [
    "cuDeviceGetMemPool",
    "cuMemAllocAsync",
    "cuMemFreeAsync",
    "cuMemPoolGetAttribute",
    "cuMemPoolSetAttribute",
];

/// The driver, which is loaded if need be and never unloaded. The error names the cause.
pub fn load() -> Result<&'static Library, String> {
    open(0)
}

/// The driver, if the process has loaded it already.
pub fn if_loaded() -> Option<&'static Library> {
    open(libc::RTLD_NOLOAD).ok()
}

fn open(flags: i32) -> Result<&'static Library, String> {
    static LOADED: OnceLock<Library> = OnceLock::new();
    if let Some(library) = LOADED.get() {
        return Ok(library);
    }
    // SAFETY: the driver's initializers have no preconditions.
    let library = unsafe { Library::open(Some(NAME), RTLD_LAZY | flags) }
        .map_err(|_| format!("{NAME} can't be loaded: install NVIDIA's driver"))?;
    for symbol in NEWEST_SYMBOLS {
        // SAFETY: the address isn't used.
        unsafe { library.get::<*const ()>(symbol) }
            .map_err(|_| format!("the driver lacks {symbol}: it takes CUDA 11.2 or later"))?;
    }
    Ok(LOADED.get_or_init(|| library))
}
