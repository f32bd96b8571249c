//! How many bytes a placement allows on the device.

use super::Scheduler;
use crate::{Error, Place, Placement};
use highwater::{Departure, DeviceId, Tracker};

/// The shares of capacity that `auto` takes, in percent.
const WARM_UP_SHARE: u64 = 20;
const STEADY_SHARE: u64 = 90;

fn share(capacity: u64, percent: u64) -> u64 {
    (u128::from(capacity) * u128::from(percent) / 100) as u64
}

impl Scheduler {
    /// The bytes that the device may hold once `needed` is there, or an error if that can't be.
    pub(super) fn limit(&mut self, needed: &[usize]) -> Result<u64, Error> {
        let stays = self.manager.chunks.iter().filter(|chunk| {
            needed.contains(&chunk.position)
                || chunk.place() == Place::Device && chunk.why_immovable().is_some()
        });
        let demand =
            self.manager.static_device_bytes() + stays.map(|chunk| chunk.bytes()).sum::<u64>();
        let (limit, least) = match self.placement {
            Placement::Host => (demand, demand),
            Placement::Device => (u64::MAX, demand),
            Placement::Budget(bytes) => (bytes, demand.max(self.least_needed)),
            Placement::Auto => (self.automatic_limit(demand)?, demand),
        };
        if least > limit {
            return Err(Error::OverBudget {
                placement: self.placement,
                limit,
                least,
            });
        }
        Ok(self
            .ceiling
            .map_or(limit, |ceiling| limit.min(ceiling.max(demand))))
    }

    fn automatic_limit(&mut self, demand: u64) -> Result<u64, Error> {
        let capacity = self.capacity()?;
        let cautious = share(capacity, WARM_UP_SHARE);
        if self.collector.profile().is_err() {
            return Ok(cautious);
        }
        let steady = self.steady(capacity);
        let holds = self.collector.is_in_order() && self.collector.departure().is_none();
        // A guess is no reason to refuse what is needed now.
        let guessed = |limit: u64| limit.max(demand.min(steady));
        if let Some(non_model) = self.non_model.filter(|_| holds) {
            let room = steady.saturating_sub(non_model);
            // Once steps have differed, the profile has the worst of them, which this one may not be.
            let is_sure = self.collector.departures() == 0;
            return Ok(if is_sure { room } else { guessed(room) });
        }
        // The profile doesn't cover this period, so expect the worst that has been seen.
        let Some(highest) = self.collector.highest_non_model() else {
            return Ok(cautious);
        };
        let room = steady.saturating_sub(highest);
        Ok(guessed(match self.collector.departure() {
            // The peaks are rising, and nothing says how far: warm up again.
            Some(Departure::Peak) => room.min(cautious),
            _ => room,
        }))
    }

    /// What chunks and non-model data may take together.
    fn steady(&self, capacity: u64) -> u64 {
        share(capacity, STEADY_SHARE).saturating_sub(self.reserve)
    }

    /// The limit in a later period of the profile, where it is lower than `limit`.
    pub(super) fn limit_in(&self, period: usize, limit: u64) -> u64 {
        let later = || {
            let capacity = self.given_capacity.or(self.found_capacity)?;
            let memory = self.collector.profile().ok()?.periods.get(period)?.device?;
            Some(self.steady(capacity).saturating_sub(memory.non_model))
        };
        match self.placement {
            Placement::Auto => limit.min(later().unwrap_or(limit)),
            _ => limit,
        }
    }

    /// The capacity is measured again with each new profile, since libraries take memory when
    /// they first run.
    fn capacity(&mut self) -> Result<u64, Error> {
        if let Some(bytes) = self.given_capacity.or(self.found_capacity) {
            return Ok(bytes);
        }
        self.found_capacity = match &self.manager.memory.gpu {
            // Contexts and other processes hold the rest of the device.
            Some(gpu) => Some(gpu.context.pool().map(|pool| pool.free + pool.reserved)?),
            None => Tracker::current().and_then(|now| now.watch(DeviceId::Cpu)?.capacity()),
        };
        // Without a GPU an eviction frees nothing, so an unknown capacity needs no caution.
        Ok(self.found_capacity.unwrap_or(u64::MAX))
    }
}
