//! Model data in chunks, which move between a GPU and the host and are shared between ranks.
//!
//! - A [`Manager`] packs tensors into [`Chunk`]s, in [`Memory`] of a GPU or of the host alone. A
//!   framework computes on them through a [`Lease`].
//! - A [`Scheduler`] drives the manager from a trainer's hooks, and keeps to a [`Placement`].
//! - A [`Collective`] joins ranks: [`Nccl`] for processes, [`InProcess`] for threads.
//! - A [`SizeSearch`] finds a chunk size that wastes little.
//!
//! Each operation shows in the spans and gauges of [`highwater`]'s current tracker.
//!
//! The CUDA driver is loaded at run time. The default feature `cudarc` adds only `Memory::on_stream`;
//! without it, the build doesn't look for a CUDA toolkit.
//!
//! ```
//! use highwater::Kind;
//! use highwater_chunk::{DType, Group, Manager, Memory, Place, SizeSearch};
//!
//! let sizes = [600, 300, 500, 400];
//! let best = SizeSearch::new(400, 4).run(&sizes)?;
//! let memory = Memory::cuda(0).unwrap_or_else(|_| Memory::host());
//! let mut manager = Manager::builder(memory)
//!     .chunk_elements(best.elements)
//!     .initial_place(Place::Host)
//!     .build()?;
//!
//! let parameters = Group::new("param", Kind::Parameters);
//! for (layer, elements) in sizes.into_iter().enumerate() {
//!     let weight = manager.append(&parameters, &format!("w{layer}"), DType::F32, elements)?;
//!     manager.write(weight, &vec![0.02_f32; elements])?;
//! }
//!
//! manager.access(manager.chunks()[0].id())?;
//! assert_eq!((manager.totals().device, manager.totals().host), (3600, 3600));
//! # Ok::<(), highwater_chunk::Error>(())
//! ```

mod chunk;
mod collective;
mod dtype;
mod error;
mod gpu;
mod group;
mod lease;
mod manager;
mod memory;
mod placement;
mod scheduler;
mod search;
mod storage;

pub use chunk::{Chunk, TensorId};
pub use collective::{Collective, CollectiveError, InProcess, Nccl, NcclBuilder, Payload};
pub use dtype::{DType, Element};
pub use error::{Error, Refusal};
pub use group::Group;
pub use highwater::chunk::{ChunkId, ChunkState, Place, TensorState};
pub use lease::{Intent, Lease};
pub use manager::{Manager, ManagerBuilder, Totals};
pub use memory::Memory;
pub use placement::{Placement, parse_size};
pub use scheduler::{Gradient, Scheduler};
pub use search::{ChunkSize, SizeSearch};
