//! The CUDA driver's calls that Highwater makes. None of them needs a context or makes one.
#![allow(unsafe_code)]

use crate::source::probe::ProbeError;
use cudarc::driver::sys::{self, CUmemPool_attribute as Attribute, CUresult};
use highwater_runtime::libcuda;
use highwater_status::DeviceId;

#[inline]
fn check(call: &'static str, result: CUresult) -> Result<(), ProbeError> {
    #[cold]
    fn error(call: &str, code: u32) -> ProbeError {
        format!("{call} returned CUDA error {code}").into()
    }
    if result == CUresult::CUDA_SUCCESS {
        Ok(())
    } else {
        Err(error(call, result as u32))
    }
}

/// The GPUs on which this process has a primary context. It neither loads nor initializes the
/// driver: a process that will fork, or use no GPU, stays as it was.
pub(crate) fn gpus_in_use() -> Vec<DeviceId> {
    let mut count = 0;
    if libcuda::if_loaded().is_some() {
        // SAFETY: the symbol exists, and gets a valid pointer. Before `cuInit` it leaves it alone.
        let _ = unsafe { sys::cuDeviceGetCount(&mut count) };
    }
    let has_context = |&ordinal: &u32| Gpu::get(ordinal).is_ok_and(Gpu::has_context);
    (0..count as u32)
        .filter(has_context)
        .map(DeviceId::Cuda)
        .collect()
}

/// A device of an initialized driver.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gpu(sys::CUdevice);

/// The attributes of a pool that give a figure and its high-water mark.
#[derive(Clone, Copy)]
pub(super) struct Figure(Attribute, Attribute);

pub(super) const USED: Figure = Figure(
    Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
    Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
);
pub(super) const RESERVED: Figure = Figure(
    Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
    Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
);

impl Gpu {
    pub fn open(ordinal: u32) -> Result<Self, ProbeError> {
        libcuda::load()?;
        // SAFETY: the symbol exists.
        check("cuInit", unsafe { sys::cuInit(0) })?;
        Self::get(ordinal).map_err(|error| format!("there is no such GPU ({error})").into())
    }

    fn get(ordinal: u32) -> Result<Self, ProbeError> {
        let mut device = 0;
        // SAFETY: the symbol exists, and gets a valid pointer.
        check("cuDeviceGet", unsafe {
            sys::cuDeviceGet(&mut device, ordinal.try_into()?)
        })?;
        Ok(Self(device))
    }

    fn has_context(self) -> bool {
        let (mut flags, mut active) = (0, 0);
        let _relaxed = Relaxed::begin();
        // SAFETY: the symbol exists, and gets valid pointers.
        let result = unsafe { sys::cuDevicePrimaryCtxGetState(self.0, &mut flags, &mut active) };
        result == CUresult::CUDA_SUCCESS && active != 0
    }

    /// The device's memory, less the driver's reserve.
    pub fn capacity(self) -> Result<u64, ProbeError> {
        let mut bytes = 0;
        // SAFETY: the symbol exists, and gets a valid pointer.
        check("cuDeviceTotalMem", unsafe {
            sys::cuDeviceTotalMem_v2(&mut bytes, self.0)
        })?;
        Ok(bytes as u64)
    }

    /// As NVML spells it. For a MIG instance the first version of the call gives the parent's, and
    /// cudarc has only one version in each build, so both are looked up here.
    pub fn uuid(self) -> Option<String> {
        let ask = |symbol: &str| {
            type Call = unsafe extern "C" fn(*mut [u8; 16], sys::CUdevice) -> u32;
            let mut uuid = [0; 16];
            // SAFETY: both versions have this signature, and write 16 bytes.
            let code =
                unsafe { libcuda::load().ok()?.get::<Call>(symbol).ok()?(&mut uuid, self.0) };
            (code == 0).then(|| u128::from_be_bytes(uuid))
        };
        let parent = ask("cuDeviceGetUuid")?;
        let own = ask("cuDeviceGetUuid_v2").unwrap_or(parent);
        let (kind, hex) = (
            if own == parent { "GPU" } else { "MIG" },
            format!("{own:032x}"),
        );
        Some(
            [
                kind,
                &hex[..8],
                &hex[8..12],
                &hex[12..16],
                &hex[16..20],
                &hex[20..],
            ]
            .join("-"),
        )
    }

    /// A figure of the current pool, without its mark.
    pub(super) fn peek(self, figure: Figure) -> Result<u64, ProbeError> {
        let _relaxed = Relaxed::begin();
        attribute(self.pool()?, figure.0)
    }

    /// A figure of the current pool and its high-water mark, which this resets.
    #[inline]
    pub(super) fn take(self, figure: Figure) -> Result<(u64, u64), ProbeError> {
        let _relaxed = Relaxed::begin();
        let pool = self.pool()?;
        let now = attribute(pool, figure.0)?;
        let high = attribute(pool, figure.1)?;
        // Between that read and the reset, another thread's short peak could be lost: so the mark
        // is read last, and is left alone when it says nothing new.
        if high > now {
            let mut zero = 0_u64;
            // SAFETY: the pool is the device's current one, and the attribute is 64 bits wide.
            let reset =
                unsafe { sys::cuMemPoolSetAttribute(pool, figure.1, (&raw mut zero).cast()) };
            check("cuMemPoolSetAttribute", reset)?;
        }
        Ok((now, high))
    }

    /// Asked for each time, since the trainer may replace the pool and destroy the old one.
    #[inline]
    fn pool(self) -> Result<sys::CUmemoryPool, ProbeError> {
        let mut pool = std::ptr::null_mut();
        // SAFETY: the symbol exists, and gets a valid pointer.
        check("cuDeviceGetMemPool", unsafe {
            sys::cuDeviceGetMemPool(&mut pool, self.0)
        })?;
        Ok(pool)
    }
}

#[inline]
fn attribute(pool: sys::CUmemoryPool, attribute: Attribute) -> Result<u64, ProbeError> {
    let mut value = 0_u64;
    // SAFETY: the pool is the device's current one, and the attribute is 64 bits wide.
    let result = unsafe { sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut value).cast()) };
    check("cuMemPoolGetAttribute", result).map(|()| value)
}

/// Reading a pool ruins a graph capture on any thread, unless the reader is in relaxed mode.
struct Relaxed(Option<sys::CUstreamCaptureMode>);

impl Relaxed {
    #[inline]
    fn begin() -> Self {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the symbol exists, since a `Gpu` does, and gets a valid pointer.
        let result = unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
        Self((result == CUresult::CUDA_SUCCESS).then_some(mode))
    }
}

impl Drop for Relaxed {
    #[inline]
    fn drop(&mut self) {
        if let Some(mode) = &mut self.0 {
            // SAFETY: as in `begin`.
            let _ = unsafe { sys::cuThreadExchangeStreamCaptureMode(mode) };
        }
    }
}
