//! The CUDA driver's functions, found at run time, so that a build needs no CUDA toolkit.
#![allow(unsafe_code)]

use crate::Error;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

/// A `CUresult`.
pub(crate) type Code = c_int;
/// A context, stream, event or memory pool.
pub(crate) type Handle = *mut c_void;

pub(crate) const SUCCESS: Code = 0;
pub(crate) const OUT_OF_MEMORY: Code = 2;
pub(crate) const NOT_READY: Code = 600;

macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)*) => {
        #[derive(Debug)]
        pub(crate) struct Driver {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> Code,)*
        }

        fn load() -> Result<Driver, String> {
            let library = highwater_runtime::libcuda::load()?;
            Ok(Driver {
                // SAFETY: the types are those of cuda.h, and the library stays loaded.
                $($field: *unsafe { library.get($symbol) }
                    .map_err(|_| concat!("the driver lacks ", $symbol))?,)*
            })
        }
    };
}

functions! {
    init = "cuInit"(c_uint);
    error_name = "cuGetErrorName"(Code, *mut *const c_char);
    get_device = "cuDeviceGet"(*mut c_int, c_int);
    device_attribute = "cuDeviceGetAttribute"(*mut c_int, c_int, c_int);
    retain_context = "cuDevicePrimaryCtxRetain"(*mut Handle, c_int);
    release_context = "cuDevicePrimaryCtxRelease_v2"(c_int);
    current_context = "cuCtxGetCurrent"(*mut Handle);
    set_context = "cuCtxSetCurrent"(Handle);
    synchronize = "cuCtxSynchronize"();
    create_stream = "cuStreamCreate"(*mut Handle, c_uint);
    destroy_stream = "cuStreamDestroy_v2"(Handle);
    query_stream = "cuStreamQuery"(Handle);
    stream_waits = "cuStreamWaitEvent"(Handle, Handle, c_uint);
    create_event = "cuEventCreate"(*mut Handle, c_uint);
    destroy_event = "cuEventDestroy_v2"(Handle);
    record_event = "cuEventRecord"(Handle, Handle);
    wait_for_event = "cuEventSynchronize"(Handle);
    memory_info = "cuMemGetInfo_v2"(*mut usize, *mut usize);
    current_pool = "cuDeviceGetMemPool"(*mut Handle, c_int);
    pool_attribute = "cuMemPoolGetAttribute"(Handle, c_int, *mut c_void);
    trim_pool = "cuMemPoolTrimTo"(Handle, usize);
    allocate = "cuMemAllocAsync"(*mut u64, usize, Handle);
    free = "cuMemFreeAsync"(u64, Handle);
    allocate_pinned = "cuMemHostAlloc"(*mut *mut c_void, usize, c_uint);
    free_pinned = "cuMemFreeHost"(*mut c_void);
    upload = "cuMemcpyHtoDAsync_v2"(u64, *const c_void, usize, Handle);
    download = "cuMemcpyDtoHAsync_v2"(*mut c_void, u64, usize, Handle);
    copy = "cuMemcpyDtoDAsync_v2"(u64, u64, usize, Handle);
    fill = "cuMemsetD8Async"(u64, u8, usize, Handle);
}

impl Driver {
    pub fn get() -> Result<&'static Self, Error> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        let driver = DRIVER.get_or_init(|| {
            let driver = load();
            #[cfg(feature = "cudarc")]
            let driver = driver.map(Self::allocating_through_cudarc);
            driver
        });
        driver.as_ref().map_err(|cause| Error::NoGpu(cause.clone()))
    }

    /// Beside candle, cudarc calls the driver through the program's imports. Only such calls give
    /// Highwater's block events, so chunks are allocated and freed that way where they can be.
    #[cfg(feature = "cudarc")]
    fn allocating_through_cudarc(self) -> Self {
        use cudarc::driver::sys;

        unsafe extern "C" fn allocate(start: *mut u64, bytes: usize, stream: Handle) -> Code {
            // SAFETY: the caller keeps the rules of this function of the driver.
            unsafe { sys::cuMemAllocAsync(start, bytes, stream.cast()) as Code }
        }
        unsafe extern "C" fn free(start: u64, stream: Handle) -> Code {
            // SAFETY: the caller keeps the rules of this function of the driver.
            unsafe { sys::cuMemFreeAsync(start, stream.cast()) as Code }
        }
        Self {
            allocate,
            free,
            ..self
        }
    }

    pub fn check(&self, code: Code) -> Result<(), Error> {
        match code {
            SUCCESS => Ok(()),
            code => Err(Error::Cuda(self.name(code))),
        }
    }

    /// A code's name, such as `CUDA_ERROR_OUT_OF_MEMORY`.
    pub fn name(&self, code: Code) -> String {
        let mut name = std::ptr::null();
        // SAFETY: the output is valid. The driver leaves it null, or gives a static string.
        unsafe {
            (self.error_name)(code, &mut name);
            match name.is_null() {
                true => format!("CUDA error {code}"),
                false => CStr::from_ptr(name).to_string_lossy().into_owned(),
            }
        }
    }
}
