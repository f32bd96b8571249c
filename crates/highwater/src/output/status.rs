//! Turns a tracker's numbers into a [`Status`].

use super::analysis_schedule::{AnalysisSchedule, Outline};
use super::evidence::EvidenceBuilder;
use super::evidence_file::NewestEvidence;
use super::fault_warnings::FaultWarnings;
use super::identity::Identity;
use super::measurements::measure;
use super::metrics::{self, Metrics};
use super::moment::Namer;
use super::out_of_memory::prepare_for_abort;
use super::places::{Lookup, Sources};
use crate::accounting::books::Books;
use crate::accounting::card;
use crate::accounting::device::Device;
use crate::accounting::position::Position;
use crate::accounting::summary::Summary;
use crate::source::built_in::{BuiltIn, gpus_in_use};
use crate::source::cubecl;
use crate::source::host::thread_time;
use highwater_analysis::findings;
use highwater_runtime::{Lock, Warnings, problem};
use highwater_status::{
    DeviceId, DeviceStatus, LastStep, Observed, OutOfMemory, Phase, PhasePeak, Status, build,
};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// Why a status is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// For a file or a scrape. The process may be about to die.
    Periodic,
    /// The program has asked for it.
    Asked,
    /// The job has ended. A probe that fails leaves its last reading standing, since the driver may
    /// have shut down.
    Last,
}

/// How long a periodic status may wait for the source lines of new stack traces, and one that may be
/// the job's last word.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
const LONG_PATIENCE: Duration = Duration::from_secs(4);

/// What is remembered of one device from one status to the next.
#[derive(Default)]
struct Memory {
    chosen_rows: BTreeSet<Position>,
    /// The stretch that was running, and when it was first seen.
    stretch: Option<((Option<u64>, u64), Instant)>,
}

/// Takes one tracker's statuses.
pub(crate) struct StatusTaker {
    /// What the findings of the newest status were worked out from.
    pub evidence: Arc<NewestEvidence>,
    /// Those of the newest status.
    pub metrics: Lock<Metrics>,
    fault_warnings: FaultWarnings,
    row_limit: usize,
    began: Instant,
    schedule: Lock<AnalysisSchedule>,
    memory: Lock<BTreeMap<DeviceId, Memory>>,
    sources: Arc<Sources>,
    has_said_blind: AtomicBool,
    /// Known once a step has finished on a GPU that has the pool probe.
    runs_cubecl: OnceLock<bool>,
}

impl StatusTaker {
    pub fn new(row_limit: usize) -> Self {
        Self {
            evidence: Arc::default(),
            metrics: Lock::default(),
            fault_warnings: FaultWarnings::default(),
            row_limit,
            began: Instant::now(),
            schedule: Lock::default(),
            memory: Lock::default(),
            sources: Arc::default(),
            has_said_blind: false.into(),
            runs_cubecl: OnceLock::new(),
        }
    }

    /// The status now.
    pub fn take(
        &self,
        identity: &Identity,
        books: &Books,
        warnings: &Warnings,
        occasion: Occasion,
    ) -> Status {
        let is_last = occasion == Occasion::Last;
        let seconds = self.began.elapsed().as_secs();
        // Training goes on meanwhile, and a status must count no step that its figures don't cover.
        let progress = books.progress.lock().clone();
        let summarize = |(_, device)| Some((device, Summary::take(device, seconds, is_last)?));
        let summaries: Vec<_> = books.devices.iter().filter_map(summarize).collect();

        let mut status = identity.status();
        let mut samples = books.other_memory.samples.lock().clone();
        (status.resident, status.resident_peak) = (samples.resident, samples.resident_peak);
        let has_host = books.devices.index_of(DeviceId::Cpu).is_some();
        let (mut outline, began) = (Outline::of(summaries.iter().map(|it| &it.1)), thread_time());
        outline.has_untold_fault = self.fault_warnings.is_waiting();
        let mut schedule = self.schedule.lock();
        let may_abort = outline.has_refusal && schedule.has_told_refusal();
        let is_short = occasion == Occasion::Periodic && !may_abort;
        let patience = if is_short {
            SHORT_PATIENCE
        } else {
            LONG_PATIENCE
        };
        let lookup = Lookup::new(&self.sources, patience, is_last);
        let is_due =
            schedule.is_due(outline, self.began.elapsed()) || occasion != Occasion::Periodic;
        let mut earlier = (!is_due).then(|| schedule.devices.clone().into_iter());
        drop(schedule);
        let mut builder = EvidenceBuilder::new(&identity.trainer, &books.names, &lookup);
        for (device, summary) in &summaries {
            let is_main = status.devices.is_empty();
            let mut described = self.describe(device, summary, books, &lookup, is_main);
            if is_last {
                described.card = (samples.fullest_cards.remove(&device.id())).or(described.card);
            }
            if let Some(earlier) = earlier.as_mut().and_then(Iterator::next) {
                (described.findings, described.notes) = (earlier.findings, earlier.notes);
                (described.batch, described.largest_batch) = (earlier.batch, earlier.largest_batch);
                status.devices.push(described);
                continue;
            }
            // The findings' sources are resolved before the many of the traces.
            let mut stored = measure(&described, summary, books, &lookup, is_main, is_last);
            stored.measurements.curves = samples.take_curves(device.id());
            if !has_host {
                (stored.measurements.curves).extend(samples.take_curves(DeviceId::Cpu));
            }
            builder.add_traces(&mut stored, summary);
            (described.findings, described.notes) = findings::find(&builder.evidence, &stored);
            (described.batch, described.largest_batch) =
                findings::batch_sizes(&builder.evidence, &stored);
            // A job that has run out gets an account of that when it ends.
            if !stored.measurements.ran_out() {
                self.fault_warnings.note(&status, &described, is_last);
            }
            builder.evidence.devices.push(stored);
            described.notes.extend(lookup.take_hint());
            described
                .notes
                .extend(self.check_for_pages(summary, warnings));
            prepare_for_abort(&described, summary.refusal.is_some());
            status.devices.push(described);
        }
        if is_due {
            self.evidence.set(builder.evidence, is_last);
            let mut schedule = self.schedule.lock();
            schedule.note(outline, self.began.elapsed(), thread_time() - began);
            schedule.devices.clone_from(&status.devices);
        }
        self.sources.unload_if_idle();
        self.check_blind_probes(&mut status.devices, warnings);
        let open = summaries
            .iter()
            .rev()
            .filter_map(|(_, summary)| summary.leading);
        let running = open.max_by_key(|info| info.rank());
        status.running = running.map(|info| books.names.locate(info.position));
        status.chunks = books.chunks.status();

        let boundaries = summaries.iter().map(|(_, summary)| summary.activity).sum();
        status.last_activity_at =
            (books.progress.lock()).last_activity_at(boundaries, status.written_at);
        (status.steps, status.failed_steps) = (progress.finished, progress.failed);
        status.step_seconds = progress.seconds;
        (status.last_step_at, status.last_step_seconds) = progress.last.unzip();
        status.recent_steps = progress.recent.into();

        let counts = problem::PUBLISHED
            .iter()
            .map(|&kind| (kind, 0))
            .chain(warnings.counts());
        status.problems = counts
            .map(|(kind, count)| (kind.to_owned(), count))
            .collect();
        *self.metrics.lock() = metrics::of_status(&status);
        status
    }

    fn describe(
        &self,
        device: &Device,
        summary: &Summary,
        books: &Books,
        lookup: &Lookup<'_>,
        is_main: bool,
    ) -> DeviceStatus {
        let Summary {
            probe,
            details,
            history,
            level,
            recent,
            ..
        } = summary;
        let last_peak_at = history.last_step.map(|step| step.peaks.peak_at);
        let namer = Namer {
            names: &books.names,
            places: lookup,
            described: summary.blocks.described.as_ref(),
            row_limit: self.row_limit,
            has_scopes: is_main || !probe.is_slow,
            pinned: (summary.worst.iter().map(|worst| worst.position))
                .chain(last_peak_at)
                .chain(summary.growing_positions())
                .collect(),
        };
        let mut memories = self.memory.lock();
        let memory = memories.entry(device.id()).or_default();
        let tables = namer.tables(&summary.rows, &memory.chosen_rows, false);
        memory.chosen_rows = tables.chosen;
        let stretch = (summary.now.step, summary.now.steps_before);
        let same_stretch = memory.stretch.filter(|(earlier, _)| *earlier == stretch);
        let since = memory
            .stretch
            .insert(same_stretch.unwrap_or((stretch, Instant::now())))
            .1;
        drop(memories);
        let is_slow_or_first =
            history.last_finished.is_none() || since.elapsed().as_millis() >= 900;

        let allocated = level.map(|level| level.allocated);
        // Without an observation, the readings are no peaks.
        let has_peak = allocated.filter(|_| summary.worst.is_some());
        let observed_peak = probe.observation_point.as_ref().and(history.last_step);
        let observed_peak = observed_peak.map_or(0, |step| step.peaks.peak.allocated);
        let phase_peak = |&phase: &Phase| {
            let peak = summary.blocks.origins.phases[phase as usize]?
                .peak
                .allocated;
            Some(build!(PhasePeak { phase, peak }))
        };
        build!(DeviceStatus {
            device: device.id(),
            uuid: probe.uuid.clone(),
            probe: probe.name.clone(),
            sampled: probe.is_sampled,
            observed: observed(summary),
            whole_device: Some(probe.sees_whole_device),
            blind: probe.built_in == Some(BuiltIn::CudaPool)
                && history.last_step.is_some()
                && summary.lifetime_peak == 0
                && gpus_in_use().contains(&device.id()),
            shared: device.meter().is_shared(),
            allocated,
            model: level.map(|level| level.capped_model()).unwrap_or_default(),
            named: summary.now.named.clone(),
            cached: (details.reserved.zip(allocated)).map(|(all, live)| all.saturating_sub(live)),
            capacity: details.capacity,
            recent_peak: has_peak.and(Some(recent.allocated.max(observed_peak))),
            lifetime_peak: has_peak.and(Some(summary.lifetime_peak)),
            headroom: headroom(summary),
            card: allocated.and_then(|now| card::divide(details, now, &summary.now.named)),
            last_step: history.last_step.map(|step| {
                build!(LastStep {
                    step: Some(step.number),
                    peak: step.peaks.peak.allocated,
                    peak_model: step.peaks.peak.capped_model(),
                    peak_origins: Some(summary.blocks.origins.last_step_peak),
                    peak_at: books.names.locate(step.peaks.peak_at),
                    non_model_peak: step.peaks.non_model_peak,
                    end: step.end,
                })
            }),
            phases: tables.phases,
            lifetime_phases: Phase::ALL.iter().filter_map(phase_peak).collect(),
            scopes: tables.scopes,
            unscoped: tables.unscoped,
            scopes_omitted: tables.omitted,
            ooms: history.ooms,
            last_oom: history.last_oom.map(|oom| {
                build!(OutOfMemory {
                    at: oom.at,
                    location: books.names.locate(oom.position),
                    requested_bytes: oom.requested_bytes,
                })
            }),
            worst: allocated
                .and(summary.worst.as_ref())
                .map(|worst| namer.moment(worst)),
            failure: summary.failure().map(|failure| namer.failure(failure)),
            in_progress: allocated
                .filter(|_| is_slow_or_first && summary.leading.is_some() && !summary.is_unobserved)
                .map(|_| namer.moment(&summary.now)),
        })
    }

    /// A note, and one warning, if the pool holds cubecl's pages.
    fn check_for_pages(&self, summary: &Summary, warnings: &Warnings) -> Option<String> {
        const PAGES: &str = "This process runs burn or cubecl, which takes large pages and divides \
            them itself, so the `cuda_pool` probe sees pages and not tensors. For burn 0.22, \
            `highwater-burn` measures the tensors.";
        let has_used_pool = summary.probe.built_in == Some(BuiltIn::CudaPool)
            && summary.history.last_step.is_some()
            && summary.lifetime_peak > 0;
        let look = || {
            let is_running = cubecl::is_running();
            if is_running {
                warnings.report(problem::BLIND_PROBE, PAGES);
            }
            is_running
        };
        (has_used_pool && *self.runs_cubecl.get_or_init(look)).then(|| PAGES.to_owned())
    }

    fn check_blind_probes(&self, devices: &mut [DeviceStatus], warnings: &Warnings) {
        // With one GPU's pool in use the allocator is in sight, and another's context is just stray.
        let uses_pool = |d: &DeviceStatus| d.device != DeviceId::Cpu && d.lifetime_peak > Some(0);
        if devices.iter().any(uses_pool) {
            devices.iter_mut().for_each(|device| device.blind = false);
        }
        let blind = devices.iter().find(|device| device.blind);
        if let Some(blind) = blind.filter(|_| !self.has_said_blind.swap(true, Relaxed)) {
            warnings.report(
                problem::BLIND_PROBE,
                format_args!(
                    "this process uses {}, but a whole step took nothing from its CUDA pool, so the \
                     pool probe is blind here (libtorch and burn have allocators of their own): use \
                     the framework's adapter, such as `highwater-burn`, or give \
                     `Builder::probe` a `highwater::probe::DeviceLevel` for sampled figures",
                    blind.device
                ),
            );
        }
    }
}

/// Where only some steps' peaks are seen, only the reserve is known to have held every step.
fn headroom(summary: &Summary) -> Option<u64> {
    let recent = &summary.recent;
    let needed = match summary.probe.observation_point {
        Some(_) => recent.reserved.max(recent.allocated),
        None => recent.allocated,
    };
    Some(summary.room()?.saturating_sub(needed))
}

fn observed(summary: &Summary) -> Option<Observed> {
    let step_readings = &summary.history.step_readings;
    let higher =
        (step_readings.highest_unobserved).filter(|(_, bytes)| *bytes > summary.lifetime_peak);
    let (higher_step, higher_bytes) = higher.unzip();
    Some(build!(Observed {
        at: summary.probe.observation_point.clone()?,
        steps: step_readings.observed_steps,
        step_end: step_readings.step_end,
        higher_step,
        higher_bytes,
    }))
}
