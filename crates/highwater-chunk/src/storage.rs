//! A chunk's bytes: where they are, and whether a move has to copy them.

mod block;
mod cuda;
mod heap;

use crate::{Error, Memory, Place};
use block::Block;
use highwater::{DeviceId, Kind, ModelData};
use highwater_runtime::uncounted;
use std::sync::Arc;

/// A group's lines in the ledger, through which all its blocks are allocated and freed.
#[derive(Debug)]
pub(crate) struct Account {
    device: ModelData,
    host: ModelData,
}

impl Account {
    pub fn new(memory: &Memory, kind: Kind) -> Self {
        Self {
            device: ModelData::new(memory.device(), kind),
            host: ModelData::new(DeviceId::Cpu, kind),
        }
    }

    fn line(&mut self, place: Place) -> &mut ModelData {
        match place {
            Place::Device => &mut self.device,
            _ => &mut self.host,
        }
    }

    fn allocate(
        &mut self,
        memory: &Memory,
        place: Place,
        bytes: usize,
    ) -> Result<SharedBlock, Error> {
        let block = self
            .line(place)
            .allocate(bytes as u64, || Block::new(memory, place, bytes))?;
        Ok(SharedBlock(uncounted(|| Arc::new(block))))
    }

    fn free(&mut self, place: Place, share: SharedBlock) {
        let bytes = share.block().bytes() as u64;
        self.line(place).free(bytes, || drop(share));
    }
}

/// A block that a chunk and its leases share. It is freed when the last of them lets go.
#[derive(Clone, Debug)]
pub(crate) struct SharedBlock(Arc<Block>);

impl SharedBlock {
    fn block(&self) -> &Block {
        &self.0
    }
}

/// Where a chunk's values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    /// The values are all zero, whatever the block holds. The block is neither copied nor read.
    Blank,
    /// The block and the spare both hold the values.
    Saved,
    /// Only the block holds the values.
    Unsaved,
}

#[derive(Debug)]
pub(crate) struct Storage {
    share: SharedBlock,
    place: Place,
    content: Content,
    /// On a GPU, the pinned block that the values came from. It is kept for the next eviction,
    /// since pinning memory is slower than copying it.
    spare: Option<SharedBlock>,
}

impl Storage {
    /// Storage that reads as zeros.
    pub fn new(
        memory: &Memory,
        account: &mut Account,
        place: Place,
        bytes: usize,
    ) -> Result<Self, Error> {
        Ok(Self {
            share: account.allocate(memory, place, bytes)?,
            place,
            content: Content::Blank,
            spare: None,
        })
    }

    pub fn free(mut self, account: &mut Account) {
        self.trim(account);
        account.free(self.place, self.share);
    }

    pub fn trim(&mut self, account: &mut Account) {
        if let Some(spare) = self.spare.take() {
            account.free(Place::Host, spare);
            if self.content == Content::Saved {
                self.content = Content::Unsaved;
            }
        }
    }

    pub fn has_spare(&self) -> bool {
        self.spare.is_some()
    }

    pub fn is_blank(&self) -> bool {
        self.content == Content::Blank
    }

    pub fn is_lent(&self) -> bool {
        Arc::strong_count(&self.share.0) > 1
    }

    /// Moves to the other place, and gives the bytes that it copied: `used`, or none.
    pub fn relocate(
        &mut self,
        memory: &Memory,
        account: &mut Account,
        to: Place,
        used: usize,
    ) -> Result<u64, Error> {
        let (source, from) = (self.share.block(), self.place);
        let had_spare = self.spare.is_some();
        let target = match self.spare.take() {
            Some(spare) => spare,
            None => account.allocate(memory, to, source.bytes())?,
        };
        let copies = self.content == Content::Unsaved;
        if copies && let Err(error) = target.block().move_from(source, used) {
            match had_spare {
                true => self.spare = Some(target),
                false => account.free(to, target),
            }
            return Err(error);
        }
        let left = std::mem::replace(&mut self.share, target);
        self.place = to;
        if left.block().is_pinned() {
            self.spare = Some(left);
        } else {
            account.free(from, left);
        }
        if self.content != Content::Blank {
            self.content = match self.spare {
                Some(_) => Content::Saved,
                None => Content::Unsaved,
            };
        }
        Ok(if copies { used as u64 } else { 0 })
    }

    /// Returns the block, after writing the zeros of a blank chunk into it.
    fn filled(&mut self) -> Result<&Block, Error> {
        let block = self.share.block();
        if self.content == Content::Blank {
            block.zero(0, block.bytes())?;
            self.content = Content::Unsaved;
        }
        Ok(block)
    }

    /// Notes that the content is about to change.
    pub fn touch(&mut self) -> Result<(), Error> {
        self.filled()?;
        self.content = Content::Unsaved;
        Ok(())
    }

    /// A share that keeps the block where it is, and the block's address.
    pub fn lend(&mut self) -> Result<(SharedBlock, u64), Error> {
        let address = self.filled()?.address()?;
        Ok((self.share.clone(), address))
    }

    pub fn idle_gpu_address(&mut self) -> Result<Option<u64>, Error> {
        self.filled()?.idle_gpu_address()
    }

    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        if self.content == Content::Blank {
            out.fill(0);
            return Ok(());
        }
        self.share.block().read(offset, out)
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) -> Result<(), Error> {
        self.touch()?;
        self.share.block().write(offset, data)
    }

    pub fn zero(&mut self, offset: usize, bytes: usize) -> Result<(), Error> {
        if self.content == Content::Blank {
            return Ok(());
        }
        self.touch()?;
        self.share.block().zero(offset, bytes)
    }

    /// Sets all values to zero. The block is written only if a lease could read it.
    pub fn clear(&mut self) -> Result<(), Error> {
        self.content = Content::Blank;
        if self.is_lent() {
            self.filled()?;
        }
        Ok(())
    }

    pub fn copy_from(&mut self, source: &Self, used: usize) -> Result<(), Error> {
        if source.content == Content::Blank {
            return self.clear();
        }
        self.share.block().copy_from(source.share.block(), used)?;
        self.content = Content::Unsaved;
        if source.is_lent() {
            // Work through that lease mustn't overtake the copy, and won't ask for the address again.
            source.share.block().address()?;
        }
        Ok(())
    }
}
