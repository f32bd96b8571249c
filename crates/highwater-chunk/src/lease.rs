//! Storage that is lent to a framework.

use crate::DType;
use crate::storage::SharedBlock;

/// What the holder of a [`Lease`] will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Intent {
    /// Only read. A chunk that was only read leaves a GPU without a copy.
    Read,
    /// Read and write.
    Write,
}

/// The address of a tensor or chunk on the device, for a framework to compute on without a copy.
///
/// While a lease lives, its chunk refuses to move or be released, and the memory stays allocated
/// even if the manager is dropped. On a GPU the address is good for work that is queued on the
/// [`Memory`](crate::Memory)'s stream while the lease lives: the work needn't have finished when
/// the lease is dropped.
///
/// Using the address takes `unsafe` code, which must not overlap with the manager's own reads and
/// writes of those elements, and must write only under [`Intent::Write`].
///
/// ```
/// use highwater::Kind;
/// use highwater_chunk::{DType, Group, Intent, Manager, Memory, Place};
///
/// let mut manager = Manager::builder(Memory::host()).build()?;
/// let bias = manager.append(&Group::new("param", Kind::Parameters), "bias", DType::F32, 2)?;
/// manager.write(bias, &[1.0_f32, 2.0])?;
///
/// let lease = manager.lend(bias, Intent::Read)?;
/// // SAFETY: the memory is the host's, and the lease outlives the slice.
/// let values = unsafe { std::slice::from_raw_parts(lease.as_ptr().cast::<f32>(), 2) };
/// assert_eq!(values, [1.0, 2.0]);
/// assert!(manager.move_to(bias.chunk(), Place::Host).is_err());
///
/// drop(lease);
/// manager.move_to(bias.chunk(), Place::Host)?;
/// # Ok::<(), highwater_chunk::Error>(())
/// ```
#[derive(Debug)]
pub struct Lease {
    pub(crate) _share: SharedBlock,
    pub(crate) address: u64,
    pub(crate) dtype: DType,
    pub(crate) elements: usize,
}

impl Lease {
    /// The address of the first element: on a GPU, a `CUdeviceptr`. It is aligned to the element.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The address as a pointer, which the host can follow only with
    /// [`Memory::host`](crate::Memory::host).
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// How many elements are lent.
    pub fn elements(&self) -> usize {
        self.elements
    }
}
