//! What burn's `Learner` needs.

pub(crate) mod launch;
pub(crate) mod metric;
pub(crate) mod run;
mod steps;
mod warnings;
