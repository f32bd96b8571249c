//! Everything that one tracker has measured.

use super::chunks::ChunkTable;
use super::described_stretches::DescribedStretches;
use super::devices::Devices;
use super::holders::Holders;
use super::names::ScopeNames;
use super::other_memory::OtherMemory;
use super::progress::Progress;
use super::weights::Weights;
use highwater_runtime::Lock;
use std::sync::Arc;

pub(crate) struct Books {
    pub devices: Devices,
    pub names: Arc<ScopeNames>,
    pub progress: Lock<Progress>,
    pub chunks: ChunkTable,
    pub described: Lock<DescribedStretches>,
    pub weights: Lock<Weights>,
    pub holders: Lock<Holders>,
    pub other_memory: OtherMemory,
}

impl Books {
    pub fn new(devices: Devices) -> Self {
        Self {
            devices,
            names: Arc::default(),
            progress: Lock::default(),
            chunks: ChunkTable::default(),
            described: Lock::default(),
            weights: Lock::default(),
            holders: Lock::default(),
            other_memory: OtherMemory::default(),
        }
    }
}
