//! Which chunks are on the device: eviction, and fetching ahead.

use super::Scheduler;
use crate::storage::Storage;
use crate::{Error, Manager, Place, Placement};
use std::cmp::Reverse;

/// The fewest coming chunks that should be on the device already.
const LOOK_AHEAD: usize = 2;

/// Chunks that could be evicted, with the distance to their next use. The best is last.
type Victims = Vec<(usize, usize)>;

/// Chunks to fetch ahead, in order, each with the limit that it must keep to.
type Coming = Vec<(usize, u64)>;

impl Scheduler {
    /// Brings `needed` to the device within `limit`, which [`Self::limit`] gave.
    pub(super) fn make_resident(
        &mut self,
        needed: &[usize],
        limit: u64,
        bring: fn(&mut Manager, usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.clock += 1;
        self.last_use.resize(self.manager.chunks.len(), 0);
        let mut held = self.manager.totals().device;
        let coming = self.coming(needed, limit);
        let mut victims = self.victims(needed, &coming);
        // Evictions and fetches alternate, so that a GPU's two directions overlap.
        for &position in needed {
            self.last_use[position] = self.clock;
            let chunk = &self.manager.chunks[position];
            if chunk.place() != Place::Device {
                held += chunk.bytes();
                self.evict(&mut victims, &mut held, limit)?;
            }
            bring(&mut self.manager, position)?;
        }
        self.evict(&mut victims, &mut held, limit)?;
        self.fetch_ahead(coming, victims, held)?;
        // Outside a period there is nothing to sample.
        let _ = self.collector.sample_model();
        Ok(())
    }

    /// Whether the forecast tells what comes next.
    fn follows_forecast(&self) -> bool {
        self.forecast.has_begun() && self.collector.is_in_order()
    }

    /// Ranks the chunks for eviction. Chunks of zeros that aren't about to be used go first, since
    /// they leave and return without a copy. The chunk whose next use is farthest goes next, or
    /// without a forecast the one that was least recently used.
    pub(super) fn victims(&self, needed: &[usize], coming: &Coming) -> Victims {
        if self.placement == Placement::Device {
            return Victims::new();
        }
        let follows_forecast = self.follows_forecast();
        let distance = |chunk| match follows_forecast {
            true => self.forecast.distance(chunk),
            false => usize::MAX,
        };
        let mut victims: Victims = (self.manager.chunks.iter())
            .filter(|chunk| chunk.place() == Place::Device && chunk.why_immovable().is_none())
            .filter(|chunk| !needed.contains(&chunk.position))
            .map(|chunk| (distance(chunk.position), chunk.position))
            .collect();
        victims.sort_by_key(|&(distance, chunk)| {
            let storage = self.manager.chunks[chunk].storage.as_ref();
            let free =
                storage.is_some_and(Storage::is_blank) && coming.iter().all(|c| c.0 != chunk);
            (free, distance, Reverse(self.last_use[chunk]))
        });
        victims
    }

    pub(super) fn evict(
        &mut self,
        victims: &mut Victims,
        held: &mut u64,
        limit: u64,
    ) -> Result<(), Error> {
        while let Some((_, position)) = victims.pop_if(|_| *held > limit) {
            let chunk = &self.manager.chunks[position];
            *held -= chunk.bytes();
            self.manager.move_to(chunk.id(), Place::Host)?;
            self.steps_since_eviction = 0;
        }
        Ok(())
    }

    /// The next few chunks after `needed`, each with the lowest limit until its use: one that
    /// didn't fit throughout would only be sent back.
    fn coming(&self, needed: &[usize], mut limit: u64) -> Coming {
        let mut coming = Coming::new();
        if self.placement == Placement::Host || !self.follows_forecast() {
            return coming;
        }
        for next in self.forecast.ahead() {
            limit = self.limit_in(next.period, limit);
            if !needed.contains(&next.chunk) && coming.iter().all(|seen| seen.0 != next.chunk) {
                coming.push((next.chunk, limit));
            }
            if coming.len() == needed.len().max(LOOK_AHEAD) {
                break;
            }
        }
        coming
    }

    /// Starts the moves of the coming chunks, at the cost only of chunks that are used later.
    fn fetch_ahead(
        &mut self,
        coming: Coming,
        mut victims: Victims,
        mut held: u64,
    ) -> Result<(), Error> {
        for (position, limit) in coming {
            let (chunk, distance) = (
                &self.manager.chunks[position],
                self.forecast.distance(position),
            );
            if chunk.place() == Place::Device {
                continue;
            }
            held += chunk.bytes();
            victims.retain(|victim| victim.0 > distance);
            let could_go = victims.iter().map(|v| self.manager.chunks[v.1].bytes());
            if held - could_go.sum::<u64>() > limit {
                break;
            }
            self.evict(&mut victims, &mut held, limit)?;
            match self.manager.fetch(position) {
                // Nothing needs it yet, and there may be room by the time that something does.
                Err(Error::OutOfMemory { .. }) => break,
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
