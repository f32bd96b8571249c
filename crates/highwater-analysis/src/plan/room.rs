//! How much of a device a program's tensors can have.

use crate::words::text::bytes;
use highwater_status::DeviceId;
use highwater_status::evidence::DeviceEvidence;
use highwater_status::measurements::Measurements;

/// What a CUDA context and its libraries take, where the run doesn't tell.
const USUAL_CONTEXT: u64 = 800 << 20;
/// What the gaps between a caching allocator's blocks may take, where no model of it can tell.
const CACHE_GAPS: f64 = 0.1;
/// What is left for the errors of the replay, where an allocator leaves no gaps.
const SLACK: f64 = 0.025;

/// The memory that an allocator can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    /// Its size.
    pub bytes: u64,
    /// Whether it is that of the run's own device, and not of a capacity that was asked about.
    pub is_own: bool,
    /// What has been taken off that capacity.
    context: u64,
    is_on_gpu: bool,
    is_libtorch: bool,
}

/// A refusal with much room left shows a limit that no probe sees, such as `ulimit -v` or PyTorch's
/// memory fraction. Then only what the job has held is sure to be there.
fn own_room(measured: &Measurements) -> Option<u64> {
    let room = measured.room?;
    let failure = measured.failure.as_ref().filter(|_| measured.ran_out());
    let limit = failure.and_then(|failure| {
        let held = failure.moment.allocated.max(failure.reserved.unwrap_or(0));
        let asked = held.saturating_add(failure.request.as_ref()?.bytes);
        (asked < room - room / 10).then_some(held.max(measured.peak))
    });
    Some(limit.unwrap_or(room))
}

impl Room {
    /// The room that the run had, or that it would have on an empty device of this `capacity`.
    pub fn of(device: &DeviceEvidence, capacity: Option<u64>) -> Option<Self> {
        let (measured, is_on_gpu) = (&device.measurements, device.device != DeviceId::Cpu);
        let context = match is_on_gpu && capacity.is_some() {
            true => measured.outside_allocator.unwrap_or(USUAL_CONTEXT),
            false => 0,
        };
        Some(Self {
            bytes: capacity
                .or_else(|| own_room(measured))?
                .saturating_sub(context),
            is_own: capacity.is_none(),
            context,
            is_on_gpu,
            is_libtorch: measured.framework.is_libtorch(),
        })
    }

    fn less(&self, share: f64) -> u64 {
        (self.bytes as f64 * (1.0 - share)) as u64
    }

    /// The highest peak that is safe, whatever the blocks' sizes and order.
    pub fn usable(&self) -> u64 {
        self.less(self.cache_bytes().map_or(SLACK, |_| CACHE_GAPS))
    }

    /// The same for an estimate. The room that a refusal shows on the host includes the heap's gaps.
    pub(super) fn usable_by_estimate(&self) -> u64 {
        match self.is_own && !self.is_on_gpu {
            true => self.less(CACHE_GAPS),
            false => self.usable(),
        }
    }

    /// What the model of PyTorch's caching allocator may use, if that allocator serves the device.
    pub(crate) fn cache_bytes(&self) -> Option<u64> {
        (self.is_on_gpu && self.is_libtorch).then_some(self.bytes)
    }

    /// Says where the figure comes from.
    pub fn sentence(&self) -> String {
        let room = bytes(self.bytes);
        match (self.is_own, self.context) {
            (true, _) => format!(
                "Tensors have room for {room}, beside all else that this process and others hold."
            ),
            (false, 0) => format!("Tensors have all of the {room} to themselves."),
            (false, context) => format!(
                "The GPU is otherwise empty, and the CUDA context and libraries take {}. That \
                 leaves {room}.",
                bytes(context)
            ),
        }
    }
}
