//! Room that `auto` counts on, but that lies in gaps between chunks.
//!
//! A GPU's pool takes and returns memory in large blocks. An evicted chunk often shares its block
//! with one that stays, and a larger tensor can't use the gap. So the sums can say that there is
//! room when there isn't, and the driver has the last word.

use super::Scheduler;
use crate::{Error, Placement};

/// A new tensor may begin and end in one of the pool's blocks, which have 32 MiB.
const ROUNDING: u64 = 64 << 20;

impl Scheduler {
    /// Evicts until the GPU really has what the period that just began will add.
    pub(super) fn allow_for_gaps(&mut self) -> Result<(), Error> {
        let gpu = self.manager.memory.gpu.clone();
        // Once chunks stay where they are, the steps before have shown that there is room.
        let applies = self.placement == Placement::Auto && self.steps_since_eviction < 2;
        let (true, Some(gpu), Some(non_model)) = (applies, gpu, self.non_model) else {
            return Ok(());
        };
        let mut pool = gpu.context.pool()?;
        let mut held = self.manager.totals().device;
        let there_already = pool.used.saturating_sub(held);
        let growth = (non_model + self.reserve + ROUNDING).saturating_sub(there_already);
        if pool.free < growth {
            pool = gpu.context.trim_pool()?;
        }
        let mut victims = self.victims(&[], &Vec::new());
        while pool.free < growth && !victims.is_empty() {
            let limit = held.saturating_sub(growth - pool.free);
            self.evict(&mut victims, &mut held, limit)?;
            pool = gpu.context.trim_pool()?;
        }
        self.ceiling = Some(held + pool.free.saturating_sub(growth));
        Ok(())
    }
}
