//! The shim's C interface, behind safe methods. The structs mirror those in `shim/shim.cpp`.
#![allow(unsafe_code)]

use highwater::DeviceId;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::sync::OnceLock;

/// The shim, once it listens.
pub(crate) static SHIM: OnceLock<&'static Shim> = OnceLock::new();

/// A CUDA ordinal, or -1 for the host.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
    pub address: u64,
    pub bytes: u64,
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
    pub allocated: extern "C" fn(Device, u64, u64),
    pub freed: extern "C" fn(Device, u64, u64),
    pub refused: extern "C" fn(Device, u64),
    pub reserved: extern "C" fn(Device, i64),
    pub operation_begins: extern "C" fn(u64, i64) -> bool,
    pub gradient_stored: extern "C" fn(TensorRef<'_>, TensorRef<'_>),
    pub thread_leaves: extern "C" fn(bool),
    pub witness_freed: extern "C" fn(u64),
}

/// The functions of a compiled shim.
#[repr(C)]
#[derive(Debug)]
pub struct Shim {
    pub(crate) start_listening: extern "C" fn(&Listener) -> bool,
    pub(crate) start_cuda: extern "C" fn() -> i32,
    pub(crate) listen_to_cuda: extern "C" fn() -> bool,
    pub(crate) cuda_totals: extern "C" fn(Device, &mut Totals) -> bool,
    pub(crate) storage_of: extern "C" fn(TensorRef<'_>, &mut Storage) -> bool,
    pub(crate) implementation_of: unsafe extern "C" fn(*const c_void) -> *const c_void,
    pub(crate) next_number: extern "C" fn() -> u64,
    pub(crate) this_thread: extern "C" fn() -> u64,
    pub(crate) add_witness: extern "C" fn() -> Option<NonZeroU64>,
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

    pub(crate) fn storage(self) -> Option<Storage> {
        let mut storage = Storage::default();
        (SHIM.get()?.storage_of)(self, &mut storage).then_some(storage)
    }
}
