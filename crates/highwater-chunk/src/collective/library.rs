//! NCCL's functions, found at run time.
//!
//! cudarc has bindings too, but beside candle they are linked at build time, so that every trainer
//! would need NCCL to start.
#![allow(unsafe_code)]

use super::CollectiveError;
use crate::gpu::driver::Handle;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

pub(super) type Comm = *mut c_void;

pub(super) const SUCCESS: c_int = 0;
pub(super) const IN_PROGRESS: c_int = 7;
pub(super) const SUM: c_int = 0;
pub(super) const FLOAT16: c_int = 6;
pub(super) const FLOAT32: c_int = 7;
pub(super) const BFLOAT16: c_int = 9;

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct UniqueId(pub [u8; 128]);

/// `ncclConfig_t` as of NCCL 2.14. Later releases read its size and version, and default the rest.
#[repr(C)]
pub(super) struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    undefined: c_int,
}

impl Config {
    /// Calls return at once and are polled, which is what lets them time out.
    pub const NON_BLOCKING: Self = Self {
        size: size_of::<Self>(),
        magic: 0xcafe_beef,
        version: 21400,
        blocking: 0,
        undefined: c_int::MIN,
    };
}

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),*) -> $result:ty;)*) => {
        #[derive(Debug)]
        pub(super) struct Library {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        fn load() -> Result<Library, String> {
            // SAFETY: loading NCCL runs only its own initialisers.
            let loaded = unsafe { libloading::Library::new("libnccl.so.2") }.map_err(|_| {
                "libnccl.so.2 can't be loaded: install NCCL, or add its folder to LD_LIBRARY_PATH"
            })?;
            let loaded: &'static libloading::Library = Box::leak(Box::new(loaded));
            Ok(Library {
                // SAFETY: the types are those of nccl.h, and the library stays loaded.
                $($field: *unsafe { loaded.get($symbol) }.map_err(|_| {
                    concat!("this NCCL lacks ", $symbol, ": install 2.14 or later")
                })?,)*
            })
        }
    };
}

functions! {
    unique_id = "ncclGetUniqueId"(*mut UniqueId) -> c_int;
    init = "ncclCommInitRankConfig"(*mut Comm, c_int, UniqueId, c_int, *mut Config) -> c_int;
    progress = "ncclCommGetAsyncError"(Comm, *mut c_int) -> c_int;
    finalize = "ncclCommFinalize"(Comm) -> c_int;
    destroy = "ncclCommDestroy"(Comm) -> c_int;
    abort = "ncclCommAbort"(Comm) -> c_int;
    describe = "ncclGetErrorString"(c_int) -> *const c_char;
    broadcast = "ncclBroadcast"(u64, u64, usize, c_int, c_int, Comm, Handle) -> c_int;
    reduce = "ncclReduce"(u64, u64, usize, c_int, c_int, c_int, Comm, Handle) -> c_int;
    all_reduce = "ncclAllReduce"(u64, u64, usize, c_int, c_int, Comm, Handle) -> c_int;
}

impl Library {
    pub fn get() -> Result<&'static Self, CollectiveError> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        LIBRARY
            .get_or_init(load)
            .as_ref()
            .map_err(|cause| CollectiveError::Backend(cause.clone()))
    }

    /// Passes a call that has succeeded or is still under way.
    pub fn check(&self, code: c_int) -> Result<(), CollectiveError> {
        if matches!(code, SUCCESS | IN_PROGRESS) {
            return Ok(());
        }
        // SAFETY: NCCL gives a static string for every code.
        let cause = unsafe { CStr::from_ptr((self.describe)(code)) }.to_string_lossy();
        Err(CollectiveError::Backend(format!(
            "NCCL failed: {cause}; set NCCL_DEBUG=WARN to see why"
        )))
    }
}
