//! Where in memory a tensor's elements lie.

use crate::device::{bytes_of, device_id};
use candle_core::quantized::QTensor;
use candle_core::{CpuStorage, Device, Storage, Tensor};
use highwater::DeviceId;
use highwater::adapter::Block;

/// The memory of a tensor. All views of one tensor have the same allocation, which they keep alive
/// as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Allocation {
    pub(crate) device: DeviceId,
    pub(crate) place: Place,
    pub(crate) bytes: u64,
}

/// What tells one allocation from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    /// The address of the allocator's block.
    Block(u64),
    /// The address of candle's storage object, and the tensor's offset in it. This stands in for a
    /// GPU's block in a program that turned on candle's `cuda` feature and not this crate's.
    Storage(usize, usize),
}

impl Allocation {
    /// Returns `None` on a device that Highwater can't measure.
    pub(crate) fn of(tensor: &Tensor) -> Option<Self> {
        let (storage, layout) = tensor.storage_and_layout();
        let block = match &*storage {
            Storage::Cpu(storage) => Some(host_block(storage)),
            #[cfg(feature = "cuda")]
            Storage::Cuda(storage) => Some(gpu_block(storage)),
            _ => None,
        };
        let (place, bytes) = match block {
            Some((address, bytes)) => (Place::Block(address), bytes as u64),
            None => {
                let storage = std::ptr::from_ref::<Storage>(&storage).addr();
                (
                    Place::Storage(storage, layout.start_offset()),
                    bytes_of(tensor),
                )
            }
        };
        Some(Self {
            device: device_id(tensor.device())?,
            place,
            bytes,
        })
    }

    /// Returns `None` on a device that Highwater can't measure.
    pub(crate) fn of_quantized(tensor: &QTensor) -> Option<Self> {
        let device = tensor.device();
        let start = match device {
            // On the CPU this borrows the bytes. On a GPU it would copy them.
            Device::Cpu => tensor.data().ok()?.as_ptr(),
            _ => tensor.device_ptr().ok()?,
        };
        Some(Self {
            device: device_id(&device)?,
            place: Place::Block(start.addr() as u64),
            bytes: tensor.storage_size_in_bytes() as u64,
        })
    }

    /// The allocator's block, if its address is known.
    pub(crate) fn block(self) -> Option<Block> {
        match self.place {
            Place::Block(address) => Some(Block::new(self.device, address, self.bytes)),
            Place::Storage(..) => None,
        }
    }
}

/// The address and the size of a storage's block.
fn host_block(storage: &CpuStorage) -> (u64, usize) {
    fn block<T>(values: &Vec<T>) -> (u64, usize) {
        (
            values.as_ptr().addr() as u64,
            values.capacity() * size_of::<T>(),
        )
    }
    use CpuStorage as Of;
    match storage {
        Of::U8(v) | Of::F6E2M3(v) | Of::F6E3M2(v) | Of::F4(v) | Of::F8E8M0(v) => block(v),
        Of::U32(v) => block(v),
        Of::I16(v) => block(v),
        Of::I32(v) => block(v),
        Of::I64(v) => block(v),
        Of::BF16(v) => block(v),
        Of::F16(v) => block(v),
        Of::F32(v) => block(v),
        Of::F64(v) => block(v),
        Of::F8E4M3(v) => block(v),
    }
}

/// The address and the size of a storage's block.
#[cfg(feature = "cuda")]
fn gpu_block(storage: &candle_core::CudaStorage) -> (u64, usize) {
    use candle_core::cuda::CudaStorageSlice as Of;
    use candle_core::cuda::cudarc::driver::{CudaSlice, DevicePtr};

    fn block<T>(values: &CudaSlice<T>) -> (u64, usize) {
        let (address, _use) = values.device_ptr(values.stream());
        (address, values.len() * size_of::<T>())
    }
    match &storage.slice {
        Of::U8(v) | Of::F6E2M3(v) | Of::F6E3M2(v) | Of::F4(v) | Of::F8E8M0(v) => block(v),
        Of::U32(v) => block(v),
        Of::I16(v) => block(v),
        Of::I32(v) => block(v),
        Of::I64(v) => block(v),
        Of::BF16(v) => block(v),
        Of::F16(v) => block(v),
        Of::F32(v) => block(v),
        Of::F64(v) => block(v),
        Of::F8E4M3(v) => block(v),
    }
}
