//! Turning a tracker's numbers into a [`Status`].

use crate::meter::Device;
use crate::names::ROOT;
use crate::own::{Own, lock};
use crate::status::{DeviceStatus, LastStep, OutOfMemory, PhasePeak, ScopeRow, StepSummary};
use crate::tracker::Core;
use crate::{DeviceId, Status, probe, problem};
use highwater_runtime::{Uncounted, embedding};
use highwater_status::{build, unix_now};
use std::collections::VecDeque;
use std::sync::LazyLock;
use std::time::Instant;

const RECENT_STEPS: usize = 120;

/// The steps of all threads.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    begun: u64,
    finished: u64,
    seconds: f64,
    /// When the last one ended, and how long it took.
    last: Option<(f64, f64)>,
    recent: Own<VecDeque<StepSummary>>,
    /// The count of boundaries at the last look, and when it was last seen to change. Dating them
    /// from here keeps the clock out of scopes.
    activity: (u64, Option<f64>),
    said_blind: bool,
}

impl Progress {
    /// The new step's number.
    pub fn begin_step(&mut self) -> u64 {
        self.begun += 1;
        self.begun - 1
    }

    pub fn finish_step(&mut self, seconds: f64, summary: Option<StepSummary>) {
        self.finished += 1;
        self.seconds += seconds;
        self.last = Some((unix_now(), seconds));
        if let Some(summary) = summary {
            let _own = Uncounted::begin();
            if self.recent.len() == RECENT_STEPS {
                self.recent.pop_front();
            }
            self.recent.push_back(summary);
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Peaks {
    allocated: u64,
    reserved: u64,
}

impl Peaks {
    fn max(self, other: Self) -> Self {
        Self {
            allocated: self.allocated.max(other.allocated),
            reserved: self.reserved.max(other.reserved),
        }
    }
}

/// Peaks over the last two minutes at least: twelve whole buckets, and the one being filled.
#[derive(Debug, Default)]
pub(crate) struct Recent {
    undated: Peaks,
    buckets: [(u64, Peaks); 13],
}

impl Recent {
    const BUCKET_SECONDS: u64 = 10;

    #[inline]
    pub fn note_allocated(&mut self, peak: u64) {
        self.undated.allocated = self.undated.allocated.max(peak);
    }

    pub fn note_reserved(&mut self, peak: u64) {
        self.undated.reserved = self.undated.reserved.max(peak);
    }

    fn peaks(&mut self, now_seconds: u64) -> Peaks {
        let (now, count) = (
            now_seconds / Self::BUCKET_SECONDS,
            self.buckets.len() as u64,
        );
        let bucket = &mut self.buckets[(now % count) as usize];
        let so_far = if bucket.0 == now {
            bucket.1
        } else {
            Peaks::default()
        };
        *bucket = (now, so_far.max(std::mem::take(&mut self.undated)));
        let fresh = self
            .buckets
            .iter()
            .filter(|(at, _)| now.saturating_sub(*at) < count);
        fresh.fold(Peaks::default(), |most, &(_, peaks)| most.max(peaks))
    }
}

/// The part of a status that takes no lock.
pub(crate) fn identity(core: &Core) -> Status {
    let settings = &core.settings;
    build!(Status {
        trainer: core.id.clone(),
        run: settings.run.clone(),
        rank: settings.rank,
        local_rank: settings.local_rank,
        world_size: settings.world_size,
        program: settings.program.clone(),
        highwater_version: env!("CARGO_PKG_VERSION").to_owned(),
        host: settings.host.clone(),
        pid: std::process::id(),
        pid_namespace: core.pid_namespace,
        embedded: embedding::is_embedded(),
        started_at: core.started_at,
        written_at: unix_now(),
    })
}

pub(crate) fn take(core: &Core) -> Status {
    // The readings come first, and the strings after, which would else show in the host's figures.
    if core.is_live() {
        core.devices.discover(&core.problems);
    }
    let devices = {
        let _own = Uncounted::begin();
        let mut devices = Own::<Vec<_>>::default();
        devices.extend(
            core.devices
                .iter()
                .filter_map(|(_, device)| describe(core, device)),
        );
        devices
    };
    let mut status = identity(core);
    status.devices.clone_from(&devices);
    // With one GPU's pool in use the allocator is in sight, and another's context is just stray.
    let uses_pool = |d: &DeviceStatus| d.device != DeviceId::Cpu && d.lifetime_peak > Some(0);
    if status.devices.iter().any(uses_pool) {
        status
            .devices
            .iter_mut()
            .for_each(|device| device.blind = false);
    }
    status.running = core
        .black_box
        .as_ref()
        .and_then(|black_box| black_box.running().location);
    status.chunks = core.chunks.status();

    let boundaries = core
        .black_box
        .as_ref()
        .map_or(0, |black_box| black_box.activity());
    let blind = status
        .devices
        .iter()
        .find(|device| device.blind)
        .map(|device| device.device);
    let mut progress = lock(&core.progress);
    if boundaries != progress.activity.0 {
        progress.activity = (boundaries, Some(status.written_at));
    }
    status.steps = progress.finished;
    status.step_seconds = progress.seconds;
    (status.last_step_at, status.last_step_seconds) = progress.last.unzip();
    status.last_activity_at = progress.activity.1;
    status.recent_steps = progress.recent.iter().copied().collect();
    let news = blind.filter(|_| !std::mem::replace(&mut progress.said_blind, true));
    drop(progress);

    if let Some(device) = news {
        core.problems.report(
            problem::BLIND_PROBE,
            format_args!(
                "this process uses {device}, but a whole step took nothing from its CUDA pool, so \
                 the pool probe is blind here (tch and burn have allocators of their own): give \
                 `Builder::probe` a `highwater::probe::DeviceLevel` for sampled figures"
            ),
        );
    }
    status.problems = problem::counts(&core.problems);
    status
}

fn describe(core: &Core, device: &Device) -> Option<DeviceStatus> {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs();
    let meter = &device.meter;
    let (details, shared) = device.details(&core.problems);
    // Under the device's lock, only numbers are copied.
    let (level, lifetime_peak, recent, (rows, scopes_omitted), last_step, ooms, last_oom) = device
        .read(&core.problems, |account, is_read| {
            (
                // At the end the driver may have shut down, and the last reading stands.
                (is_read || !core.is_live() && account.lifetime_peak > 0)
                    .then_some(account.settled),
                account.lifetime_peak,
                account.recent.peaks(seconds),
                account.table.choose(core.settings.scope_rows),
                account.last_step,
                account.ooms,
                account.last_oom,
            )
        })?;

    let allocated = level.map(|level| level.allocated);
    let held = details.reserved.max(allocated);
    let (phases, scopes): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.0.scope == ROOT);
    Some(build!(DeviceStatus {
        device: meter.device,
        uuid: meter.uuid.clone(),
        probe: meter.probe.clone(),
        sampled: meter.sampled,
        blind: meter.built_in
            && last_step.is_some()
            && lifetime_peak == 0
            && probe::gpus_in_use().contains(&meter.device),
        shared,
        allocated,
        model: level
            .map(|level| level.model.capped(level.allocated))
            .unwrap_or_default(),
        cached: details
            .reserved
            .zip(allocated)
            .map(|(all, live)| all.saturating_sub(live)),
        capacity: details.capacity,
        recent_peak: allocated.and(Some(recent.allocated)),
        lifetime_peak: allocated.and(Some(lifetime_peak)),
        headroom: details.free.zip(held).map(|(free, held)| {
            free.saturating_add(held)
                .saturating_sub(recent.reserved.max(recent.allocated))
        }),
        last_step: last_step.map(|(extent, end)| {
            build!(LastStep {
                peak: extent.peak,
                peak_model: extent.peak_model.capped(extent.peak),
                peak_at: core.names.locate(extent.peak_at),
                non_model_peak: extent.non_model_peak,
                end,
            })
        }),
        phases: (phases.iter())
            .map(|(spot, figures)| build!(PhasePeak {
                phase: spot.phase,
                peak: figures.peak
            }))
            .collect(),
        scopes: (scopes.iter())
            .filter_map(|(spot, figures)| {
                let name = core.names.get(spot.scope)?;
                Some(build!(ScopeRow {
                    scope: name.path.clone(),
                    phase: spot.phase,
                    depth: name.depth,
                    peak: figures.peak,
                    growth: figures.growth,
                    retained: figures.retained,
                }))
            })
            .collect(),
        scopes_omitted,
        ooms,
        last_oom: last_oom.map(|(at, spot)| build!(OutOfMemory {
            at,
            location: core.names.locate(spot)
        })),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_is_recent_for_two_minutes_and_then_lapses() {
        let mut recent = Recent::default();
        recent.note_allocated(900);
        assert_eq!(recent.peaks(9).allocated, 900);
        for second in 10..400 {
            recent.note_allocated(100);
            let expected = if second <= 9 + 120 { 900 } else { 100 };
            assert_eq!(recent.peaks(second).allocated, expected, "at {second} s");
        }
    }
}
