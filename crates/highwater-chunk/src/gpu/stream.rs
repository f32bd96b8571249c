//! Streams and events that this crate owns.
#![allow(unsafe_code)]

use super::context::Context;
use super::driver::{Driver, Handle};
use crate::Error;
use std::ffi::c_uint;
use std::ptr::null_mut;
use std::sync::Arc;

const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_WITHOUT_TIMING: c_uint = 2;

/// A stream that cudarc doesn't know of. If cudarc knew of a second stream, it would record events
/// around each of the trainer's kernels.
#[derive(Debug)]
pub(crate) struct Stream {
    pub raw: Handle,
    pub context: Arc<Context>,
}

// SAFETY: CUDA's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: CUDA's handles may be used from several threads at once.
unsafe impl Sync for Stream {}

impl Stream {
    /// Creates a stream, and leaves its context current.
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        context.bind()?;
        let (driver, mut raw) = (context.driver, null_mut());
        // SAFETY: the output is valid.
        driver.check(unsafe { (driver.create_stream)(&mut raw, STREAM_NON_BLOCKING) })?;
        Ok(Self {
            raw,
            context: Arc::clone(context),
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.context.bind();
        // SAFETY: this value owns the stream, and its queued work still runs.
        unsafe { (self.context.driver.destroy_stream)(self.raw) };
    }
}

/// A point in a stream. Until it is first recorded, it counts as reached.
#[derive(Debug)]
pub(crate) struct Event {
    raw: Handle,
    driver: &'static Driver,
}

// SAFETY: CUDA's handles may be used from any thread.
unsafe impl Send for Event {}
// SAFETY: CUDA's handles may be used from several threads at once.
unsafe impl Sync for Event {}

impl Event {
    /// Creates an event, and leaves the context current. The context must outlive the event.
    pub fn new(context: &Context) -> Result<Self, Error> {
        context.bind()?;
        let (driver, mut raw) = (context.driver, null_mut());
        // SAFETY: the output is valid.
        driver.check(unsafe { (driver.create_event)(&mut raw, EVENT_WITHOUT_TIMING) })?;
        Ok(Self { raw, driver })
    }

    /// Moves the point to the present end of one of a `Gpu`'s streams.
    pub fn record(&self, stream: Handle) -> Result<(), Error> {
        // SAFETY: the event is alive, and so is the `Gpu` with the stream.
        let code = unsafe { (self.driver.record_event)(self.raw, stream) };
        self.driver.check(code)
    }

    /// Makes later work on one of a `Gpu`'s streams wait for the point.
    pub fn hold_back(&self, stream: Handle) -> Result<(), Error> {
        // SAFETY: the event is alive, and so is the `Gpu` with the stream.
        let code = unsafe { (self.driver.stream_waits)(stream, self.raw, 0) };
        self.driver.check(code)
    }

    /// Blocks until the point is reached.
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the event is alive.
        let code = unsafe { (self.driver.wait_for_event)(self.raw) };
        self.driver.check(code)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this value owns the event, and the context is still alive.
        unsafe { (self.driver.destroy_event)(self.raw) };
    }
}
