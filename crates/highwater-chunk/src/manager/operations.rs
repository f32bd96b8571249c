//! What changes states and places: transition, access, release, move and reduce.

use super::{Manager, somewhere};
use crate::storage::Storage;
use crate::{ChunkId, Error, Payload, Place, Refusal, TensorId, TensorState};
use highwater::chunk::Storage::{Dropped, Kept};

impl Manager {
    /// Changes a tensor's state, if [`TensorState::can_become`] allows it.
    #[inline]
    pub fn transition(&mut self, tensor: TensorId, to: TensorState) -> Result<(), Error> {
        let (chunk, slot) = self.locate(tensor)?;
        match self.chunks[chunk].report.transition(slot, to) {
            Ok(()) => Ok(()),
            Err(_) => Err(Error::Transition {
                from: self.state(tensor)?,
                to,
            }),
        }
    }

    /// Brings a chunk to the device. Unless it is accessed already, the owner's values are
    /// broadcast, and free tensors go to hold.
    pub fn access(&mut self, chunk: ChunkId) -> Result<(), Error> {
        self.access_at(self.position(chunk)?)
    }

    pub(crate) fn access_at(&mut self, position: usize) -> Result<(), Error> {
        self.fetch(position)?;
        let mut collective = self.collective.take();
        let owner = self.chunks[position].owner;
        let outcome = self.open(position, |payload| match &mut collective {
            Some(collective) => collective.broadcast(payload, owner),
            None => Ok(()),
        });
        self.collective = collective;
        outcome
    }

    /// An access that leaves each rank its own values, for a chunk that is about to be reduced.
    pub(crate) fn access_without_broadcast(&mut self, position: usize) -> Result<(), Error> {
        self.fetch(position)?;
        self.open(position, |_| Ok(()))
    }

    /// Makes a chunk accessed, with `fill` to give it its values.
    fn open(
        &mut self,
        position: usize,
        fill: impl FnOnce(&mut Payload<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let chunk = &mut self.chunks[position];
        if chunk.accessed {
            return Ok(());
        }
        let account = &mut self.groups[chunk.group].account;
        let (bytes, elements) = (chunk.bytes() as usize, chunk.used());
        chunk.report.access(|| {
            let storage = match chunk.storage.take() {
                Some(storage) => storage,
                None => Storage::new(&self.memory, account, Place::Device, bytes)?,
            };
            let filled = fill(&mut Payload {
                storage: chunk.storage.insert(storage),
                dtype: chunk.dtype,
                elements,
                position,
            });
            if let Some(storage) = chunk.storage.take_if(|_| filled.is_err() && !chunk.owned) {
                storage.free(account);
            }
            filled
        })?;
        chunk.accessed = true;
        Ok(())
    }

    /// Ends an access. Ranks other than the owner drop their storage, and their tensors become
    /// free. It needs distributed storage, and all tensors in hold.
    pub fn release(&mut self, chunk: ChunkId) -> Result<(), Error> {
        self.release_at(self.position(chunk)?)
    }

    pub(crate) fn release_at(&mut self, position: usize) -> Result<(), Error> {
        let chunk = &mut self.chunks[position];
        let refusal = (!self.distributed)
            .then_some(Refusal::NotDistributed)
            .or((!chunk.accessed).then_some(Refusal::NotAccessed))
            .or_else(|| chunk.other_than(TensorState::Hold))
            .or_else(|| chunk.lent());
        if let Some(reason) = refusal {
            return Err(chunk.refuse("release", reason));
        }
        let fate = if chunk.owned { Kept } else { Dropped };
        chunk.accessed = false;
        chunk.report.release(fate, || {
            if let Some(storage) = chunk.storage.take_if(|_| !chunk.owned) {
                storage.free(&mut self.groups[chunk.group].account);
            }
            Ok(())
        })
    }

    /// Queues these tensors' chunks for [`run_releases`](Self::run_releases).
    pub fn queue_release(&mut self, tensors: &[TensorId]) -> Result<(), Error> {
        for position in self.positions_of(tensors)? {
            self.chunks[position].queued = true;
        }
        Ok(())
    }

    /// Releases the queued chunks that allow it, and empties the queue of the others too.
    pub fn run_releases(&mut self) {
        for position in 0..self.chunks.len() {
            if std::mem::take(&mut self.chunks[position].queued) {
                // A refusal is routine: another scope still uses the chunk, and will queue it again.
                let _ = self.release_at(position);
            }
        }
    }

    /// Moves a chunk's storage, unless it is there already. It must have storage, no lease, and no
    /// tensor in compute or ready_for_reduce.
    ///
    /// With a GPU this only queues the copy. Whatever uses the chunk next waits for it.
    pub fn move_to(&mut self, chunk: ChunkId, to: Place) -> Result<(), Error> {
        somewhere(to)?;
        let chunk = self.chunk(chunk)?;
        chunk.stored("move")?;
        match chunk.why_immovable() {
            _ if chunk.place() == to => Ok(()),
            Some(reason) => Err(chunk.refuse("move", reason)),
            None => self.relocate(chunk.position, to),
        }
    }

    /// Brings storage that is on the host to the device, whatever its tensors' states. No lease
    /// can be in the way, since only the device's storage is lent.
    pub(crate) fn fetch(&mut self, position: usize) -> Result<(), Error> {
        match self.chunks[position].place() {
            Place::Host => self.relocate(position, Place::Device),
            _ => Ok(()),
        }
    }

    fn relocate(&mut self, position: usize, to: Place) -> Result<(), Error> {
        let chunk = &mut self.chunks[position];
        let (account, used) = (&mut self.groups[chunk.group].account, chunk.used_bytes());
        let Some(storage) = &mut chunk.storage else {
            return Err(chunk.refuse("move", Refusal::NoStorage));
        };
        let relocate = || storage.relocate(&self.memory, account, to, used);
        chunk.report.move_counting(to, relocate).map(|_| ())
    }

    /// Sums a chunk over all ranks, on the device: to its owner, or to all without distributed
    /// storage. All its tensors must be in ready_for_reduce, and go to hold.
    pub fn reduce(&mut self, chunk: ChunkId) -> Result<(), Error> {
        let position = self.position(chunk)?;
        let chunk = &self.chunks[position];
        chunk.stored("reduce")?;
        // The other ranks have no storage then, and the owner mustn't wait for them.
        let alone = !chunk.accessed && self.world_size() > 1;
        let refusal = (self.is_frozen(position).then_some(Refusal::Frozen))
            .or_else(|| chunk.other_than(TensorState::ReadyForReduce))
            .or(alone.then_some(Refusal::NotAccessed));
        if let Some(reason) = refusal {
            return Err(chunk.refuse("reduce", reason));
        }
        self.fetch(position)?;
        let chunk = &mut self.chunks[position];
        let elements = chunk.used();
        chunk.report.reduce(|| {
            let (Some(collective), Some(storage)) = (&mut self.collective, &mut chunk.storage)
            else {
                return Ok(());
            };
            let mut payload = Payload {
                storage,
                dtype: chunk.dtype,
                elements,
                position,
            };
            match self.distributed {
                true => collective.reduce(&mut payload, chunk.owner),
                false => collective.all_reduce(&mut payload),
            }
        })
    }

    /// Frees the [spare](crate::Totals::spare) pinned buffers. The next eviction of each chunk will
    /// be slow.
    pub fn trim(&mut self) {
        for chunk in &mut self.chunks {
            if let Some(storage) = &mut chunk.storage {
                storage.trim(&mut self.groups[chunk.group].account);
            }
        }
    }

    /// Blocks until the GPU has done all queued moves and computation.
    pub fn synchronize(&self) -> Result<(), Error> {
        let gpu = self.memory.gpu.as_ref();
        gpu.map_or(Ok(()), |gpu| gpu.context.synchronize())
    }
}
