//! Folds the log into the table of live blocks, the origins, the trends and the traces.
//!
//! The result depends only on the log's order, and so not on which thread folds it, or when. The
//! probe's high-water mark is the authority for totals. Blocks only divide them.

mod blocks;
pub(crate) mod entry;
mod largest;
pub(crate) mod origins;
mod passes;
pub(crate) mod piles;
pub(crate) mod quiet;
mod recorded;
pub(crate) mod sites;
pub(crate) mod stacks;
pub(crate) mod table;
pub(crate) mod trace_buffer;
mod traces;
pub(crate) mod views;

use super::level::Level;
use entry::{Entry, StretchStart, Totals};
use highwater_status::evidence::{Event, Reading};
use highwater_status::measurements::Baseline;
use highwater_status::trend::Trend;
use highwater_status::{Kind, ModelBytes, Origin, OriginBytes, Phase, build};
use origins::{Breakdown, Instant, Origins, PhaseBreakdown};
use table::BlockTable;
use traces::Traces;

/// For each phase, its visit with the highest peak.
pub(crate) type ByPhase = [Option<PhaseBreakdown>; Phase::ALL.len()];

/// The origins that are kept of the whole run.
#[derive(Clone, Debug, Default)]
pub(crate) struct OriginHistory {
    /// The highest visit of each phase. `Other` covers the time in no phase.
    pub phases: ByPhase,
    /// Like `phases`, but without the first step, in which libraries allocate their workspaces.
    pub later_phases: ByPhase,
    /// `None` until a step has ended.
    pub baseline: Option<Baseline>,
    /// Those of the peak of the last finished step whose peak is known.
    pub last_step_peak: OriginBytes,
}

impl OriginHistory {
    fn end_phase(&mut self, phase: Phase, visit: &PhaseBreakdown) {
        let later = self.baseline.is_some().then_some(&mut self.later_phases);
        for phases in later.into_iter().chain([&mut self.phases]) {
            let kept = &mut phases[phase as usize];
            if kept.is_none_or(|kept| visit.peak.allocated > kept.peak.allocated) {
                *kept = Some(*visit);
            }
        }
    }

    /// Takes the memory at the end of a step.
    fn end_step(&mut self, step: u64, end: &Breakdown, model: ModelBytes) {
        let (all, setup) = (end.origins.total(), end.origins[Origin::Setup]);
        let old = match end.is_estimate {
            true => all,
            false => setup + end.origins[Origin::Earlier] + end.origins[Origin::Unknown],
        };
        let parameters = model[Kind::Parameters];
        let models = model.total() - model[Kind::Other];
        let baseline = self.baseline.get_or_insert_with(|| {
            build!(Baseline {
                all: Trend::starting_at(all),
                old: Trend::starting_at(old),
                parameters: Trend::starting_at(parameters),
                models: Trend::starting_at(models),
            })
        });
        baseline.all.sample(step, all);
        baseline.old.sample(step, old);
        baseline.parameters.sample(step, parameters);
        baseline.models.sample(step, models);
        (baseline.step, baseline.setup) = (baseline.step.max(step), setup);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Fold {
    table: BlockTable,
    booked: blocks::Booked,
    /// How many blocks found the table full.
    blocks_omitted: u64,
    origins: Origins,
    traces: Traces,
    quiet: quiet::QuietSteps,
    piles: piles::Piles,
    history: OriginHistory,
    /// The phase that has been running since the last phase boundary.
    phase: Phase,
    /// What the account has told of that phase's peak so far.
    model_at_peak: ModelBytes,
    /// The highest instants since the last phase boundary, and since the last boundary of any kind.
    /// A peak is always followed by a free or a question, so they are brought up to date only then.
    phase_peak: Instant,
    boundary_peak: Option<Instant>,
    /// The most bytes in blocks since the last boundary that had a reading, and the marked blocks
    /// that have been freed since that instant.
    high_since_reading: Option<u64>,
    freed_since_peak: ModelBytes,
    /// The highest instant of the running stretch's phases that have ended.
    stretch_peak: Option<(u64, Breakdown)>,
    /// The peak of the worst stretch that has ended.
    worst: Breakdown,
}

impl Fold {
    /// Starts afresh for an account. Only the live blocks stay.
    pub fn restart(&mut self, start: StretchStart, level: Level, phase: Phase, has_stepped: bool) {
        let mut table = std::mem::take(&mut self.table);
        table.restart();
        *self = Self {
            table,
            origins: Origins::starting_at(level),
            ..Self::default()
        };
        if has_stepped {
            self.begin_first_step(start.allocated);
        }
        self.traces.begin_stretch(start, level.model, &self.table);
        self.begin_phase(phase);
    }

    pub fn add_entry(&mut self, entry: Entry) {
        match entry {
            Entry::Boundary(boundary) => self.add_boundary(boundary),
            Entry::Read(reading) => self.pass_boundary(Event::Read(reading), Some(reading)),
            Entry::QuietBegan(thread) => self.quiet.begin(thread),
            Entry::PhaseBegan(phase) => self.begin_phase(phase),
            Entry::Noted(note) => self.traces.note(note),
            Entry::ModelAtPeak(kind, bytes) => self.model_at_peak[kind] = bytes,
            Entry::PhaseEnded {
                peak,
                end,
                is_observed,
            } => self.end_phase(peak, end, is_observed),
            Entry::StepEnded {
                step,
                end,
                is_measured,
            } => self.end_step(step, end, is_measured),
            Entry::StretchBegan { start, was_worst } => self.begin_stretch(start, was_worst),
            Entry::Booked { kind, bytes } => self.book(kind, bytes),
            Entry::Located { address, line } => _ = self.locate(address, line, u64::MAX),
            Entry::ChangeBegan => self.begin_change(),
            Entry::ChangeEnded { line, bytes } => self.end_change(line, bytes),
        }
    }

    fn instant(&self) -> Instant {
        Instant {
            blocks: self.table.sums,
            unlocated: self.origins.all_unlocated,
            at: self.traces.bookmark(),
        }
    }

    fn note_phase_peak(&mut self) {
        if self.table.sums.total > self.phase_peak.blocks.total {
            self.phase_peak = self.instant();
        }
    }

    /// Call this before anything that lowers the listed bytes, or divides them anew.
    #[inline]
    fn note_peaks(&mut self) {
        let total = self.table.sums.total;
        if self.high_since_reading < Some(total) {
            self.high_since_reading = Some(total);
            self.freed_since_peak = ModelBytes::default();
        }
        if (self.boundary_peak.as_ref()).is_none_or(|peak| total > peak.blocks.total) {
            self.boundary_peak = Some(self.instant());
            self.note_phase_peak();
        }
    }

    fn divide(&self, totals: Totals, instant: &Instant) -> Breakdown {
        match self.table.has_blocks {
            true => self.origins.divide(totals, instant),
            false => self.origins.estimate(totals, instant),
        }
    }

    fn model(&self) -> ModelBytes {
        self.origins.model(self.table.sums.model)
    }

    fn pass_boundary(&mut self, event: Event, reading: Option<Reading>) {
        self.note_phase_peak();
        self.boundary_peak = None;
        (self.traces).record_reading(event, reading, self.model(), &self.table);
    }

    fn begin_phase(&mut self, phase: Phase) {
        (self.phase, self.origins.newest) = (phase, self.table.ages.origin_of_new(phase));
        self.phase_peak = self.instant();
        (self.boundary_peak, self.high_since_reading) = (None, None);
    }

    fn phase_so_far(&mut self, peak: Level, end: Totals) -> PhaseBreakdown {
        self.note_phase_peak();
        PhaseBreakdown {
            peak,
            at_peak: self.divide(peak.into(), &self.phase_peak),
            at_end: self.divide(end, &self.instant()).origins,
        }
    }

    fn end_phase(&mut self, allocated: u64, end: Totals, is_observed: bool) {
        let model = self.model_at_peak;
        let peak = Level { allocated, model };
        let visit = self.phase_so_far(peak, end);
        self.origins.estimate = visit.at_end;
        if is_observed {
            self.history.end_phase(self.phase, &visit);
            if (self.stretch_peak).is_none_or(|(highest, _)| peak.allocated > highest) {
                self.stretch_peak = Some((peak.allocated, visit.at_peak));
            }
        }
    }

    fn begin_first_step(&mut self, allocated: u64) {
        self.table.begin_first_step();
        self.traces.note_step_boundary(&self.table);
        (self.origins).age(
            Origin::Setup,
            allocated.saturating_sub(self.table.sums.total),
        );
    }

    fn end_step(&mut self, step: u64, end: Totals, is_measured: bool) {
        self.quiet.end_step(is_measured);
        let peak = self.stretch_peak.filter(|_| is_measured);
        if let Some((bytes, at_peak)) = peak {
            self.history.last_step_peak = at_peak.origins;
            self.traces.note_measured_step(bytes, self.table.now);
        }
        let at_end = self.divide(end, &self.instant());
        self.history.end_step(step, &at_end, self.model());
        self.traces.note_step_boundary(&self.table);
        (self.piles).end_step(at_end.origins, &self.table);
        self.table.end_step(step);
        (self.origins).age(
            Origin::Earlier,
            end.allocated.saturating_sub(self.table.sums.total),
        );
    }

    fn begin_stretch(&mut self, start: StretchStart, was_worst: bool) {
        let (bytes, peak) = self.stretch_peak.take().unwrap_or_default();
        self.traces.end_stretch(bytes, peak.at, was_worst);
        if was_worst {
            self.worst = peak;
        }
        if start.is_step && !self.table.ages.has_stepped() {
            self.begin_first_step(start.allocated);
        }
        self.traces.begin_stretch(start, self.model(), &self.table);
    }
}
