//! How tensors get into a manager.

use super::{Manager, Members, Static, somewhere};
use crate::chunk::Slot;
use crate::storage::{Account, Storage};
use crate::{Chunk, DType, Error, Group, Place, TensorId};
use highwater::{DeviceId, Kind, ModelData};
use highwater_runtime::{Uncounted, uncounted};

impl Manager {
    /// Adds a tensor of zeros to its group's last chunk, or to a new one if it doesn't fit.
    /// `name` must be unique in the manager.
    pub fn append(
        &mut self,
        group: &Group,
        name: &str,
        dtype: DType,
        elements: usize,
    ) -> Result<TensorId, Error> {
        let capacity = self.chunk_elements.unwrap_or(elements);
        if elements == 0 {
            return Err(Error::EmptyTensor(name.to_owned()));
        }
        if self.names.contains_key(name) || self.statics.contains_key(name) {
            return Err(Error::Duplicate(name.to_owned()));
        }
        if elements > capacity {
            return Err(Error::TooLarge {
                name: name.to_owned(),
                elements,
                capacity,
            });
        }
        let index = self.find_or_add_group(group, dtype)?;
        let last = self.groups[index].chunks.last().map(|&c| &self.chunks[c]);
        let position = match last.filter(|last| last.capacity - last.used() >= elements) {
            Some(last) => last.position,
            None => self.add_chunk(index, capacity).inspect_err(|_| {
                self.groups.pop_if(|members| members.chunks.is_empty());
            })?,
        };

        let chunk = &mut self.chunks[position];
        let (start, bytes) = (chunk.used(), elements * dtype.size());
        if let Some(storage) = &mut chunk.storage {
            // A move doesn't copy padding, so these bytes may hold anything.
            storage.zero(start * dtype.size(), bytes)?;
        }
        let _uncounted = Uncounted::begin();
        let tensor = TensorId {
            chunk: chunk.id(),
            position: position as u32,
            slot: chunk.report.add_tensor(bytes as u64) as u32,
        };
        chunk.slots.push(Slot {
            name: name.to_owned(),
            elements: start..start + elements,
        });
        self.names.insert(name.to_owned(), tensor);
        Ok(tensor)
    }

    /// Returns the group's index, and adds the group if it is new.
    fn find_or_add_group(&mut self, group: &Group, dtype: DType) -> Result<usize, Error> {
        let Some(index) = self.groups.iter().position(|m| m.group.name == group.name) else {
            let _uncounted = Uncounted::begin();
            self.groups.push(Members {
                group: group.clone(),
                dtype,
                chunks: Vec::new(),
                account: Account::new(&self.memory, group.kind),
            });
            return Ok(self.groups.len() - 1);
        };
        if self.groups[index].group != *group {
            return Err(Error::Invalid(
                "there is a group of this name already, of another kind or frozen: rename one",
            ));
        }
        self.groups[index].check_dtype(dtype)?;
        Ok(index)
    }

    fn next_owner(&self, group: usize) -> u32 {
        let (chunks, world_size) = (&self.groups[group].chunks, self.world_size());
        if !self.distributed {
            return self.rank();
        }
        if self.chunk_elements.is_some() {
            return (chunks.len() % world_size as usize) as u32;
        }
        let mut loads = vec![0; world_size as usize];
        for chunk in chunks.iter().map(|&c| &self.chunks[c]) {
            loads[chunk.owner as usize] += chunk.capacity;
        }
        let lightest = (0..world_size).min_by_key(|&rank| loads[rank as usize]);
        lightest.unwrap_or(0)
    }

    fn add_chunk(&mut self, group: usize, capacity: usize) -> Result<usize, Error> {
        let owner = self.next_owner(group);
        let owned = owner == self.rank();
        let members = &mut self.groups[group];
        let bytes = capacity
            .checked_mul(members.dtype.size())
            .ok_or(Error::Invalid("no memory could hold a chunk of this size"))?;
        let (storage, place) = if owned {
            let place = self.initial_place;
            let storage = Storage::new(&self.memory, &mut members.account, place, bytes)?;
            (Some(storage), place)
        } else {
            (None, Place::Nowhere)
        };
        let position = self.chunks.len();
        let _uncounted = Uncounted::begin();
        members.chunks.push(position);
        self.chunks.push(Chunk {
            report: highwater::chunk::Chunk::new(&members.group.name, bytes as u64, place),
            storage,
            slots: Vec::new(),
            position,
            group,
            dtype: members.dtype,
            capacity,
            owner,
            owned,
            accessed: !self.distributed,
            queued: false,
        });
        Ok(position)
    }

    /// Counts a tensor that lives outside chunks, such as optimizer state, in the totals and in the
    /// ledger. It counts once: adding a name again replaces its entry.
    pub fn add_static(
        &mut self,
        name: &str,
        kind: Kind,
        place: Place,
        bytes: u64,
    ) -> Result<(), Error> {
        somewhere(place)?;
        if self.names.contains_key(name) {
            return Err(Error::Duplicate(name.to_owned()));
        }
        self.remove_static(name);
        let device = match place {
            Place::Device => self.memory.device(),
            _ => DeviceId::Cpu,
        };
        let mut line = ModelData::new(device, kind);
        line.add(bytes);
        let entry = Static {
            place,
            bytes,
            _line: line,
        };
        uncounted(|| self.statics.insert(name.to_owned(), entry));
        Ok(())
    }

    /// Stops counting a static tensor, and tells whether there was one of this name.
    pub fn remove_static(&mut self, name: &str) -> bool {
        self.statics.remove(name).is_some()
    }
}

impl Members {
    pub(super) fn check_dtype(&self, found: DType) -> Result<(), Error> {
        if found == self.dtype {
            return Ok(());
        }
        Err(Error::WrongDType {
            group: self.group.name.clone(),
            expected: self.dtype,
            found,
        })
    }
}
