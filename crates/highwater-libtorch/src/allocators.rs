//! libtorch's allocators, as their events describe them.
//!
//! The high-water marks are kept here, so that reading one never resets PyTorch's own.

use crate::ffi::{Device, Totals};
use crate::room::Room;
use highwater::adapter::{BlockEvents, register_probe, take_reading};
use highwater::probe::{Details, Probe, ProbeError, Reading};
use highwater_runtime::ProcessLocal;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

/// The host's, and one for each CUDA ordinal that libtorch can name.
struct Allocators([Allocator; 129]);

impl Default for Allocators {
    fn default() -> Self {
        Self([const { Allocator::new() }; 129])
    }
}

static ALLOCATORS: ProcessLocal<Allocators> = ProcessLocal::new();
static SOURCE_FINDER: OnceLock<fn() -> Option<String>> = OnceLock::new();
/// Whether an allocator has held more than ever since the last [`read_if_record`].
static HAS_RECORD: AtomicBool = AtomicBool::new(false);

/// A quiet step's scopes take no readings, and only a reading makes a record outlast a kill.
#[inline]
pub(crate) fn read_if_record() {
    if HAS_RECORD.load(Relaxed) {
        HAS_RECORD.store(false, Relaxed);
        take_reading();
    }
}

/// Takes the `path:line` of a block from `finder`, and not from the native stack. It runs under the
/// allocator's lock, on the thread that allocates.
pub fn find_sources_with(finder: fn() -> Option<String>) {
    SOURCE_FINDER.get_or_init(|| finder);
}

/// A number of bytes, with its high-water mark.
struct Level {
    now: AtomicI64,
    high: AtomicI64,
    record: AtomicI64,
}

impl Level {
    const fn new() -> Self {
        Self {
            now: AtomicI64::new(0),
            high: AtomicI64::new(0),
            record: AtomicI64::new(0),
        }
    }

    /// Returns whether the high-water mark has risen.
    #[inline(always)]
    fn add(&self, change: i64) -> bool {
        let now = self.now.fetch_add(change, Relaxed) + change;
        let has_risen = now > self.high.load(Relaxed);
        if has_risen {
            self.high.fetch_max(now, Relaxed);
            if now > self.record.load(Relaxed) {
                self.record.store(now, Relaxed);
                HAS_RECORD.store(true, Relaxed);
            }
        }
        has_risen
    }

    /// The bytes now, and the most since the last call.
    fn take(&self) -> (u64, u64) {
        let now = self.now.load(Relaxed);
        // Most readings find no peak, and a load costs less than a swap.
        let high = match self.high.load(Relaxed) == now {
            true => now,
            false => self.high.swap(now, Relaxed),
        };
        (unsigned(now), unsigned(high))
    }

    fn get(&self) -> u64 {
        unsigned(self.now.load(Relaxed))
    }
}

pub(crate) fn unsigned(bytes: i64) -> u64 {
    bytes.try_into().unwrap_or(0)
}

pub(crate) struct Allocator {
    allocated: Level,
    reserved: Level,
    events: OnceLock<BlockEvents>,
}

impl Allocator {
    const fn new() -> Self {
        Self {
            allocated: Level::new(),
            reserved: Level::new(),
            events: OnceLock::new(),
        }
    }

    /// The device's allocator, and where its blocks go. The first call registers its probe, so a
    /// GPU on which libtorch allocates nothing isn't shown.
    #[inline(always)]
    pub fn of(device: Device) -> (&'static Self, &'static BlockEvents) {
        let allocator = Self::slot(device);
        let events = allocator.events.get_or_init(|| {
            let room = Room::open(device, || Some(allocator.reserved.get()));
            register_probe(
                device.id(),
                EventProbe {
                    allocator,
                    device,
                    room,
                },
            )
        });
        (allocator, events)
    }

    /// Whether the device's blocks are reported.
    pub fn has_events(device: Device) -> bool {
        Self::events(device).is_some()
    }

    /// Where the device's blocks go. Unlike [`of`](Self::of), this never registers a probe.
    pub fn events(device: Device) -> Option<&'static BlockEvents> {
        Self::slot(device).events.get()
    }

    #[inline(always)]
    fn slot(device: Device) -> &'static Self {
        &ALLOCATORS.0[(device.0 + 1) as usize]
    }

    /// The bytes in the device's live blocks.
    pub fn level(device: Device) -> u64 {
        Self::slot(device).allocated.get()
    }

    /// Counts what a GPU held before its events began.
    pub fn start_from(device: Device, totals: Totals) {
        Self::slot(device).allocated.add(totals.allocated);
        Self::slot(device).reserved.add(totals.reserved);
        // The core accepts marks only from an allocator that has reported something.
        let (_, events) = Self::of(device);
        events.allocated_at(0, 0, || None);
        events.freed(0);
    }

    #[inline(always)]
    pub fn allocated(device: Device, address: u64, bytes: u64) {
        let (allocator, events) = Self::of(device);
        match SOURCE_FINDER.get() {
            Some(finder) => events.allocated_at(address, bytes, finder),
            None => events.allocated(address, bytes),
        }
        if allocator.allocated.add(bytes.cast_signed()) {
            events.note_peak();
        }
    }

    #[inline(always)]
    pub fn freed(device: Device, address: u64, bytes: u64) {
        let (allocator, events) = Self::of(device);
        events.freed(address);
        allocator.allocated.add(-bytes.cast_signed());
    }

    pub fn refused(device: Device, bytes: u64) {
        let (_, events) = Self::of(device);
        match SOURCE_FINDER.get() {
            Some(finder) => events.refused_at(bytes, finder),
            None => events.refused(bytes),
        }
    }

    pub fn reserved(device: Device, change: i64) {
        Self::of(device).0.reserved.add(change);
    }
}

struct EventProbe {
    allocator: &'static Allocator,
    device: Device,
    room: Room,
}

impl Probe for EventProbe {
    fn name(&self) -> &str {
        "libtorch"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        let (now, high) = self.allocator.allocated.take();
        Ok(Reading::new(now).peak(high))
    }

    fn details(&mut self) -> Result<Details, ProbeError> {
        let (now, high) = self.allocator.reserved.take();
        Ok(self.room.details(now, high))
    }

    /// This spares each scope of a GPU's trainer a second reading. The host's blocks keep their scopes.
    fn is_slow(&self) -> bool {
        self.device == Device::HOST
    }

    fn uuid(&self) -> Option<String> {
        self.room.uuid()
    }
}
