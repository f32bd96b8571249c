//! Every live block of one allocator, and where it was allocated.
//!
//! The probe's high-water mark is the authority for totals. Block events only divide them.

pub(crate) mod built_in;
pub(crate) mod kept_stacks;
mod largest;
pub(crate) mod shared;
pub(crate) mod sites;
pub(crate) mod stack_budget;
pub(crate) mod table;
