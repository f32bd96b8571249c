//! Steps, phases and scopes: what is open on which thread, and what happens at their boundaries.

mod boundary;
pub(crate) mod default_job;
pub(crate) mod error_text;
pub(crate) mod failure;
pub(crate) mod frame;
pub(crate) mod job;
pub(crate) mod quiet;
mod record;
pub(crate) mod stack;
pub(crate) mod thread;
pub(crate) mod thread_number;
pub(crate) mod thread_tag;
