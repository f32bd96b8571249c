//! What can go wrong between ranks.

use std::time::Duration;

/// Why ranks could not work together. A collective that has failed stays failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CollectiveError {
    /// This rank has ended.
    #[error("rank {0} has ended: see its own error")]
    Gone(u32),
    /// Some ranks didn't arrive within this time.
    #[error("not all ranks arrived within {0:?}: check that they run, or raise the timeout")]
    Timeout(Duration),
    /// Ranks asked for different things.
    #[error(
        "ranks asked for different collectives: all must make the same calls in the same order"
    )]
    Mismatch,
    /// The rendezvous failed, so the processes have no connection to each other.
    #[error("the ranks could not meet: {0}")]
    Meeting(String),
    /// The library behind the collective is missing, or failed.
    #[error("{0}")]
    Backend(String),
}
