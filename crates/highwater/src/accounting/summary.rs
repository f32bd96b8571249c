//! A copy of one account, taken under the meter's lock. Names and sources are added after it.

use super::account::Account;
use super::device::Device;
use super::fold::Fold;
use super::fold::views::BlocksOfRun;
use super::history::History;
use super::level::Level;
use super::meter::ProbeInfo;
use super::position::Position;
use super::recent::RecentPeaks;
use super::region_info::RegionInfo;
use super::rows::Row;
use super::snapshot::{FailureRecord, Snapshot};
use crate::source::probe::Details;
use highwater_status::{ExitReason, unix_now};
use std::cmp::Reverse;
use std::sync::Arc;

/// How many of the sites that have grown most keep their rows.
const PINNED_SITES: usize = 8;

pub(crate) struct Summary {
    pub probe: Arc<ProbeInfo>,
    pub details: Details,
    /// `None` while the probe fails.
    pub level: Option<Level>,
    pub lifetime_peak: u64,
    pub recent: RecentPeaks,
    /// The rows that the gauges show.
    pub rows: Vec<Row>,
    pub history: History,
    /// Like `history.worst`, but with the running stretch.
    pub worst: Option<Snapshot>,
    pub now: Snapshot,
    /// A refusal that no error has reported yet. On the host, Rust usually aborts next.
    pub refusal: Option<FailureRecord>,
    /// Its grown sites are sorted, with the one that has held most first.
    pub blocks: BlocksOfRun,
    /// The names of memory, by their numbers in traces.
    pub names: Vec<String>,
    /// Whether peaks go unseen now.
    pub is_unobserved: bool,
    pub leading: Option<RegionInfo>,
    pub activity: u64,
}

impl Summary {
    /// Takes a reading. `seconds` is a steady clock. With `is_last`, the reading before stands if
    /// the probe fails.
    pub fn take(device: &Device, seconds: u64, is_last: bool) -> Option<Self> {
        let (probe, details) = (device.probe(), device.details());
        // Little is then left to fold under the meter's lock.
        device.with(|account| Arc::clone(account.log()))?.catch_up();
        let mut summary = device.read(|account, is_read| {
            let mut summary = Self::of(account, probe, details);
            summary.recent = account.recent.peaks(seconds);
            let has_level = is_read || is_last && account.lifetime_peak() > 0;
            summary.level = summary.level.filter(|_| has_level);
            summary
        })?;
        summary.refusal.take_if(|_| is_last);
        (summary.blocks.grown_sites).sort_by_key(|growth| Reverse(growth.high));
        Some(summary)
    }

    /// The account as of its last reading, without its recent peaks.
    fn of(account: &mut Account, probe: Arc<ProbeInfo>, details: Details) -> Self {
        let refusal = account.refusal().zip(account.snapshot_of_refusal());
        let refusal = refusal.map(|(refusal, snapshot)| FailureRecord {
            reason: ExitReason::OutOfMemory,
            at: unix_now(),
            message: None,
            requested_bytes: Some(refusal.bytes),
            snapshot,
            details,
        });
        let mut summary = Self {
            probe,
            details,
            level: Some(account.level()),
            lifetime_peak: account.lifetime_peak(),
            recent: RecentPeaks::default(),
            rows: account.rows().shown(),
            history: account.history.clone(),
            worst: account.worst(),
            now: account.snapshot_now(),
            refusal,
            blocks: account.blocks_of_run(),
            names: account.names(),
            is_unobserved: account.is_unobserved(),
            leading: account.leading().copied(),
            activity: account.activity,
        };
        summary.add_quiet_scopes(&mut account.log().catch_up());
        summary
    }

    /// Adds what only the fold knows of quiet steps.
    fn add_quiet_scopes(&mut self, fold: &mut Fold) {
        self.activity += fold.quiet_boundaries();
        if let Some(leading) = &mut self.leading {
            leading.position = self.now.position;
        }
        if let Some((layers, step)) = fold
            .last_quiet_layers()
            .zip(self.history.last_step.as_mut())
        {
            layers.add_to(&mut self.rows);
            step.peaks.peak_at = layers.peak_at;
        }
    }

    /// The latest failure.
    pub fn failure(&self) -> Option<&FailureRecord> {
        self.refusal.as_ref().or(self.history.failure.as_ref())
    }

    pub fn growing_positions(&self) -> impl Iterator<Item = Position> {
        let rising = self
            .blocks
            .grown_sites
            .iter()
            .filter(|growth| growth.is_rising());
        rising
            .take(PINNED_SITES)
            .map(|growth| growth.site.position())
    }

    /// What the allocator could hold. It reuses its cache or gives it back before it refuses, so the
    /// cache counts as room.
    pub fn room(&self) -> Option<u64> {
        let details = &self.details;
        let held = (details.reserved).max(self.level.map(|level| level.allocated))?;
        Some((details.free?.saturating_add(held)).min(details.capacity.unwrap_or(u64::MAX)))
    }
}
