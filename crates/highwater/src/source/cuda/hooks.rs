//! Reports the blocks that the program allocates from a GPU's memory pool.
//!
//! candle links to the CUDA driver, and so calls it through the program's table of imported
//! functions. [`install`] points a few entries of that table at the hooks in this module. Defining
//! the driver's symbols in this crate would work too, but it would change how every program links,
//! clash with any other crate that did the same, and stay in effect while Highwater is disabled.
//!
//! A hook passes its arguments on to whatever the entry pointed at, which may be a preloaded
//! wrapper, and returns the result unchanged. It never initializes CUDA or makes a context.
//!
//! The events add up to the pool's own figure, with one exception. When `cuMemFree` frees a pool's
//! block, driver 580 releases the memory but goes on counting it as used. The hooks report that
//! free, because the address can be given out again. cudarc never frees a pool's block that way.
//!
//! The hooks don't see calls that other shared libraries make, or calls through an address from
//! `dlsym`, as with cudarc's `dynamic-loading` feature. cudarc keeps each address from its first
//! use on, so a hook on `dlsym` could see all calls, some or none, and couldn't tell which.
#![allow(unsafe_code)]

mod imports;
mod pages;
mod queries;
#[cfg(test)]
mod tests;

use crate::source::loaded_object::LoadedObject;
use highwater_cuda::Driver;
use highwater_cuda::driver::{Code, OUT_OF_MEMORY, PER_THREAD_STREAM, SUCCESS};
use highwater_runtime::Uncounted;
use queries::{Handle, Queries};
use std::ffi::CStr;
use std::sync::OnceLock;

/// A change in the memory that a GPU's current pool has in use, or a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The pool gave out a block. Memory that a graph capture asks for isn't the pool's.
    Allocated {
        ordinal: u32,
        address: u64,
        bytes: u64,
    },
    /// A block is about to be freed, so no other thread can have its address yet. It may be one
    /// that was never reported, such as a block from before [`install`] or from `cuMemAlloc`.
    Freed { address: u64 },
    /// The driver had no room for a block, in a pool or outside of one.
    Refused { ordinal: u32, bytes: u64 },
}

type Allocate = unsafe extern "C" fn(*mut u64, usize) -> Code;
type AllocateAsync = unsafe extern "C" fn(*mut u64, usize, Handle) -> Code;
type AllocateFromPool = unsafe extern "C" fn(*mut u64, usize, Handle, Handle) -> Code;
type Free = unsafe extern "C" fn(u64) -> Code;
type FreeAsync = unsafe extern "C" fn(u64, Handle) -> Code;

/// The driver's functions and their hooks. A hook's type parameter is its index here. The frees
/// come first, so that no block is reported whose free could be missed.
const HOOKS: [(&CStr, *const ()); 8] = [
    (c"cuMemFree_v2", free::<0> as _),
    (c"cuMemFreeAsync", free_async::<1> as _),
    (c"cuMemFreeAsync_ptsz", free_async::<2> as _),
    (c"cuMemAlloc_v2", allocate::<3> as _),
    (c"cuMemAllocAsync", allocate_async::<4> as _),
    (c"cuMemAllocAsync_ptsz", allocate_async::<5> as _),
    (c"cuMemAllocFromPoolAsync", allocate_from_pool::<6> as _),
    (
        c"cuMemAllocFromPoolAsync_ptsz",
        allocate_from_pool::<7> as _,
    ),
];

/// The functions that begin a graph capture. The linker imports only those that a program uses.
const CAPTURES: [&CStr; 4] = [
    c"cuStreamBeginCapture_v2",
    c"cuStreamBeginCapture_v2_ptsz",
    c"cuStreamBeginCaptureToGraph",
    c"cuStreamBeginCaptureToGraph_ptsz",
];

/// What the hooks need. It is set before any of them can be called.
static STATE: OnceLock<State> = OnceLock::new();

struct State {
    on_event: fn(Event),
    queries: Queries,
    /// Whether the program can begin a capture. If not, its frees are spared a call to the driver.
    may_capture: bool,
    /// The address that each of [`HOOKS`] forwards to, or zero if the program doesn't import it.
    originals: [usize; HOOKS.len()],
}

/// Sends all later events to `on_event`, and returns whether there can be any. Only the first call
/// has an effect.
///
/// `on_event` runs on the thread that called the driver, and must not panic.
pub(crate) fn install(on_event: fn(Event)) -> bool {
    static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
    *IS_INSTALLED.get_or_init(|| {
        let _uncounted = Uncounted::begin();
        LoadedObject::own().is_some_and(|object| install_in(&object, on_event).is_some())
    })
}

fn install_in(object: &LoadedObject, on_event: fn(Event)) -> Option<()> {
    let imports = imports::find(object, HOOKS.map(|(name, _)| name))?;
    if imports.iter().all(Option::is_none) {
        return None;
    }
    let state = State {
        on_event,
        queries: Queries(Driver::if_loaded()?),
        may_capture: imports::find(object, CAPTURES)
            .is_none_or(|it| it.iter().any(Option::is_some)),
        originals: (imports.each_ref()).map(|import| import.as_ref().map_or(0, |i| i.target)),
    };
    STATE.set(state).ok()?;
    for (import, (_, hook)) in imports.iter().zip(HOOKS) {
        if let Some(import) = import {
            // SAFETY: the hook has the function's signature, and forwards to it.
            unsafe { import.redirect(object, hook as usize) }.ok()?;
        }
    }
    Some(())
}

impl State {
    /// Reports the outcome of an allocation on `stream`. `pool` is the pool that was named, if any.
    ///
    /// # Safety
    /// If `status` is success, `address` must point to the driver's result.
    unsafe fn report(
        &self,
        status: Code,
        address: *const u64,
        bytes: usize,
        stream: Handle,
        pool: Option<Handle>,
    ) {
        let bytes = bytes as u64;
        if status == OUT_OF_MEMORY {
            self.report_refusal(bytes, Some(stream));
        } else if status == SUCCESS && bytes > 0 {
            // SAFETY: the call succeeded.
            let address = unsafe { *address };
            if let Some(ordinal) = pages::owner(address, || self.owner_of_new_block(stream, pool)) {
                (self.on_event)(Event::Allocated {
                    ordinal,
                    address,
                    bytes,
                });
            }
        }
    }

    /// The GPU whose current pool serves an allocation on `stream`, if one does.
    fn owner_of_new_block(&self, stream: Handle, pool: Option<Handle>) -> Option<u32> {
        let is_captured = self.queries.is_capturing(stream);
        let ordinal = (!is_captured).then(|| self.queries.device(Some(stream)))??;
        let is_current = pool.is_none_or(|pool| self.queries.current_pool(ordinal) == Some(pool));
        is_current.then_some(ordinal)
    }

    fn report_refusal(&self, bytes: u64, stream: Option<Handle>) {
        let stream = stream.filter(|stream| !self.queries.is_capturing(*stream));
        if let Some(ordinal) = self.queries.device(stream) {
            (self.on_event)(Event::Refused { ordinal, bytes });
        }
    }
}

/// Returns the state, and the function that a hook forwards to.
///
/// # Safety
/// `F` must be the type of the function at `index` in [`HOOKS`], and its hook must be installed.
unsafe fn original<F: Copy>(index: usize) -> (&'static State, F) {
    let state = STATE.wait();
    // SAFETY: an installed hook has an address here, and the caller vouches for its type.
    (state, unsafe {
        std::mem::transmute_copy(&state.originals[index])
    })
}

/// Returns the stream that the function at `INDEX` takes `stream` to mean. In the driver's `_ptsz`
/// functions, a null stream stands for the thread's own.
fn effective_stream<const INDEX: usize>(stream: Handle) -> Handle {
    let is_per_thread = const { matches!(HOOKS[INDEX].0.to_bytes(), [.., b'p', b't', b's', b'z']) };
    match stream {
        0 if is_per_thread => PER_THREAD_STREAM,
        _ => stream,
    }
}

unsafe extern "C" fn allocate<const INDEX: usize>(address: *mut u64, bytes: usize) -> Code {
    // SAFETY: this hook has the original's type, and passes on its caller's arguments.
    unsafe {
        let (state, original) = original::<Allocate>(INDEX);
        let status = original(address, bytes);
        if status == OUT_OF_MEMORY {
            state.report_refusal(bytes as u64, None);
        }
        status
    }
}

unsafe extern "C" fn allocate_async<const INDEX: usize>(
    address: *mut u64,
    bytes: usize,
    stream: Handle,
) -> Code {
    // SAFETY: this hook has the original's type, and passes on its caller's arguments.
    unsafe {
        let (state, original) = original::<AllocateAsync>(INDEX);
        let status = original(address, bytes, stream);
        let stream = effective_stream::<INDEX>(stream);
        state.report(status, address, bytes, stream, None);
        status
    }
}

unsafe extern "C" fn allocate_from_pool<const INDEX: usize>(
    address: *mut u64,
    bytes: usize,
    pool: Handle,
    stream: Handle,
) -> Code {
    // SAFETY: this hook has the original's type, and passes on its caller's arguments.
    unsafe {
        let (state, original) = original::<AllocateFromPool>(INDEX);
        let status = original(address, bytes, pool, stream);
        let stream = effective_stream::<INDEX>(stream);
        state.report(status, address, bytes, stream, Some(pool));
        status
    }
}

unsafe extern "C" fn free<const INDEX: usize>(address: u64) -> Code {
    // SAFETY: this hook has the original's type, and passes on its caller's argument.
    unsafe {
        let (state, original) = original::<Free>(INDEX);
        if address != 0 {
            (state.on_event)(Event::Freed { address });
        }
        original(address)
    }
}

unsafe extern "C" fn free_async<const INDEX: usize>(address: u64, stream: Handle) -> Code {
    // SAFETY: this hook has the original's type, and passes on its caller's arguments.
    unsafe {
        let (state, original) = original::<FreeAsync>(INDEX);
        // During a capture, the driver frees only the graph's own memory.
        let is_captured = || {
            state
                .queries
                .is_capturing(effective_stream::<INDEX>(stream))
        };
        if address != 0 && !(state.may_capture && is_captured()) {
            (state.on_event)(Event::Freed { address });
        }
        original(address, stream)
    }
}
