//! Device memory and pinned host memory, each with the event of the last copy that touched it.
#![allow(unsafe_code)]

use crate::gpu::driver::{Code, Driver, OUT_OF_MEMORY};
use crate::gpu::{Event, Gpu};
use crate::{Error, Place};
use highwater::probe::PinnedBytes;
use std::sync::Arc;

fn check_allocation(gpu: &Gpu, code: Code, place: Place, bytes: usize) -> Result<(), Error> {
    match code {
        OUT_OF_MEMORY => Err(Error::OutOfMemory {
            place,
            bytes: bytes as u64,
        }),
        code => gpu.context.driver.check(code),
    }
}

/// Uninitialised page-locked memory.
#[derive(Debug)]
pub(crate) struct Pinned {
    start: *mut u8,
    copied: Event,
    _counted: PinnedBytes,
    gpu: Arc<Gpu>,
}

// SAFETY: it owns its allocation, which any thread may free.
unsafe impl Send for Pinned {}
// SAFETY: a shared reference gives only an address.
unsafe impl Sync for Pinned {}

impl Pinned {
    pub fn new(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self, Error> {
        let (copied, driver) = (Event::new(&gpu.context)?, gpu.context.driver);
        let mut start = std::ptr::null_mut();
        // SAFETY: `start` is a valid output. No flags: write-combined memory is slow to read.
        let code = unsafe { (driver.allocate_pinned)(&mut start, bytes, 0) };
        check_allocation(gpu, code, Place::Host, bytes)?;
        Ok(Self {
            start: start.cast(),
            copied,
            _counted: PinnedBytes::new(bytes as u64),
            gpu: Arc::clone(gpu),
        })
    }

    /// Its address, once no copy uses it any more.
    pub fn start(&self) -> Result<*mut u8, Error> {
        self.gpu.context.bind()?;
        self.copied.wait()?;
        Ok(self.start)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Ok(start) = self.start() {
            // SAFETY: `new` allocated it, and no copy uses it.
            unsafe { (self.gpu.context.driver.free_pinned)(start.cast()) };
        }
    }
}

/// Uninitialised memory from the device's pool.
#[derive(Debug)]
pub(crate) struct Pooled {
    start: u64,
    copied: Event,
    gpu: Arc<Gpu>,
}

impl Pooled {
    pub fn new(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self, Error> {
        let (copied, driver) = (Event::new(&gpu.context)?, gpu.context.driver);
        let mut start = 0;
        // SAFETY: `start` is a valid output, and the stream lives.
        let mut allocate = || unsafe { (driver.allocate)(&mut start, bytes, gpu.up.raw) };
        let mut code = allocate();
        if code == OUT_OF_MEMORY {
            // Frees that other streams have queued may make room.
            gpu.context.synchronize()?;
            code = allocate();
        }
        check_allocation(gpu, code, Place::Device, bytes)?;
        let block = Self {
            start,
            copied,
            gpu: Arc::clone(gpu),
        };
        block.copied.record(gpu.up.raw)?;
        Ok(block)
    }

    fn driver(&self) -> &'static Driver {
        self.gpu.context.driver
    }

    /// Its address, for work that is queued on the trainer's stream from now on.
    pub fn start(&self) -> Result<u64, Error> {
        self.copied.hold_back(self.gpu.compute()?)?;
        Ok(self.start)
    }

    /// Its address, once no queued work uses it any more.
    pub fn idle_start(&self) -> Result<u64, Error> {
        let start = self.start()?;
        self.gpu.wait_for_compute()?;
        Ok(start)
    }

    /// Queues a copy from the host.
    ///
    /// # Safety
    /// Both blocks have at least `bytes`, and the trainer has never used this one.
    pub unsafe fn upload(&self, source: &Pinned, bytes: usize) -> Result<(), Error> {
        self.gpu.context.bind()?;
        let stream = self.gpu.up.raw;
        source.copied.hold_back(stream)?;
        // SAFETY: the sizes are the caller's promise, and the events keep both blocks until it ends.
        self.driver().check(unsafe {
            (self.driver().upload)(self.start, source.start.cast(), bytes, stream)
        })?;
        source.copied.record(stream)?;
        self.copied.record(stream)
    }

    /// Queues a copy to the host, behind the trainer's queued work.
    ///
    /// # Safety
    /// Both blocks have at least `bytes`.
    pub unsafe fn download(&self, target: &Pinned, bytes: usize) -> Result<(), Error> {
        self.gpu.after_compute(&self.gpu.down)?;
        let stream = self.gpu.down.raw;
        self.copied.hold_back(stream)?;
        target.copied.hold_back(stream)?;
        // SAFETY: as in `upload`.
        self.driver().check(unsafe {
            (self.driver().download)(target.start.cast(), self.start, bytes, stream)
        })?;
        target.copied.record(stream)?;
        self.copied.record(stream)
    }

    /// Queues a copy within the device.
    ///
    /// # Safety
    /// Both blocks have at least `bytes`.
    pub unsafe fn copy_from(&self, source: &Self, bytes: usize) -> Result<(), Error> {
        let (to, from, stream) = (self.start()?, source.start()?, self.gpu.compute()?);
        // SAFETY: the sizes are the caller's promise, and frees wait for the trainer's stream.
        self.driver()
            .check(unsafe { (self.driver().copy)(to, from, bytes, stream) })
    }

    /// # Safety
    /// The range lies within the block.
    pub unsafe fn zero(&self, offset: usize, bytes: usize) -> Result<(), Error> {
        let (at, stream) = (self.start()? + offset as u64, self.gpu.compute()?);
        // SAFETY: the range is the caller's promise.
        self.driver()
            .check(unsafe { (self.driver().fill)(at, 0, bytes, stream) })
    }

    /// # Safety
    /// The range lies within the block.
    pub unsafe fn read(&self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        let (at, stream) = (self.start()? + offset as u64, self.gpu.compute()?);
        // SAFETY: the range is the caller's promise, and `out` is borrowed until the copy ends.
        self.driver().check(unsafe {
            (self.driver().download)(out.as_mut_ptr().cast(), at, out.len(), stream)
        })?;
        self.gpu.wait_for_compute()
    }

    /// # Safety
    /// The range lies within the block.
    pub unsafe fn write(&self, offset: usize, data: &[u8]) -> Result<(), Error> {
        let (at, stream) = (self.start()? + offset as u64, self.gpu.compute()?);
        // SAFETY: as in `read`.
        self.driver().check(unsafe {
            (self.driver().upload)(at, data.as_ptr().cast(), data.len(), stream)
        })?;
        self.gpu.wait_for_compute()
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        let stream = &self.gpu.up;
        // If the waits can't be queued, a leak is safer than a free under a running kernel.
        if self.gpu.after_compute(stream).is_ok() && self.copied.hold_back(stream.raw).is_ok() {
            // SAFETY: `new` allocated it, and the free follows every use.
            unsafe { (self.driver().free)(self.start, stream.raw) };
        }
    }
}
