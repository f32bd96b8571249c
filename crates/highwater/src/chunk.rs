//! Reporting chunks: buffers that pack several tensors and move as a unit.
//!
//! `highwater-chunk` reports through this, and so can a manager of your own: keep a [`Chunk`] beside
//! each buffer, and run each operation through it. It holds the tensors' states, with or without a
//! tracker. It doesn't touch the ledger: count the buffer with [`ModelData`](crate::ModelData).
//!
//! ```
//! use highwater::chunk::{Chunk, ChunkState, Place, TensorState};
//!
//! let mut chunk = Chunk::new("parameters", 4096, Place::Host);
//! let weight = chunk.add_tensor(3000);
//!
//! chunk.move_to(Place::Device, || std::io::Result::Ok(()) /* your copy */)?;
//! chunk.transition(weight, TensorState::Compute)?;
//! assert_eq!(chunk.state(), ChunkState::Compute);
//! assert!(chunk.transition(weight, TensorState::Free).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use crate::tools::chunk::{Chunk, ChunkId, Rejected, Storage};
pub use highwater_status::{ChunkState, Place, TensorState};
