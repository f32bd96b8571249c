//! Divides non-model data by origin: from the block table, or else from the readings at the
//! phases' boundaries.

use super::blocks::shared::{Blocks, Refusal, TableGuard};
use super::blocks::table::{BlockCounts, LargeBlock, Listing, age, origin_of_new};
use super::level::Level;
use highwater_status::{Kind, Origin, OriginBytes, Phase};
use std::sync::Arc;

/// The order in which memory usually goes away.
const NEWEST_FIRST: [Origin; 7] = [
    Origin::Optimizer,
    Origin::Backward,
    Origin::Forward,
    Origin::Eval,
    Origin::Other,
    Origin::Earlier,
    Origin::Setup,
];

/// The non-model data of one instant.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Breakdown {
    /// They sum to the non-model data.
    pub origins: OriginBytes,
    pub is_estimate: bool,
    pub counts: BlockCounts,
    pub largest: [Option<LargeBlock>; 4],
}

/// An instant, with what is needed to divide it later.
#[derive(Clone, Copy, Debug, Default)]
struct Peak {
    level: Level,
    booked: OriginBytes,
}

/// The figures of a phase that has ended, or of the time between two phases.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PhaseBreakdown {
    pub peak: Level,
    pub at_peak: Breakdown,
    pub at_end: OriginBytes,
}

#[derive(Debug, Default)]
pub(crate) struct Origins {
    blocks: Option<Arc<Blocks>>,
    has_stepped: bool,
    /// The phase that has been running since the last phase boundary.
    phase: Phase,
    /// For each kind, the model data that was booked by size alone, by the origin of that moment.
    /// The table lists its blocks as non-model data, so it has to be taken off.
    booked_by_kind: [OriginBytes; Kind::ALL.len()],
    booked: OriginBytes,
    /// Bytes in no listed block that have been there since before the first step.
    unlisted_setup: u64,
    /// The non-model data at the last phase boundary, for a device without events.
    estimate: OriginBytes,
    phase_peak: Peak,
    boundary_peak: Level,
    /// What was booked at `boundary_peak`, if some of it has been taken off since.
    booked_at_boundary_peak: Option<OriginBytes>,
}

/// Takes `bytes` off the origins in this order, as far as they go.
fn take(parts: &mut OriginBytes, mut bytes: u64, order: impl IntoIterator<Item = Origin>) {
    for origin in order {
        let taken = parts[origin].min(bytes);
        parts[origin] -= taken;
        bytes -= taken;
    }
}

impl Origins {
    /// Starts at `now`, with the allocator's blocks if it reports them to this tracker.
    pub fn restart(&mut self, blocks: Option<Arc<Blocks>>, now: Level) {
        self.blocks = blocks;
        self.estimate = OriginBytes::default();
        self.estimate[Origin::Setup] = now.non_model();
        self.unlisted_setup = now.allocated;
        if let Some(mut table) = self
            .blocks
            .as_ref()
            .filter(|_| self.has_stepped)
            .and_then(|blocks| blocks.table())
        {
            table.begin_first_step();
        }
        self.begin_phase(self.phase, now);
    }

    #[inline]
    pub fn blocks(&self) -> Option<&Arc<Blocks>> {
        self.blocks.as_ref()
    }

    /// The block table, if it has seen a block.
    pub fn table(&self) -> Option<TableGuard<'_>> {
        self.blocks().filter(|blocks| blocks.has_events())?.table()
    }

    /// What the allocator has refused since the last boundary.
    pub fn refusal(&self) -> Option<Refusal> {
        *self.blocks()?.table()?.refusal()
    }

    pub fn has_stepped(&self) -> bool {
        self.has_stepped
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Notes model data that is booked by size alone.
    pub fn book(&mut self, kind: Kind, bytes: i64) {
        if bytes < 0 {
            self.booked_at_boundary_peak.get_or_insert(self.booked);
        }
        let parts = &mut self.booked_by_kind[kind as usize];
        match u64::try_from(bytes) {
            Ok(bytes) => {
                let part = &mut parts[origin_of_new(self.phase, self.has_stepped)];
                *part = part.saturating_add(bytes);
            }
            Err(_) => take(parts, bytes.unsigned_abs(), NEWEST_FIRST),
        }
        for origin in NEWEST_FIRST {
            let parts = self.booked_by_kind.iter().map(|parts| parts[origin]);
            self.booked[origin] = parts.fold(0, u64::saturating_add);
        }
    }

    /// Takes in the highest instant of a reading. `pending` of its model data isn't booked yet.
    #[inline]
    pub fn fold(&mut self, level: &Level, pending: impl FnOnce() -> u64) {
        if level.allocated > self.boundary_peak.allocated {
            self.pass_boundary(*level);
            if level.allocated > self.phase_peak.level.allocated {
                let mut booked = self.booked;
                booked[origin_of_new(self.phase, self.has_stepped)] += pending();
                self.phase_peak = Peak {
                    level: *level,
                    booked,
                };
            }
        }
    }

    /// Replaces an instant whose model data was a guess. Call this once that data is booked.
    pub fn correct(&mut self, guess: &Level, known: &Level) {
        if self.boundary_peak == *guess {
            self.boundary_peak = *known;
        }
        if self.phase_peak.level == *guess {
            self.phase_peak = Peak {
                level: *known,
                booked: self.booked,
            };
        }
    }

    #[inline]
    pub fn pass_boundary(&mut self, now: Level) {
        self.boundary_peak = now;
        self.booked_at_boundary_peak = None;
    }

    pub fn most_since_boundary(&self) -> u64 {
        self.boundary_peak.allocated
    }

    /// The present instant.
    pub fn divide_now(&self, now: Level) -> Breakdown {
        self.divide(now, &self.booked, self.table().map(|table| table.listing()))
    }

    /// The highest instant since the last boundary of any kind.
    pub fn boundary_peak(&self) -> (Level, Breakdown) {
        let listing = self.table().map(|mut table| table.boundary_peak());
        let level = self.boundary_peak;
        let booked = self.booked_at_boundary_peak.unwrap_or(self.booked);
        (level, self.divide(level, &booked, listing))
    }

    /// The running phase so far.
    pub fn phase_so_far(&self, now: Level) -> PhaseBreakdown {
        let listings = self
            .table()
            .map(|mut table| (table.phase_peak(), table.listing()));
        let (at_peak, at_end) = listings.unzip();
        let Peak { level, booked } = &self.phase_peak;
        PhaseBreakdown {
            peak: *level,
            at_peak: self.divide(*level, booked, at_peak),
            at_end: self.divide(now, &self.booked, at_end).origins,
        }
    }

    /// Ends the running phase. Call `begin_phase` next, after any call about a step.
    pub fn end_phase(&mut self, now: Level) -> PhaseBreakdown {
        let ended = self.phase_so_far(now);
        self.estimate = ended.at_end;
        ended
    }

    pub fn begin_phase(&mut self, phase: Phase, now: Level) {
        self.phase = phase;
        self.phase_peak = Peak {
            level: now,
            booked: self.booked,
        };
        self.pass_boundary(now);
        if let Some(mut table) = self.table() {
            table.begin_phase();
        }
    }

    pub fn begin_step(&mut self, now: Level) {
        if !std::mem::replace(&mut self.has_stepped, true) {
            let listed = self
                .blocks()
                .and_then(|blocks| blocks.table())
                .map(|mut table| {
                    table.begin_first_step();
                    table.listing().total
                });
            self.unlisted_setup = now.allocated.saturating_sub(listed.unwrap_or(0));
            self.age(Origin::Setup);
        }
    }

    pub fn end_step(&mut self, step: u64, now: Level) {
        let listed = self
            .blocks()
            .and_then(|blocks| blocks.table())
            .map(|mut table| {
                table.end_step(step);
                table.listing().total
            });
        let unlisted = now.allocated.saturating_sub(listed.unwrap_or(0));
        self.unlisted_setup = self.unlisted_setup.min(unlisted);
        self.age(Origin::Earlier);
    }

    fn age(&mut self, older: Origin) {
        let own = [&mut self.booked, &mut self.estimate];
        for parts in self.booked_by_kind.iter_mut().chain(own) {
            age(parts, older);
        }
    }

    fn divide(&self, level: Level, booked: &OriginBytes, listing: Option<Listing>) -> Breakdown {
        let non_model = level.non_model();
        let Some(listing) = listing else {
            // What has come since the phase began is the phase's, and what has gone was the newest.
            let mut origins = self.estimate;
            let before = origins.total();
            origins[origin_of_new(self.phase, self.has_stepped)] +=
                non_model.saturating_sub(before);
            let order = NEWEST_FIRST.into_iter().chain([Origin::Unknown]);
            take(&mut origins, before.saturating_sub(non_model), order);
            return Breakdown {
                origins,
                is_estimate: true,
                ..Breakdown::default()
            };
        };
        let mut origins = listing.origins;
        let unlisted = level.allocated.saturating_sub(listing.total);
        origins[Origin::Setup] += match self.has_stepped {
            true => unlisted.min(self.unlisted_setup),
            false => unlisted,
        };
        for (origin, bytes) in booked.iter() {
            origins[origin] = origins[origin].saturating_sub(bytes);
        }
        // An optimizer that makes its state anew in each update leaves the booking behind.
        let state = self.booked_by_kind[Kind::Optimizer as usize][Origin::Earlier];
        let replaced = state.saturating_sub(listing.origins[Origin::Earlier]);
        let replaced = replaced.min(origins.total().saturating_sub(non_model));
        take(
            &mut origins,
            replaced,
            [Origin::Optimizer, Origin::Backward],
        );
        // Model data that was booked long after its allocation is still among the older origins.
        let excess = origins.total().saturating_sub(non_model);
        take(&mut origins, excess, NEWEST_FIRST.into_iter().rev());
        let smallest = level.allocated / 100;
        origins[Origin::Unknown] = non_model - origins.total();
        Breakdown {
            origins,
            is_estimate: false,
            counts: listing.counts,
            // A block that is larger than its whole origin must be model data.
            largest: (listing.largest)
                .map(|block| block.filter(|b| (smallest..=origins[b.origin]).contains(&b.bytes))),
        }
    }
}
