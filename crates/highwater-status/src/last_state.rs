//! `last.bin`: a trainer's open scopes and last readings, in a mapped file that outlasts SIGKILL.
//!
//! The file is an array of native-endian 64-bit words, and `layout.rs` describes them. A trainer
//! updates it with plain stores, and makes no system call for it.

mod death;
mod layout;
mod mapping;
mod place;
mod reader;
mod two_slots;
mod version_1;
mod writer;

pub use death::describe_death;
pub(crate) use layout::BYTES;
pub use layout::{MAX_DEVICES, MAX_PATH_BYTES, MAX_THREADS};
pub use place::{PackedPath, Place};
pub use reader::LastState;
pub use writer::LastStateWriter;
