//! A GPU's streams and events.
//!
//! Work is spread over three streams: the trainer's, one for uploads and one for downloads. They
//! wait for each other through events, so the host never has to.
#![allow(unsafe_code)]

use crate::Error;
use cudarc::driver::{CudaContext, CudaStream, DriverError, result, sys};
use highwater::DeviceId;
use parking_lot::Mutex;
use std::sync::Arc;
use std::thread::{self, ThreadId};

/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD: usize = 2;

pub(crate) fn failed(error: DriverError) -> Error {
    Error::Cuda(format!("{:?}", error.0))
}

pub(super) fn check(code: sys::CUresult) -> Result<(), Error> {
    code.result().map_err(failed)
}

/// A stream that cudarc doesn't know of. One that it knew of would make it record events around
/// each of the trainer's kernels.
#[derive(Debug)]
pub(crate) struct Stream {
    pub raw: sys::CUstream,
    context: Arc<CudaContext>,
}

// SAFETY: CUDA's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as above, and at the same time.
unsafe impl Sync for Stream {}

impl Stream {
    pub fn new(context: &Arc<CudaContext>) -> Result<Self, Error> {
        context.bind_to_thread().map_err(failed)?;
        Ok(Self {
            raw: result::stream::create(result::stream::StreamKind::NonBlocking).map_err(failed)?,
            context: Arc::clone(context),
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.context.bind_to_thread();
        // SAFETY: the stream is ours, and its queued work still runs.
        let _ = unsafe { sys::cuStreamDestroy_v2(self.raw) };
    }
}

/// A point in a stream. Until it is first recorded, it counts as reached.
#[derive(Debug)]
pub(super) struct Event(sys::CUevent);

// SAFETY: CUDA's handles may be used from any thread.
unsafe impl Send for Event {}
// SAFETY: as above, and at the same time.
unsafe impl Sync for Event {}

impl Event {
    pub fn new() -> Result<Self, Error> {
        result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)
            .map(Self)
            .map_err(failed)
    }

    /// Moves the point to the present end of one of a [`Gpu`]'s streams.
    pub fn record(&self, stream: sys::CUstream) -> Result<(), Error> {
        // SAFETY: the event lives, and so does the `Gpu` with the stream.
        check(unsafe { sys::cuEventRecord(self.0, stream) })
    }

    /// Makes later work on one of a [`Gpu`]'s streams wait for the point.
    pub fn hold_back(&self, stream: sys::CUstream) -> Result<(), Error> {
        // SAFETY: as in `record`.
        check(unsafe { sys::cuStreamWaitEvent(stream, self.0, 0) })
    }

    /// Blocks until the point is reached.
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the event lives.
        check(unsafe { sys::cuEventSynchronize(self.0) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and its owner keeps the context until after this.
        let _ = unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}

#[derive(Debug)]
pub(crate) struct Gpu {
    /// The end of the trainer's queued work, when last asked for.
    computed: Event,
    /// Also allocates and frees, so that a new chunk reuses an evicted one's memory in stream order
    /// and the pool doesn't grow while the host runs ahead.
    pub(super) up: Stream,
    pub(super) down: Stream,
    compute: Arc<CudaStream>,
    last_thread: Mutex<ThreadId>,
}

impl Gpu {
    /// The primary context of a GPU.
    pub fn context(ordinal: u32) -> Result<Arc<CudaContext>, Error> {
        highwater_runtime::libcuda::load().map_err(Error::NoGpu)?;
        CudaContext::new(ordinal as usize)
            .map_err(|error| Error::NoGpu(format!("cuda:{ordinal} gives {:?}", error.0)))
    }

    pub fn new(compute: Arc<CudaStream>) -> Result<Self, Error> {
        let context = compute.context();
        if !context.has_async_alloc() {
            return Err(Error::NoGpu("this device has no memory pools".to_owned()));
        }
        Ok(Self {
            up: Stream::new(context)?,
            down: Stream::new(context)?,
            computed: Event::new()?,
            last_thread: Mutex::new(thread::current().id()),
            compute,
        })
    }

    pub fn id(&self) -> DeviceId {
        DeviceId::Cuda(self.compute.context().ordinal() as u32)
    }

    /// Makes the context current.
    pub(super) fn bind(&self) -> Result<(), Error> {
        self.compute.context().bind_to_thread().map_err(failed)
    }

    /// The trainer's stream, with the context made current.
    pub(super) fn compute(&self) -> Result<sys::CUstream, Error> {
        self.bind()?;
        let stream = self.compute.cu_stream();
        if stream as usize == PER_THREAD {
            let (mut last, this) = (self.last_thread.lock(), thread::current().id());
            if *last != this {
                // No event can be recorded on the other thread's stream from here.
                self.synchronize()?;
                *last = this;
            }
        }
        Ok(stream)
    }

    /// Makes later work on `stream` wait for all that the trainer has queued.
    pub(super) fn after_compute(&self, stream: &Stream) -> Result<(), Error> {
        self.computed.record(self.compute()?)?;
        self.computed.hold_back(stream.raw)
    }

    /// Blocks until the trainer's queued work is done.
    pub(super) fn wait_for_compute(&self) -> Result<(), Error> {
        self.computed.record(self.compute()?)?;
        self.computed.wait()
    }

    /// Blocks until the work of all streams is done.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.compute.context().synchronize().map_err(failed)
    }

    /// What the pool could hold: what it has, and what is free beside contexts and neighbours.
    pub fn capacity(&self) -> Result<u64, Error> {
        self.pool().map(|pool| pool.free + pool.reserved)
    }

    pub fn pool(&self) -> Result<Pool, Error> {
        use sys::CUmemPool_attribute as Attribute;
        let pool = self.pool_handle()?;
        let read = |attribute| {
            let mut bytes = 0_u64;
            // SAFETY: the output is valid, and both attributes are a `u64`.
            let code =
                unsafe { sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast()) };
            check(code).map(|()| bytes)
        };
        Ok(Pool {
            used: read(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
            reserved: read(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
            free: self.compute.context().mem_get_info().map_err(failed)?.0 as u64,
        })
    }

    /// Waits for queued frees, and gives the pool's empty blocks back to the device.
    pub fn trim_pool(&self) -> Result<Pool, Error> {
        self.synchronize()?;
        let pool = self.pool_handle()?;
        // SAFETY: the pool is the device's, and only memory that nothing uses is released.
        check(unsafe { sys::cuMemPoolTrimTo(pool, 0) })?;
        self.pool()
    }

    fn pool_handle(&self) -> Result<sys::CUmemoryPool, Error> {
        self.bind()?;
        let (mut pool, device) = (std::ptr::null_mut(), self.compute.context().cu_device());
        // SAFETY: the output is valid.
        check(unsafe { sys::cuDeviceGetMemPool(&mut pool, device) }).map(|()| pool)
    }
}

/// The bytes in the pool's tensors, in its blocks, and free on the device beside those.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pool {
    pub used: u64,
    pub reserved: u64,
    pub free: u64,
}
