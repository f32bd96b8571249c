//! An adapter's own allocator: its probe, its blocks, and which of them are model data.

use crate::accounting::description::Description;
use crate::accounting::device::Device;
use crate::accounting::ledger::{Line, MAX_NAMES};
use crate::accounting::log::{IS_COLLECTING, Log};
use crate::accounting::shared_meters;
use crate::region::job::Job;
use crate::region::thread::current_job;
use crate::source::backtrace::{capture, intern_source};
use crate::source::built_in::BuiltIn;
use crate::source::host_events;
use crate::source::probe::Probe;
use highwater_runtime::{problem, uncounted};
use highwater_status::{DeviceId, Kind};
use std::fmt;
use std::sync::Arc;

/// Makes `probe` the one that measures `device`, for all trackers of this process, present and
/// future. They go on finding their other devices by themselves.
///
/// The probe replaces a built-in one, whose figures are then dropped. So register it before the
/// model is built. If the allocator can tell its blocks, report them to the returned handle.
pub fn register_probe(device: DeviceId, probe: impl Probe) -> BlockEvents {
    uncounted(|| {
        let blocks = Arc::<Log>::default();
        shared_meters::register(device, Box::new(probe), Arc::clone(&blocks));
        BlockEvents(blocks)
    })
}

/// Where an allocator reports its blocks. They tell where memory came from, but the probe stays the
/// authority for totals.
///
/// The methods may be called from any thread, and under the allocator's own lock. They append to a
/// log, and take no lock under which Highwater calls a probe.
#[derive(Clone)]
pub struct BlockEvents(Arc<Log>);

impl BlockEvents {
    /// Reports a new block. Now and then Highwater takes a stack trace to find its source line.
    #[inline]
    pub fn allocated(&self, address: u64, bytes: u64) {
        self.0.allocated(address, bytes, capture);
    }

    /// Like [`allocated`](Self::allocated), for a program whose lines are in no native stack trace.
    /// `source` gives `path:line`, and runs only for the few blocks that need it.
    #[inline(always)]
    pub fn allocated_at(&self, address: u64, bytes: u64, source: impl FnOnce() -> Option<String>) {
        self.0
            .allocated(address, bytes, || intern_source(&source()?));
    }

    /// Tells that the block just reported has raised the high-water mark that the probe reads. Tell of
    /// all such blocks or of none. It makes a reading cheaper when marked blocks have been freed.
    #[inline(always)]
    pub fn note_peak(&self) {
        self.0.note_peak();
    }

    /// Reports a free. Call it before another thread can get the same address.
    #[inline(always)]
    pub fn freed(&self, address: u64) {
        self.0.freed(address);
    }

    /// Tells that a garbage collector starts or stops on this thread. The blocks of any allocator
    /// that the thread frees meanwhile had waited for it.
    pub fn set_collecting(is_collecting: bool) {
        IS_COLLECTING.set(is_collecting);
    }

    /// Reports an allocation that failed. The out-of-memory error that follows gets this size.
    pub fn refused(&self, bytes: u64) {
        self.0.refused(bytes, capture);
    }

    /// Like [`refused`](Self::refused), with a source as for [`allocated_at`](Self::allocated_at).
    pub fn refused_at(&self, bytes: u64, source: impl FnOnce() -> Option<String>) {
        self.0.refused(bytes, || intern_source(&source()?));
    }

    /// Like [`Block::describe`], for use under the allocator's lock.
    pub fn describe(&self, address: u64, description: Description) {
        self.0.describe(address, description);
    }

    /// Tells what the allocation was for that has just been reported as refused.
    pub fn describe_refusal(&self, description: Description) {
        self.0.describe_refusal(description);
    }

    /// The kind that the block at `address` is [marked](Block::mark) with.
    pub fn kind_of(&self, address: u64) -> Option<Kind> {
        self.0.line_of(address).map(|line| line.kind)
    }
}

impl fmt::Debug for BlockEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockEvents").finish_non_exhaustive()
    }
}

/// A live block of the allocator that a device's probe measures.
///
/// A block that is marked as model data counts so until it is freed, with nothing to hold on to.
/// Marking it again changes only its kind. The methods return false, and do nothing, if there is no
/// tracker or the allocator reports no blocks: use [`ModelData`](crate::ModelData) then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    device: DeviceId,
    address: u64,
    bytes: u64,
}

impl Block {
    /// The block that starts at `address`. `bytes` is its whole size.
    pub fn new(device: DeviceId, address: u64, bytes: u64) -> Self {
        Self {
            device,
            address,
            bytes,
        }
    }

    /// Counts the block as model data.
    pub fn mark(self, kind: Kind) -> bool {
        self.mark_as(|_, _| Some(kind.into()))
    }

    /// Counts the block as the user's own memory of this name, such as a KV cache.
    pub fn mark_named(self, name: &str) -> bool {
        self.mark_as(|job, index| Some(line_named(job, index, name)))
    }

    /// Counts a marked block as non-model data again.
    pub fn unmark(self) -> bool {
        self.mark_as(|_, _| None)
    }

    /// Tells what the block holds, and that it is in use. Call it while the block is alive, in a
    /// stretch that [is described](crate::adapter::is_described). The description lasts for the
    /// block's life, and a later one replaces only the parts that it has.
    pub fn describe(self, description: Description) {
        if let Some(job) = current_job()
            && let Some(index) = job.books.devices.index_of(self.device)
            && let Some(device) = job.books.devices.get(index)
        {
            device.with(|account| account.log().describe(self.address, description));
        }
    }

    /// Makes sure that the block's free is reported. Returns false if it can't be.
    fn follow(self, device: &Device) -> bool {
        let is_heap = || device.probe().built_in == Some(BuiltIn::CountingAllocator);
        self.device != DeviceId::Cpu || !is_heap() || host_events::follow(self.address, self.bytes)
    }

    /// The block's address, if it lies on this device.
    pub(super) fn address_on(self, device: DeviceId) -> Option<u64> {
        (self.device == device).then_some(self.address)
    }

    fn mark_as(self, line: impl FnOnce(&Job, usize) -> Option<Line>) -> bool {
        let mark = || {
            let job = current_job().filter(|_| self.bytes > 0)?;
            let index = job.books.devices.require(self.device)?;
            let (device, line) = (job.books.devices.get(index)?, line(&job, index));
            self.follow(device).then_some(())?;
            let is_marked =
                device.read(|account, _| account.mark_block(self.address, self.bytes, line))?;
            if is_marked && line.is_some() {
                job.books.devices.note_model_data(index);
            }
            Some(is_marked)
        };
        mark() == Some(true)
    }
}

/// Model data whose blocks are known only after the work that makes them, such as the state that an
/// optimizer makes in its first update. Marked afterwards, they would pass for temporaries at the
/// peak of that work.
///
/// Until it is finished or dropped, a reading takes all growth of the tracker's main device for
/// model data of this kind.
#[must_use = "call `finish` after the work"]
pub struct NewBlocks {
    /// The tracker, and the index of its main device.
    home: Option<(Arc<Job>, usize)>,
    kind: Kind,
}

impl NewBlocks {
    /// Call this just before the work. Without a tracker it does nothing.
    pub fn begin(kind: Kind) -> Self {
        let home = current_job().and_then(|job| {
            let main = job.books.devices.main();
            let device = job.books.devices.get(main)?;
            device.read(|account, _| account.begin_change(kind))?;
            Some((job, main))
        });
        Self { home, kind }
    }

    /// [Marks](Block::mark) the blocks that the work has allocated and kept, on any device.
    pub fn finish(mut self, blocks: &[Block]) {
        self.end(blocks);
        for block in blocks {
            block.mark(self.kind);
        }
    }

    fn end(&mut self, blocks: &[Block]) {
        let home = self.home.take().filter(|(job, _)| job.is_live());
        let Some(device) = (home.as_ref()).and_then(|(job, main)| job.books.devices.get(*main))
        else {
            return;
        };
        let is_followed = |block: &&Block| block.device == device.id() && block.follow(device);
        let own = uncounted(|| Vec::from_iter(blocks.iter().filter(is_followed)));
        let line = self.kind.into();
        device.read_raw(|account, reading| {
            for block in own {
                account.mark_block(block.address, block.bytes, Some(line));
            }
            account.end_change(line, 0, reading);
        });
    }
}

impl Drop for NewBlocks {
    fn drop(&mut self) {
        self.end(&[]);
    }
}

impl fmt::Debug for NewBlocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewBlocks")
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

/// The ledger's line for memory of this name. Past the limit of names, it is that of `Kind::Other`.
pub(super) fn line_named(job: &Job, index: usize, name: &str) -> Line {
    let device = job.books.devices.get(index);
    let line = device.and_then(|device| device.with(|account| account.line_named(name))?);
    line.unwrap_or_else(|| {
        job.warnings.report(
            problem::LEDGER,
            format_args!(
                "memory has been given over {MAX_NAMES} names, and the rest counts as other model \
                 data: give one name to things that belong together"
            ),
        );
        Kind::Other.into()
    })
}
