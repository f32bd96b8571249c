//! Chunks, as a status describes them.

use crate::macros::{named_enum, records};

named_enum! {
    /// What a tensor in a chunk is doing.
    TensorState {
        /// Its chunk has no storage on this rank.
        #[default]
        Free = "free",
        /// A forward or backward pass is using it.
        Compute = "compute",
        /// It is at rest.
        Hold = "hold",
        /// Its scope's backward pass is over, and its gradient isn't complete yet.
        HoldAfterBackward = "hold_after_backward",
        /// Its gradient is complete.
        ReadyForReduce = "ready_for_reduce",
    }
}

impl TensorState {
    /// Whether one tensor may change from this state to `to`. A tensor becomes free only with its
    /// whole chunk, by a release.
    ///
    /// ```
    /// use highwater_status::TensorState::{Compute, Free, Hold};
    ///
    /// assert!(Hold.can_become(Compute));
    /// assert!(!Hold.can_become(Free));
    /// ```
    #[inline]
    pub const fn can_become(self, to: Self) -> bool {
        use TensorState::*;
        matches!(
            (self, to),
            (Free, Hold | Compute)
                | (Hold, Compute)
                | (Compute, Hold | HoldAfterBackward | ReadyForReduce)
                | (HoldAfterBackward, Compute | ReadyForReduce)
                | (ReadyForReduce, Hold)
        )
    }
}

named_enum! {
    /// A chunk's state: released without storage, else the first of the others that any of its
    /// tensors is in.
    ChunkState {
        /// It has no storage on this rank.
        #[default]
        Released = "released",
        /// A tensor is in use.
        Compute = "compute",
        /// A tensor's gradient is complete.
        ReadyForReduce = "ready_for_reduce",
        /// A tensor is waiting for its gradient.
        HoldAfterBackward = "hold_after_backward",
        /// All its tensors are at rest.
        Hold = "hold",
    }
}

named_enum! {
    /// Where a chunk's storage is.
    Place {
        /// On the device that computes.
        Device = "device",
        /// In host memory.
        Host = "host",
        /// It has no storage on this rank.
        #[default]
        Nowhere = "none",
    }
}

records! {
    /// A trainer's chunks.
    pub struct ChunkStatus {
        /// Sums over all chunks, for each group, state and place that has any.
        pub totals: Vec<ChunkTotal>,
        /// The chunks one by one, up to a limit.
        pub map: Vec<ChunkEntry>,
        /// Moves from the host to the device.
        pub to_device: Traffic,
        /// Moves from the device to the host.
        pub to_host: Traffic,
        /// Changes of tensor state: every allowed pair, and the others that were asked for.
        pub transitions: Vec<TransitionCount>,
    }

    /// The chunks of one group that are in one state and place.
    pub struct ChunkTotal {
        /// The group's name.
        pub group: String,
        /// Their state.
        pub state: ChunkState,
        /// Their place.
        pub place: Place,
        /// How many they are.
        pub chunks: u64,
        /// Their bytes, with padding.
        pub bytes: u64,
        /// Their bytes, without padding.
        pub used_bytes: u64,
    }

    /// One chunk.
    pub struct ChunkEntry {
        /// Its id within the trainer.
        pub id: u64,
        /// Its group's name.
        pub group: String,
        /// Its state.
        pub state: ChunkState,
        /// Its place.
        pub place: Place,
        /// Its bytes, with padding.
        pub bytes: u64,
        /// Its bytes, without padding.
        pub used_bytes: u64,
    }

    /// All moves in one direction.
    pub struct Traffic {
        /// Bytes moved.
        pub bytes: u64,
        /// Host time spent on them. An asynchronous copy counts only the time to queue it.
        pub seconds: f64,
    }

    /// How often one change of tensor state was asked for.
    pub struct TransitionCount {
        /// The state before.
        pub from: TensorState,
        /// The state asked for.
        pub to: TensorState,
        /// Changes that were made.
        pub made: u64,
        /// Requests that were refused.
        pub rejected: u64,
    }
}
