//! What the live page is drawn from.

use highwater_status::Status;

/// One machine at one moment: its trainers and its GPUs. See [`page`](crate::live::page) for an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct Node<'a> {
    pub(super) now: f64,
    pub(super) trainers: Vec<&'a Status>,
    pub(super) gpus: Vec<Gpu>,
    pub(super) metrics_path: Option<String>,
    pub(super) notices: Vec<String>,
}

impl<'a> Node<'a> {
    /// A node with nothing on it. Ages count back from `now`, in seconds since the Unix epoch.
    pub fn new(now: f64) -> Self {
        Self {
            now,
            trainers: Vec::new(),
            gpus: Vec::new(),
            metrics_path: None,
            notices: Vec::new(),
        }
    }

    /// Adds trainers, in any order. One whose status has an `exit` is listed among the exits.
    pub fn trainers(mut self, statuses: impl IntoIterator<Item = &'a Status>) -> Self {
        self.trainers.extend(statuses);
        self
    }

    /// Adds GPUs, in the order in which they are shown.
    pub fn gpus(mut self, gpus: impl IntoIterator<Item = Gpu>) -> Self {
        self.gpus.extend(gpus);
        self
    }

    /// Links the page to the metrics on the same server. A relative path, such as `./metrics`, also
    /// works behind a proxy that adds a prefix.
    pub fn metrics_path(mut self, path: impl Into<String>) -> Self {
        self.metrics_path = Some(path.into());
        self
    }

    /// Adds a line of plain text to what needs attention, such as why some status files were skipped.
    pub fn notice(mut self, text: impl Into<String>) -> Self {
        self.notices.push(text.into());
        self
    }
}

/// A GPU or MIG instance, and where its memory is. One with no parts and no note is shown as not
/// answering.
///
/// ```
/// use highwater_report::live::{Gpu, Part};
///
/// let gpu = Gpu::new("GPU-5d1f", "GPU 0: NVIDIA H100")
///     .part(Part::Driver, 1 << 30)
///     .part(Part::Free, 79 << 30);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Gpu {
    pub(super) uuid: String,
    pub(super) title: String,
    pub(super) note: Option<String>,
    pub(super) parts: std::collections::BTreeMap<Part, u64>,
}

impl Gpu {
    /// A GPU under a title such as `GPU 0: NVIDIA H100`. Trainers are matched to it by `uuid`, and
    /// their rows name it by the part of the title before `: `.
    pub fn new(uuid: impl Into<String>, title: impl Into<String>) -> Self {
        Self {
            uuid: uuid.into(),
            title: title.into(),
            note: None,
            parts: Default::default(),
        }
    }

    /// Adds a line of plain text, such as why a working GPU has no memory figures. A GPU with a
    /// note never needs attention.
    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.note = Some(text.into());
        self
    }

    /// Sets one part of its memory. The parts sum to its capacity.
    pub fn part(mut self, part: Part, bytes: u64) -> Self {
        self.parts.insert(part, bytes);
        self
    }

    pub(super) fn bytes(&self, part: Part) -> u64 {
        self.parts.get(&part).copied().unwrap_or(0)
    }

    pub(super) fn capacity(&self) -> u64 {
        self.parts.values().copied().fold(0, u64::saturating_add)
    }
}

/// A part of a GPU's memory, as in `highwater_gpu_memory_breakdown_bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Part {
    /// Parameters, gradients and optimizer state.
    Model,
    /// Activations and temporaries.
    NonModel,
    /// Held by a trainer's allocator, in no tensor.
    Cached,
    /// A trainer's bytes beyond its allocator, such as its CUDA context.
    Outside,
    /// In use, and no trainer accounts for it.
    Unattributed,
    /// The driver's reserve.
    Driver,
    /// Not in use.
    Free,
}
