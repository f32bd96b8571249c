//! The shim's C interface, behind safe methods. The structs mirror those in `shim/shim.cpp`.
#![allow(unsafe_code)]

use crate::flow::ffi::{Follower, RawOperand};
use highwater::DeviceId;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

/// The shim, once it listens.
pub(crate) static SHIM: OnceLock<&'static Shim> = OnceLock::new();

/// A CUDA ordinal, or -1 for the host.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Device(pub i32);

impl Device {
    pub const HOST: Self = Self(-1);

    pub fn id(self) -> DeviceId {
        u32::try_from(self.0).map_or(DeviceId::Cpu, DeviceId::Cuda)
    }
}

/// One of an allocator's blocks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Storage {
    pub device: Device,
    /// Whether the block's free will be reported.
    pub is_reported: bool,
    pub address: u64,
    pub bytes: u64,
}

/// PyTorch's id of a private pool. The default is the ordinary cache.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pool(pub u64, pub u64);

/// A shared library, and the address that it is loaded at.
#[repr(C)]
pub(crate) struct Library {
    pub path: *const c_char,
    pub base: u64,
}

/// PyTorch's own counters for a GPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub allocated: i64,
    pub allocated_peak: i64,
    pub reserved: i64,
}

/// What the shim calls.
#[repr(C)]
pub(crate) struct Listener {
    pub allocated: extern "C" fn(Device, Pool, u64, u64),
    pub freed: extern "C" fn(Device, Pool, u64, u64),
    pub refused: extern "C" fn(Device, u64),
    pub reserved: extern "C" fn(Device, Pool, i64),
    pub cuda_grows: extern "C" fn(),
    pub operation_begins: extern "C" fn(u64, i64) -> bool,
    pub operation_found: extern "C" fn(u64, u64),
    pub gradient_stored: extern "C" fn(TensorRef<'_>, TensorRef<'_>),
    pub thread_leaves: extern "C" fn(bool),
    pub witness_freed: extern "C" fn(u64),
}

/// The functions of a compiled shim.
#[repr(C)]
#[derive(Debug)]
pub struct Shim {
    pub(crate) start_listening: extern "C" fn(&Listener) -> bool,
    pub(crate) resume_in_child: extern "C" fn(),
    pub(crate) started_gpus: extern "C" fn() -> i32,
    pub(crate) listen_to_cuda: extern "C" fn() -> bool,
    pub(crate) cuda_totals: extern "C" fn(Device, &mut Totals) -> bool,
    pub(crate) cuda_fraction: extern "C" fn(Device, &mut f64) -> bool,
    pub(crate) is_benchmarking: extern "C" fn() -> bool,
    pub(crate) cuda_library: extern "C" fn(&mut Library) -> bool,
    pub(crate) blocks_of: extern "C" fn(TensorRef<'_>, &mut [Storage; 3]),
    pub(crate) implementation_of: unsafe extern "C" fn(*const c_void) -> *const c_void,
    pub(crate) next_number: extern "C" fn() -> u64,
    pub(crate) this_thread: extern "C" fn() -> u64,
    pub(crate) is_grad_enabled: extern "C" fn() -> bool,
    pub(crate) requires_grad: extern "C" fn(TensorRef<'_>) -> bool,
    pub(crate) view_for_zeros: extern "C" fn(bool) -> bool,
    pub(crate) follow_passes: extern "C" fn(bool, bool),
    pub(crate) hook_gradient: extern "C" fn(TensorRef<'_>),
    pub(crate) add_witness: extern "C" fn() -> Option<NonZeroU64>,
    pub(crate) pinned_bytes: extern "C" fn(&mut i64) -> bool,
    pub(crate) follow_operations: extern "C" fn(Option<&'static Follower>),
    pub(crate) operand_of: extern "C" fn(TensorRef<'_>, &mut MaybeUninit<RawOperand>) -> bool,
    pub(crate) node_bytes: u64,
}

impl Shim {
    pub(crate) fn listen(&self, listener: &Listener) -> bool {
        (self.start_listening)(listener)
    }

    pub(crate) fn totals(&self, device: Device) -> Option<Totals> {
        let mut totals = Totals::default();
        (self.cuda_totals)(device, &mut totals).then_some(totals)
    }

    /// The share of a GPU that the allocator may use.
    pub(crate) fn fraction(&self, device: Device) -> Option<f64> {
        let mut fraction = 1.0;
        (self.cuda_fraction)(device, &mut fraction).then_some(fraction)
    }

    /// The page-locked memory that libtorch holds, in use or cached.
    pub(crate) fn pinned(&self) -> Option<u64> {
        let mut bytes = 0;
        (self.pinned_bytes)(&mut bytes).then(|| bytes.try_into().ok())?
    }

    /// The path and the address of the library that calls cuDNN and cuBLAS.
    pub(crate) fn cuda_library(&self) -> Option<(PathBuf, u64)> {
        let mut library = Library {
            path: std::ptr::null(),
            base: 0,
        };
        (self.cuda_library)(&mut library).then(|| {
            // SAFETY: the shim has set the path to the loader's own, and libtorch is never unloaded.
            let path = unsafe { CStr::from_ptr(library.path) };
            (OsStr::from_bytes(path.to_bytes()).into(), library.base)
        })
    }
}

/// Whether this thread's operations build a graph. Returns false if no shim is installed.
pub fn is_grad_enabled() -> bool {
    SHIM.get().is_some_and(|shim| (shim.is_grad_enabled)())
}

/// While `work` runs, `zeros_like` returns a view of its argument, or nothing if that isn't dense.
/// It may run no other operation. Returns `None` if no shim is installed.
pub fn with_views_for_zeros<T>(work: impl FnOnce() -> T) -> Option<T> {
    let shim = SHIM.get().filter(|shim| (shim.view_for_zeros)(true))?;
    let result = work();
    (shim.view_for_zeros)(false);
    Some(result)
}

/// A borrowed libtorch tensor.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct TensorRef<'a>(*const c_void, PhantomData<&'a ()>);

impl TensorRef<'_> {
    /// Borrows a `c10::TensorImpl`.
    ///
    /// # Safety
    ///
    /// The pointer must be valid for as long as the result is used.
    pub unsafe fn of_implementation(implementation: *const c_void) -> Self {
        Self(implementation, PhantomData)
    }

    /// Borrows an `at::Tensor`. Returns `None` if no shim is installed.
    ///
    /// # Safety
    ///
    /// The pointer must be valid for as long as the result is used.
    pub unsafe fn of_tensor(tensor: *const c_void) -> Option<Self> {
        // SAFETY: the caller vouches for the pointer.
        let implementation = unsafe { (SHIM.get()?.implementation_of)(tensor) };
        Some(Self(implementation, PhantomData))
    }

    /// A number that no other live tensor has.
    pub fn identity(self) -> usize {
        self.0.addr()
    }

    /// Whether autograd follows the tensor. Returns false if no shim is installed.
    pub fn requires_grad(self) -> bool {
        SHIM.get().is_some_and(|shim| (shim.requires_grad)(self))
    }

    /// The blocks that hold the tensor's data. A sparse tensor has several.
    pub(crate) fn storages(self) -> impl Iterator<Item = Storage> {
        let mut storages = [Storage::default(); 3];
        if let Some(shim) = SHIM.get() {
            (shim.blocks_of)(self, &mut storages);
        }
        storages.into_iter().filter(|storage| storage.bytes > 0)
    }
}
