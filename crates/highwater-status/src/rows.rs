//! What each scope and phase did on one device.

use crate::location::Phase;
use crate::macros::{is_false, records};

records! {
    /// The peak of a phase.
    pub struct PhasePeak {
        /// Which phase.
        pub phase: Phase,
        /// The most that was allocated in it.
        pub peak: u64,
    }

    /// One scope in one phase. If the scope ran several times in a step, the row has the highest
    /// peak, the highest growth and the sum of what was retained.
    pub struct ScopeRow {
        /// The path, such as `blocks.3.attn`.
        pub scope: String,
        /// The class of the layer, such as `GELU`, if its name is only a number.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub class: Option<String>,
        /// The phase.
        pub phase: Phase,
        /// How many scopes enclose it: 0 for an outermost one.
        pub depth: u32,
        /// The most that was allocated in it.
        pub peak: u64,
        /// Peak minus start.
        pub growth: u64,
        /// End minus start.
        pub retained: i64,
        /// Its growth apart from the scopes inside it. `None` stands for all of `growth`: see
        /// [`own_share`](Self::own_share).
        #[serde(skip_serializing_if = "Option::is_none")]
        pub own_growth: Option<u64>,
        /// What it retained apart from the scopes inside it. `None` stands for all of `retained`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub own_retained: Option<i64>,
        /// Whether another thread's work overlapped it, so that its figures may include that
        /// thread's memory.
        #[serde(skip_serializing_if = "is_false")]
        pub estimate: bool,
        /// Whether it was still running, or failed. Its figures then end at that moment.
        #[serde(skip_serializing_if = "is_false")]
        pub open: bool,
        /// Where the program opens the scope, as `path:line`. Only a [`Moment`](crate::Moment)'s
        /// rows have it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub source: Option<String>,
    }
}

impl ScopeRow {
    /// The `scope` of a row for the memory in a phase that no scope covers.
    pub const UNSCOPED: &'static str = "(no scope)";

    /// Its growth and what it retained, apart from the scopes inside it. A file that doesn't tell
    /// them gives the whole figures.
    pub fn own_share(&self) -> (u64, i64) {
        (
            self.own_growth.unwrap_or(self.growth),
            self.own_retained.unwrap_or(self.retained),
        )
    }
}
