//! The manager, its settings and its queries. The child modules add the methods that change it.

mod layout;
mod operations;
mod values;

use crate::storage::{Account, Storage};
use crate::{
    Chunk, ChunkId, Collective, DType, Error, Group, Memory, Place, TensorId, TensorState,
};
use highwater::ModelData;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Range;

/// One rank's chunks, in named groups.
///
/// All that it allocates is entered in the ledger of the current tracker, and each operation shows
/// in spans and gauges. With several ranks, all must append, access, release and reduce alike.
///
/// ```
/// use highwater::Kind;
/// use highwater_chunk::{DType, Group, Manager, Memory, Place};
///
/// let mut manager = Manager::builder(Memory::host()).chunk_elements(1024).build()?;
/// let parameters = Group::new("param", Kind::Parameters);
/// let weight = manager.append(&parameters, "weight", DType::F32, 3)?;
/// manager.write(weight, &[1.0_f32, 2.0, 3.0])?;
///
/// manager.move_to(weight.chunk(), Place::Host)?;
/// assert_eq!((manager.totals().host, manager.totals().device), (4096, 0));
/// assert_eq!(manager.read::<f32>(weight)?, [1.0, 2.0, 3.0]);
/// # Ok::<(), highwater_chunk::Error>(())
/// ```
pub struct Manager {
    pub(crate) memory: Memory,
    chunk_elements: Option<usize>,
    initial_place: Place,
    pub(crate) distributed: bool,
    collective: Option<Box<dyn Collective>>,
    // The other fields are Highwater's own records, so they are allocated uncounted.
    pub(crate) chunks: Vec<Chunk>,
    groups: Vec<Members>,
    names: BTreeMap<String, TensorId>,
    statics: BTreeMap<String, Static>,
}

/// A group, with its chunks.
struct Members {
    group: Group,
    dtype: DType,
    chunks: Vec<usize>,
    account: Account,
}

struct Static {
    place: Place,
    bytes: u64,
    _line: ModelData,
}

/// The bytes that a [`Manager`] accounts for: whole chunks, padding included, and static tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// On the device.
    pub device: u64,
    /// On the host.
    pub host: u64,
    /// On the host besides: pinned buffers that chunks on a GPU keep for their way back.
    pub spare: u64,
}

/// The settings of a [`Manager`], which has an example.
#[derive(Debug)]
#[must_use]
pub struct ManagerBuilder(Manager);

impl ManagerBuilder {
    /// The capacity of every chunk. Without one, each tensor gets a chunk of its own size.
    pub fn chunk_elements(mut self, elements: usize) -> Self {
        self.0.chunk_elements = Some(elements);
        self
    }

    /// Where new chunks start; the device by default.
    pub fn initial_place(mut self, place: Place) -> Self {
        self.0.initial_place = place;
        self
    }

    /// Makes this one of several ranks.
    pub fn collective(mut self, collective: impl Collective + 'static) -> Self {
        self.0.collective = Some(Box::new(collective));
        self
    }

    /// Gives each chunk one owner, the only rank that keeps its storage at rest.
    pub fn distributed_storage(mut self) -> Self {
        self.0.distributed = true;
        self
    }

    /// Checks the settings.
    pub fn build(self) -> Result<Manager, Error> {
        if self.0.chunk_elements == Some(0) {
            return Err(Error::Invalid(
                "a chunk needs room for at least one element",
            ));
        }
        if self.0.rank() >= self.0.world_size() {
            return Err(Error::Invalid(
                "the collective's rank must be below its world size",
            ));
        }
        somewhere(self.0.initial_place)?;
        Ok(self.0)
    }
}

fn somewhere(place: Place) -> Result<(), Error> {
    match place {
        Place::Device | Place::Host => Ok(()),
        _ => Err(Error::Invalid("the place must be the device or the host")),
    }
}

impl Manager {
    /// Starts the settings of a manager.
    pub fn builder(memory: Memory) -> ManagerBuilder {
        ManagerBuilder(Self {
            memory,
            chunk_elements: None,
            initial_place: Place::Device,
            distributed: false,
            collective: None,
            chunks: Vec::new(),
            groups: Vec::new(),
            names: BTreeMap::new(),
            statics: BTreeMap::new(),
        })
    }

    /// This rank, from 0.
    pub fn rank(&self) -> u32 {
        self.collective.as_ref().map_or(0, |ranks| ranks.rank())
    }

    /// The number of ranks.
    pub fn world_size(&self) -> u32 {
        self.collective.as_ref().map_or(1, |c| c.world_size())
    }

    /// The bytes in each place.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        let chunks = self.chunks.iter().map(|c| (c.place(), c.bytes()));
        for (place, bytes) in chunks.chain(self.statics.values().map(|s| (s.place, s.bytes))) {
            match place {
                Place::Device => totals.device += bytes,
                Place::Host => totals.host += bytes,
                _ => {}
            }
        }
        let has_spare = |chunk: &&Chunk| chunk.storage.as_ref().is_some_and(Storage::has_spare);
        totals.spare = self.chunks.iter().filter(has_spare).map(Chunk::bytes).sum();
        totals
    }

    /// All chunks, in the order in which they were made.
    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    /// One chunk.
    pub fn chunk(&self, chunk: ChunkId) -> Result<&Chunk, Error> {
        Ok(&self.chunks[self.position(chunk)?])
    }

    /// The chunks of the group of this name, in order.
    pub fn group(&self, name: &str) -> Result<impl Iterator<Item = &Chunk> + use<'_>, Error> {
        Ok(self.members(name)?.chunks.iter().map(|&c| &self.chunks[c]))
    }

    /// The distinct chunks of some tensors, in the order in which they are first seen.
    pub fn chunks_of(&self, tensors: &[TensorId]) -> Result<Vec<ChunkId>, Error> {
        let positions = self.positions_of(tensors)?.into_iter();
        Ok(positions.map(|c| self.chunks[c].id()).collect())
    }

    /// The chunked tensor of this name.
    pub fn find(&self, name: &str) -> Option<TensorId> {
        self.names.get(name).copied()
    }

    /// A tensor's name.
    pub fn name(&self, tensor: TensorId) -> Result<&str, Error> {
        let (chunk, slot) = self.locate(tensor)?;
        Ok(&self.chunks[chunk].slots[slot].name)
    }

    /// The elements of its chunk that a tensor takes.
    pub fn range(&self, tensor: TensorId) -> Result<Range<usize>, Error> {
        let (chunk, slot) = self.locate(tensor)?;
        Ok(self.chunks[chunk].slots[slot].elements.clone())
    }

    /// A tensor's state.
    pub fn state(&self, tensor: TensorId) -> Result<TensorState, Error> {
        let (chunk, slot) = self.locate(tensor)?;
        let state = self.chunks[chunk].report.tensor_state(slot);
        state.ok_or(Error::ForeignId)
    }

    fn members(&self, name: &str) -> Result<&Members, Error> {
        let members = self.groups.iter().find(|m| m.group.name() == name);
        members.ok_or_else(|| Error::UnknownGroup(name.to_owned()))
    }

    pub(crate) fn is_frozen(&self, chunk: usize) -> bool {
        self.groups[self.chunks[chunk].group].group.frozen
    }

    /// Finds a chunk by binary search. Later chunks have higher ids, so the list is sorted.
    fn position(&self, chunk: ChunkId) -> Result<usize, Error> {
        let found = self.chunks.binary_search_by_key(&chunk, Chunk::id);
        found.or(Err(Error::ForeignId))
    }

    /// A tensor's chunk and its slot there, as indices.
    #[inline]
    pub(crate) fn locate(&self, tensor: TensorId) -> Result<(usize, usize), Error> {
        match self.chunks.get(tensor.position as usize) {
            Some(chunk) if chunk.id() == tensor.chunk => Ok((chunk.position, tensor.slot as usize)),
            _ => Err(Error::ForeignId),
        }
    }

    pub(crate) fn positions_of(&self, tensors: &[TensorId]) -> Result<Vec<usize>, Error> {
        let (mut seen, mut positions) = (HashSet::new(), Vec::new());
        for &tensor in tensors {
            let (chunk, _) = self.locate(tensor)?;
            if seen.insert(chunk) {
                positions.push(chunk);
            }
        }
        Ok(positions)
    }

    pub(crate) fn static_device_bytes(&self) -> u64 {
        let on_device = self.statics.values().filter(|s| s.place == Place::Device);
        on_device.map(|tensor| tensor.bytes).sum()
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        for chunk in &mut self.chunks {
            if let Some(storage) = chunk.storage.take() {
                storage.free(&mut self.groups[chunk.group].account);
            }
        }
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rank, world_size, totals) = (self.rank(), self.world_size(), self.totals());
        writeln!(
            f,
            "rank {rank} of {world_size}: {} bytes on the device, {} on the host, {} spare",
            totals.device, totals.host, totals.spare
        )?;
        for members in &self.groups {
            writeln!(f, "group {:?}", members.group.name())?;
            for &chunk in &members.chunks {
                writeln!(f, "  {}", self.chunks[chunk])?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manager")
            .field("rank", &self.rank())
            .field("chunks", &self.chunks.len())
            .field("totals", &self.totals())
            .finish_non_exhaustive()
    }
}
