//! The memory that chunks live in.

use crate::Error;
use crate::gpu::{Context, Gpu, PER_THREAD_STREAM};
use highwater::DeviceId;
use std::sync::Arc;

/// The memory behind a manager's two places, the device and the host.
///
/// ```
/// use highwater_chunk::Memory;
///
/// let memory = Memory::cuda(0).unwrap_or_else(|_| Memory::host());
/// println!("chunks compute on {}", memory.device());
/// ```
#[derive(Debug)]
pub struct Memory {
    pub(crate) gpu: Option<Arc<Gpu>>,
}

impl Memory {
    /// Plain host memory for both places. Moves copy as they would with a GPU.
    pub fn host() -> Self {
        Self { gpu: None }
    }

    /// A GPU's memory pool and pinned host memory, for a trainer that computes in the GPU's primary
    /// context on the per-thread stream, as candle does by default.
    pub fn cuda(ordinal: u32) -> Result<Self, Error> {
        Self::on_gpu(Context::primary(ordinal)?, PER_THREAD_STREAM)
    }

    /// Like [`cuda`](Self::cuda), for a trainer that computes on `stream`. Moves run on two streams
    /// of their own, ordered against this one.
    #[cfg(feature = "cudarc")]
    pub fn on_stream(stream: Arc<cudarc::driver::CudaStream>) -> Result<Self, Error> {
        let handle = stream.cu_stream() as usize;
        Self::on_gpu(Context::of_stream(stream)?, handle)
    }

    fn on_gpu(context: Arc<Context>, stream: usize) -> Result<Self, Error> {
        Ok(Self {
            gpu: Some(Arc::new(Gpu::new(context, stream)?)),
        })
    }

    /// The device that computes.
    pub fn device(&self) -> DeviceId {
        let gpu = self.gpu.as_ref();
        gpu.map_or(DeviceId::Cpu, |gpu| DeviceId::Cuda(gpu.context.ordinal))
    }

    /// The bytes that can still be allocated on the GPU, or `None` for host memory.
    ///
    /// They include what the pool has reserved and doesn't use. That can be much if the program has
    /// raised the pool's release threshold.
    pub fn free_bytes(&self) -> Result<Option<u64>, Error> {
        let pool = self
            .gpu
            .as_ref()
            .map(|gpu| gpu.context.pool())
            .transpose()?;
        Ok(pool.map(|pool| pool.free + pool.reserved.saturating_sub(pool.used)))
    }
}
