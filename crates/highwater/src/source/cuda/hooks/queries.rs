//! The questions that the hooks ask the driver about a call. None of them changes its state.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

/// The driver's `CUresult`.
pub(super) type Status = c_int;
/// A stream or a pool. The driver's handles are pointers that only it may follow.
pub(super) type Handle = usize;

pub(super) const SUCCESS: Status = 0;
const NOT_CAPTURING: c_int = 0;
const RELAXED_CAPTURE_MODE: c_int = 2;

/// The driver's functions, as the program's own calls would find them.
pub(super) struct Queries {
    stream_is_capturing: unsafe extern "C" fn(Handle, &mut c_int) -> Status,
    /// Drivers before CUDA 12.8 lack this one.
    stream_get_device: Option<unsafe extern "C" fn(Handle, &mut c_int) -> Status>,
    context_get_device: unsafe extern "C" fn(&mut c_int) -> Status,
    device_get_pool: unsafe extern "C" fn(&mut Handle, c_int) -> Status,
    exchange_capture_mode: unsafe extern "C" fn(&mut c_int) -> Status,
}

impl Queries {
    /// Looks the functions up in the libraries that are already loaded.
    pub fn find() -> Option<Self> {
        // SAFETY: each field has the signature that the driver documents for that name.
        unsafe {
            Some(Self {
                stream_is_capturing: function(c"cuStreamIsCapturing")?,
                stream_get_device: function(c"cuStreamGetDevice"),
                context_get_device: function(c"cuCtxGetDevice")?,
                device_get_pool: function(c"cuDeviceGetMemPool")?,
                exchange_capture_mode: function(c"cuThreadExchangeStreamCaptureMode")?,
            })
        }
    }

    /// Returns whether a graph capture records the work on `stream`. The driver answers with an
    /// error when it would refuse that work, which counts as yes: the pool is left alone in both.
    ///
    /// `stream` must be one that the program passed to the driver in the call that is hooked.
    pub fn is_capturing(&self, stream: Handle) -> bool {
        let mut capture = NOT_CAPTURING;
        // SAFETY: the program vouches for the stream, and the result has room.
        let status = unsafe { (self.stream_is_capturing)(stream, &mut capture) };
        status != SUCCESS || capture != NOT_CAPTURING
    }

    /// Returns the ordinal of the device of `stream`, which must not be capturing. With no stream,
    /// or with an older driver, it returns that of the current context. cudarc keeps the two equal.
    pub fn device(&self, stream: Option<Handle>) -> Option<u32> {
        let mut device = 0;
        // SAFETY: the program vouches for the stream, and the result has room.
        let status = unsafe {
            match stream.zip(self.stream_get_device) {
                Some((stream, get_device)) => get_device(stream, &mut device),
                None => (self.context_get_device)(&mut device),
            }
        };
        u32::try_from(device).ok().filter(|_| status == SUCCESS)
    }

    /// Returns the pool that a device allocates from by default.
    pub fn current_pool(&self, ordinal: u32) -> Option<Handle> {
        let (mut pool, mut mode) = (0, RELAXED_CAPTURE_MODE);
        // SAFETY: the results have room. Relaxed mode protects another thread's graph capture.
        let status = unsafe {
            (self.exchange_capture_mode)(&mut mode);
            let status = (self.device_get_pool)(&mut pool, ordinal as c_int);
            (self.exchange_capture_mode)(&mut mode);
            status
        };
        (status == SUCCESS).then_some(pool)
    }
}

/// # Safety
/// `F` must be the pointer type of the function that has this name.
unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    // SAFETY: the name is a C string, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}
