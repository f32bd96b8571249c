//! An account's moments: the worst, the present one, and that of a failure.

use super::Account;
use crate::accounting::card;
use crate::accounting::fold::views::{BlocksAtMoment, BlocksOfRun};
use crate::accounting::level::Level;
use crate::accounting::log::Refusal;
use crate::accounting::rows::{Figures, add_to_rows, unscoped};
use crate::accounting::snapshot::Snapshot;
use crate::source::probe::Details;
use highwater_status::Phase;
use highwater_status::other_memory::Card;
use std::sync::Arc;

impl Account {
    /// The run's worst moment so far.
    pub fn worst(&self) -> Option<Snapshot> {
        if let Some(running) = self.worst_of_stretch() {
            return Some(self.with_blocks_of_stretch(running));
        }
        Some(Snapshot {
            blocks: self.log.catch_up().worst(),
            ..Snapshot::clone(self.history.worst.as_ref()?)
        })
    }

    /// What the blocks tell of the whole run, including the phase that is running.
    pub fn blocks_of_run(&self) -> BlocksOfRun {
        let running = (self.has_seen_phase()).then(|| (self.phase_peak, self.level()));
        self.log.catch_up().of_run(running)
    }

    /// The names of memory, by their numbers in traces.
    pub fn names(&self) -> Vec<String> {
        self.ledger.names().map(str::to_owned).collect()
    }

    /// The whole GPU as of the last reading.
    pub fn card(&self, details: &Details) -> Option<Card> {
        let named: Vec<_> = self.ledger.named().cloned().collect();
        card::divide(details, self.level().allocated, &named)
    }

    /// The running stretch's peak, if it is higher than all before it. It has no blocks.
    pub(super) fn worst_of_stretch(&self) -> Option<Snapshot> {
        // Of equal peaks, a later one is better if more of it is known to be model data.
        let rank = |level: &Level| (level.allocated, level.capped_model().total());
        let worst = self.history.worst.as_ref().map(|worst| rank(&worst.level));
        let is_highest = worst < Some(rank(&self.stretch.peaks.peak));
        (is_highest && self.has_seen_stretch()).then(|| self.peak_of_stretch())
    }

    fn peak_of_stretch(&self) -> Snapshot {
        let peak = self.stretch.peaks.peak;
        let mut snapshot = self.snapshot(self.now, peak, BlocksAtMoment::default());
        snapshot.position = self.peak_position();
        if let Some((bytes, named)) = &self.stretch.named_at_peak
            && *bytes >= peak.allocated
        {
            snapshot.named.clone_from(named);
        }
        snapshot
    }

    fn with_blocks_of_stretch(&self, peak: Snapshot) -> Snapshot {
        let mut fold = self.log.catch_up();
        let breakdown = fold.divide_stretch_peak(peak.level.allocated, self.phase_peak);
        let blocks = fold.in_running_stretch(breakdown, self.observed_reading());
        Snapshot { blocks, ..peak }
    }

    /// The present moment.
    pub fn snapshot_now(&self) -> Snapshot {
        let blocks = self.log.catch_up().now(self.level());
        self.snapshot(self.now, self.level(), blocks)
    }

    /// The highest moment since the last boundary. By the time that an error reaches a boundary,
    /// the failing code has dropped its locals, so the present moment would be too low.
    ///
    /// A device that needs observations tells of a failure late, so there it is the highest moment
    /// of the stretch, or else its highest reading.
    pub fn snapshot_of_failure(&self) -> Snapshot {
        if self.is_unobserved() {
            let allocated = self.now.max(self.stretch.forward_end.unwrap_or(0));
            let level = self.ledger.level(allocated);
            return Snapshot {
                rows: Vec::new(),
                is_unobserved: true,
                ..self.snapshot(allocated, level, BlocksAtMoment::default())
            };
        }
        if self.needs_observations() {
            return self.with_blocks_of_stretch(self.peak_of_stretch());
        }
        let of_scope = self.if_quiet(|fold| Some(fold.peak_of_scope()));
        let (level, mut fold) = (of_scope.unwrap_or(self.boundary_peak), self.log.catch_up());
        let breakdown = fold.divide_boundary_peak(level);
        let blocks = fold.in_running_stretch(breakdown, self.observed_reading());
        drop(fold);
        Snapshot {
            refusal: self.log.refusal(),
            ..self.snapshot(level.allocated, level, blocks)
        }
    }

    /// The moment of a refusal that no error has reported yet. It stays as it was first seen, since
    /// Rust may go on to allocate tens of megabytes for a backtrace before it aborts.
    pub fn snapshot_of_refusal(&mut self) -> Option<Arc<Snapshot>> {
        let number = self.log.refusal()?.number;
        let is_of_it = |kept: &Arc<Snapshot>| kept.refusal.is_some_and(|it| it.number == number);
        let kept = self.refused.take().filter(is_of_it);
        let snapshot = kept.unwrap_or_else(|| Arc::new(self.snapshot_of_failure()));
        Some(Arc::clone(self.refused.insert(snapshot)))
    }

    pub fn refusal(&self) -> Option<Refusal> {
        self.log.refusal()
    }

    /// The figures of the open regions end at `end` bytes.
    fn snapshot(&self, end: u64, level: Level, blocks: BlocksAtMoment) -> Snapshot {
        let is_step = self.stretch.step.is_some();
        let mut rows = self.rows.of_stretch(is_step);
        (self.regions).add_rows(&mut rows, end, self.log.unrelated_bytes(), is_step);
        let mut position = self.regions.position();
        if let Some(layers) = self.if_quiet(|fold| fold.quiet_layers(end)) {
            layers.add_to(&mut rows);
            position = layers.open;
        }
        let (own_growth, own_retained) = self.regions.outside_share(end);
        if !is_step && own_growth > 0 {
            let figures = Figures {
                peak: self.stretch.peaks.peak.allocated,
                own_growth,
                own_retained,
                ..Figures::default()
            };
            let position = unscoped(Phase::Other);
            add_to_rows(&mut rows, position, figures.own_share(), false, false);
        }
        Snapshot {
            level,
            blocks,
            named: self.ledger.named().cloned().collect(),
            position,
            step: self.stretch.step,
            steps_before: self.stretch.steps_before,
            start: self.stretch.peaks.start,
            tags: self.tags.clone(),
            rows,
            refusal: None,
            is_unobserved: false,
        }
    }
}
