//! An account's moments: the worst, the present one, and that of a failure.

use super::Account;
use crate::accounting::blocks::shared::Refusal;
use crate::accounting::level::{Level, Peaks};
use crate::accounting::origins::Breakdown;
use crate::accounting::position::UNSCOPED;
use crate::accounting::rows::{Figures, Row, rows_of, unscoped};
use crate::accounting::snapshot::Snapshot;
use highwater_status::Phase;
use std::sync::Arc;

impl Account {
    /// The run's worst moment so far.
    pub fn worst(&self) -> Option<Arc<Snapshot>> {
        (self.worst_of_stretch().map(Arc::new)).or_else(|| self.history.worst.clone())
    }

    /// The running stretch's peak, if it is higher than all before it.
    pub(super) fn worst_of_stretch(&self) -> Option<Snapshot> {
        // Of equal peaks, a later one is better if more of it is known to be model data.
        let rank = |level: &Level| (level.allocated, level.capped_model().total());
        let worst = self.history.worst.as_ref().map(|worst| rank(&worst.level));
        let is_highest = worst < Some(rank(&self.stretch.peaks.peak));
        (is_highest && self.has_seen_stretch()).then(|| self.peak_of_stretch())
    }

    fn peak_of_stretch(&self) -> Snapshot {
        let Peaks { peak, peak_at, .. } = self.stretch.peaks;
        let mut snapshot = self.snapshot(self.now, peak, Breakdown::default());
        snapshot.position = peak_at;
        match &self.stretch.divided {
            Some((bytes, breakdown, named)) if *bytes >= peak.allocated => {
                (snapshot.breakdown, snapshot.named) = (*breakdown, named.clone());
            }
            _ => snapshot.breakdown = self.origins.phase_so_far(self.level()).at_peak,
        }
        snapshot
    }

    /// The present moment.
    pub fn snapshot_now(&self) -> Snapshot {
        self.snapshot(
            self.now,
            self.level(),
            self.origins.divide_now(self.level()),
        )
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
                ..self.snapshot(allocated, level, Breakdown::default())
            };
        }
        if self.needs_observations() {
            return self.peak_of_stretch();
        }
        let (level, breakdown) = self.origins.boundary_peak();
        Snapshot {
            refusal: self.origins.refusal(),
            ..self.snapshot(level.allocated, level, breakdown)
        }
    }

    /// The moment of a refusal that no error has reported yet. It stays as it was first seen, since
    /// Rust may go on to allocate tens of megabytes for a backtrace before it aborts.
    pub fn snapshot_of_refusal(&mut self, refusal: &Refusal) -> Arc<Snapshot> {
        let is_of_it =
            |kept: &Arc<Snapshot>| kept.refusal.is_some_and(|it| it.number == refusal.number);
        let kept = self.refused.take().filter(is_of_it);
        let snapshot = kept.unwrap_or_else(|| Arc::new(self.snapshot_of_failure()));
        Arc::clone(self.refused.insert(snapshot))
    }

    /// The figures of the open regions end at `end` bytes.
    fn snapshot(&self, end: u64, level: Level, breakdown: Breakdown) -> Snapshot {
        let is_step = self.stretch.step.is_some();
        let mut rows = self.rows.of_stretch(is_step);
        let mut add = |position, figures, is_open| {
            match rows.iter_mut().rfind(|row| row.position == position) {
                Some(row) => {
                    row.figures.merge(&figures, is_step);
                    row.is_open |= is_open;
                }
                None => rows.push(Row {
                    position,
                    figures,
                    is_open,
                    is_from_training: is_step,
                }),
            };
        };
        for region in self.regions.iter() {
            let figures = self.regions.figures(region, end, self.unrelated_bytes());
            for (position, figures) in rows_of(region.info.kind, region.info.position, figures) {
                add(position, figures, position.scope != UNSCOPED);
            }
        }
        let (own_growth, own_retained) = self.regions.outside_share(end);
        if !is_step && own_growth > 0 {
            let figures = Figures {
                peak: self.stretch.peaks.peak.allocated,
                own_growth,
                own_retained,
                ..Figures::default()
            };
            add(unscoped(Phase::Other), figures.own_share(), false);
        }
        Snapshot {
            level,
            breakdown,
            named: self.ledger.named().cloned().collect(),
            position: self.regions.position(),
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
