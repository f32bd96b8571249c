//! Everything that one tracker has measured.

use super::chunks::ChunkTable;
use super::devices::Devices;
use super::names::ScopeNames;
use super::progress::Progress;
use highwater_runtime::Lock;
use std::sync::Arc;

pub(crate) struct Books {
    pub devices: Devices,
    pub names: Arc<ScopeNames>,
    pub progress: Lock<Progress>,
    pub chunks: ChunkTable,
}

impl Books {
    pub fn new(devices: Devices) -> Self {
        Self {
            devices,
            names: Arc::default(),
            progress: Lock::default(),
            chunks: ChunkTable::default(),
        }
    }
}
