//! The evidence: the life of every block in a few steps, and how memory developed over the run.
//!
//! A trainer keeps it in `evidence.jsonl`, beside its status. Read it with
//! [`directory::read_evidence`](crate::directory::read_evidence).
//!
//! ```
//! use highwater_status::evidence::Evidence;
//!
//! let file = Evidence::default().to_json_lines(Evidence::MAX_BYTES).unwrap();
//! assert!(!Evidence::from_json_lines(&file)?.is_cut_short);
//! # Ok::<(), highwater_status::ReadError>(())
//! ```

mod check;
mod file;
mod trace;

pub use trace::{Block, BlockId, Boundary, Event, Reading, Trace, TraceKind};

use crate::device::DeviceId;
use crate::location::Phase;
use crate::macros::{is_false, records};
use crate::measurements::Measurements;
use crate::rows::ScopeRow;

/// What follows the user's line in a block's source if a library has allocated the block for that
/// line, as in ``train.py:12, in `LlamaMLP.forward` ``.
pub const IN_FUNCTION: &str = ", in `";

records! {
    /// All of one trainer's evidence.
    ///
    /// Records refer to the entries of the tables by index. The reader has checked every index.
    pub struct Evidence {
        /// The id of the trainer.
        pub trainer: String,
        /// The table of scopes. A scope comes after its parent.
        pub scopes: Vec<Scope>,
        /// The table of the places at which blocks are allocated and regions are opened.
        pub sites: Vec<Site>,
        /// The table of places in the user's code: `path:line`, or a function's name if the program
        /// has no line tables.
        pub sources: Vec<String>,
        /// The table of the names that the user has given to memory.
        pub names: Vec<String>,
        /// The table of the tensors that described blocks hold.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub tensors: Vec<Tensor>,
        /// The measured devices, the main one first.
        #[serde(skip)]
        pub devices: Vec<DeviceEvidence>,
        /// Whether the file stopped before its last line. Whatever stood before the cut is here.
        #[serde(skip)]
        pub is_cut_short: bool,
    }

    /// What a block holds.
    #[derive(Eq, Hash)]
    pub struct Tensor {
        /// The operation that made it, such as `softmax`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub operation: Option<String>,
        /// Its dimensions.
        pub shape: Vec<u64>,
        /// The type of its values, in Rust's spelling: `f32`, `bf16`, `i64`, `bool`.
        pub dtype: String,
        /// Whether it is scratch space that stops growing with the batch, as that of a sum on a GPU.
        #[serde(skip_serializing_if = "is_false")]
        pub is_bounded_scratch: bool,
    }

    /// A scope's path, and its place among the others.
    pub struct Scope {
        /// The path, such as `blocks.3.attn`.
        pub path: String,
        /// The class of the layer, such as `GELU`, if its name is only a number.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub class: Option<String>,
        /// The scope around it, in [`Evidence::scopes`].
        #[serde(skip_serializing_if = "Option::is_none")]
        pub parent: Option<u32>,
        /// Where the program opens it, in [`Evidence::sources`].
        #[serde(skip_serializing_if = "Option::is_none")]
        pub source: Option<u32>,
    }

    /// A scope and a phase, inside a step or outside steps.
    #[derive(Copy)]
    pub struct Site {
        /// The innermost scope, in [`Evidence::scopes`].
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<u32>,
        /// The phase.
        pub phase: Phase,
        /// Whether it lies outside steps.
        #[serde(skip_serializing_if = "is_false")]
        pub outside_steps: bool,
    }

    /// The evidence of one device.
    pub struct DeviceEvidence {
        /// Which device.
        pub device: DeviceId,
        /// Whether its allocator reports blocks. If not, the traces hold only boundaries.
        pub has_blocks: bool,
        /// How many blocks are in no trace, because the trainer's table of blocks was full.
        pub blocks_omitted: u64,
        /// As [`DeviceStatus::scopes`](crate::DeviceStatus::scopes), but with every row.
        pub scopes: Vec<ScopeRow>,
        /// The figures of the whole run, which the findings are worked out from.
        pub measurements: Measurements,
        /// At most one trace for each [`TraceKind`].
        #[serde(skip)]
        pub traces: Vec<Trace>,
        /// How many traces were left out, because the file had no room for them.
        pub traces_omitted: u64,
    }
}

impl Evidence {
    /// The most bytes that a file may have.
    pub const MAX_BYTES: u64 = 48 << 20;

    /// The evidence of one device, if it is measured.
    pub fn device(&self, device: DeviceId) -> Option<&DeviceEvidence> {
        self.devices.iter().find(|known| known.device == device)
    }

    /// What a block holds, if the adapter has told that.
    pub fn tensor(&self, block: &Block) -> Option<&Tensor> {
        self.tensors.get(block.tensor? as usize)
    }

    /// The path of a site's scope, which is empty outside all scopes.
    pub fn path(&self, site: u32) -> &str {
        let scope = self.sites.get(site as usize).and_then(|site| site.scope);
        let scope = scope.and_then(|scope| self.scopes.get(scope as usize));
        scope.map_or("", |scope| &scope.path)
    }
}

impl DeviceEvidence {
    /// The trace of this kind, if there is one.
    pub fn trace(&self, kind: TraceKind) -> Option<&Trace> {
        self.traces.iter().find(|trace| trace.kind == kind)
    }
}

/// Spells a tensor as `f32 [8, 512]`.
impl std::fmt::Display for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}
