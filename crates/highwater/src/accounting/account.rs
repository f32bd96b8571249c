//! One tracker's figures for one device. The meter's lock guards all of them.

mod bookings;
mod intervals;
mod quiet;
mod snapshots;
mod visibility;

use super::fold::entry::{Boundary, Entry, Note, StretchStart};
use super::history::{FinishedStep, History};
use super::ledger::Ledger;
use super::level::{Level, Peaks};
use super::log::Log;
use super::log::writer::LogWriter;
use super::meter::AccountOwner;
use super::observation::Visibility;
use super::open_regions::OpenRegions;
use super::position::Position;
use super::recent::Recent;
use super::region_info::RegionInfo;
use super::role::Role;
use super::rows::{Figures, Rows, rows_of, visits_add_up};
use super::snapshot::Snapshot;
use super::step_peaks::StepPeak;
use super::tags::Tags;
use crate::source::probe::Reading;
use highwater_status::evidence;
use highwater_status::recording::Region;
use highwater_status::{NamedBytes, OriginBytes, Phase, build};
use std::sync::Arc;

/// A step, or the time between two steps.
#[derive(Debug, Default)]
struct Stretch {
    step: Option<u64>,
    steps_before: u64,
    peaks: Peaks,
    /// The highest peak of the phases that have ended, and the named memory at that phase's end.
    named_at_peak: Option<(u64, Vec<NamedBytes>)>,
    /// Whether a step or a phase of it began during an observation.
    is_observed: bool,
    /// The most that was allocated when a backward pass began.
    forward_end: Option<u64>,
    /// Whether it is a step whose scopes take no readings.
    is_quiet: bool,
}

/// The running times that don't nest as regions do.
#[derive(Debug, Default)]
struct Intervals {
    /// Each watch's lap so far, by the watch's key.
    watches: Vec<(u64, Peaks)>,
    /// The time since the recording's last sample.
    unrecorded: Option<Peaks>,
}

impl Intervals {
    #[inline]
    fn peaks_mut(&mut self) -> impl Iterator<Item = &mut Peaks> {
        let watches = self.watches.iter_mut().map(|lap| &mut lap.1);
        watches.chain(&mut self.unrecorded)
    }
}

/// What a region did, when it ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ended {
    pub peaks: Peaks,
    pub is_estimate: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Account {
    /// The last reading's allocated bytes.
    now: u64,
    is_changed: bool,
    visibility: Visibility,
    ledger: Ledger,
    regions: OpenRegions,
    open_steps: u32,
    stretch: Stretch,
    has_stepped: bool,
    /// The highest instants since the last phase boundary, and since the last boundary of any kind.
    phase_peak: Level,
    boundary_peak: Level,
    log: LogWriter,
    rows: Rows,
    intervals: Intervals,
    origins_at_last_sample: OriginBytes,
    /// Whether the stretch that ended last holds the run's worst moment.
    last_stretch_was_worst: bool,
    /// The moment of the latest refusal that a status has told.
    refused: Option<Arc<Snapshot>>,
    /// The bytes and the turns of other threads, when a step last asked to be quiet.
    others_before: (u64, u64),
    pub tags: Tags,
    pub recent: Recent,
    pub history: History,
    /// The number of boundaries that show the training loop at work.
    pub activity: u64,
}

impl Account {
    /// Starts the figures afresh at a probe's first reading. The ledger and the open regions stay.
    /// `log` is the allocator's, if it reports its blocks to this account.
    pub fn restart(&mut self, allocated: u64, log: Option<Arc<Log>>, owner: AccountOwner) {
        (self.now, self.is_changed) = (allocated, true);
        let (now, phase) = (self.level(), self.regions.position().phase);
        self.regions.restart(now);
        (self.phase_peak, self.boundary_peak) = (now, now);
        self.log = log.map(LogWriter::new).unwrap_or_default();
        self.log.start(owner.tracker, owner.stacks);
        (self.log.catch_up()).restart(self.stretch_start(), now, phase, self.has_stepped);
        let fresh = self.peaks_from_now();
        for peaks in self.intervals.peaks_mut() {
            *peaks = fresh;
        }
        (self.stretch.peaks, self.stretch.named_at_peak) = (fresh, None);
        (self.stretch.is_observed, self.stretch.forward_end) = (false, None);
        self.stretch.is_quiet = false;
        (self.recent, self.history, self.refused) = Default::default();
        self.recent.note_allocated(allocated);
    }

    /// Takes in a reading, whoever asked for it.
    #[inline]
    pub fn observe(&mut self, reading: Reading) {
        self.recent.note_allocated(reading.peak);
        self.is_changed |= reading.allocated != self.now;
        // Every peak has seen the level before, so only a rise above it is news.
        let has_risen = reading.peak > std::mem::replace(&mut self.now, reading.allocated);
        if self.log.has_freed_marks() {
            self.unbook_freed_blocks(has_risen.then_some(reading.peak));
        } else if has_risen {
            self.take_peak(self.ledger.level(reading.peak));
        }
    }

    #[inline]
    fn take_peak(&mut self, peak: Level) {
        self.ledger.note_peak(&peak);
        self.fold(peak);
    }

    /// Whether the level or a peak has changed since the last call.
    #[inline]
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.is_changed)
    }

    fn fold(&mut self, peak: Level) {
        self.is_changed = true;
        if self.visibility.is_unobserved {
            return;
        }
        let (non_model, at) = (peak.non_model(), self.regions.position());
        self.regions.fold(&peak, non_model, at);
        self.stretch.peaks.fold(&peak, non_model, at);
        if peak.allocated > self.boundary_peak.allocated {
            self.boundary_peak = peak;
            if peak.allocated > self.phase_peak.allocated {
                self.phase_peak = peak;
            }
        }
        for peaks in self.intervals.peaks_mut() {
            peaks.fold(&peak, non_model, at);
        }
    }

    #[inline]
    pub fn level(&self) -> Level {
        self.ledger.level(self.now)
    }

    /// The level without the model data of changes that are under way.
    pub fn booked_level(&self) -> Level {
        Level {
            allocated: self.now,
            model: self.ledger.bytes(),
        }
    }

    /// Whether the ledger claims more than is allocated.
    pub fn is_overdrawn(&self) -> bool {
        self.ledger.is_overdrawn(self.now)
    }

    pub fn log(&self) -> &Arc<Log> {
        self.log.log()
    }

    pub fn rows(&self) -> &Rows {
        &self.rows
    }

    /// The open region that is named for a peak.
    pub fn leading(&self) -> Option<&RegionInfo> {
        self.regions.leading()
    }

    pub fn lifetime_peak(&self) -> u64 {
        let running = (self.has_seen_stretch()).then_some(self.stretch.peaks.peak.allocated);
        self.history.worst_bytes().max(running).unwrap_or(0)
    }

    /// The peaks of the running stretch.
    #[inline]
    pub fn stretch_peaks(&self) -> &Peaks {
        &self.stretch.peaks
    }

    /// The running stretch's step, if it is one, and the number of steps before it.
    pub fn stretch_steps(&self) -> (Option<u64>, u64) {
        (self.stretch.step, self.stretch.steps_before)
    }

    pub fn last_stretch_was_worst(&self) -> bool {
        self.last_stretch_was_worst
    }

    fn peaks_from_now(&self) -> Peaks {
        Peaks::starting_at(self.level(), self.regions.position())
    }

    fn stretch_start(&self) -> StretchStart {
        StretchStart {
            is_step: self.stretch.step.is_some(),
            steps_before: self.stretch.steps_before,
            allocated: self.now,
        }
    }

    /// The last reading, with the peak since the last boundary.
    #[inline]
    fn reading(&self) -> evidence::Reading {
        build!(evidence::Reading {
            allocated: self.now,
            peak: self.boundary_peak.allocated,
        })
    }

    fn observed_reading(&self) -> Option<evidence::Reading> {
        (!self.visibility.is_unobserved).then(|| self.reading())
    }

    #[inline(always)]
    fn log_boundary(&mut self, info: &RegionInfo, is_end: bool, has_failed: bool) {
        self.log.append(Entry::Boundary(Boundary {
            reading: self.reading(),
            site: info.site,
            thread: info.stack(),
            region: info.kind,
            is_end,
            has_failed,
            is_observed: !self.visibility.is_unobserved,
        }));
    }

    /// Passes on what the adapter tells of the running stretch.
    pub fn note(&mut self, note: Note) {
        if matches!(note, Note::Described) {
            self.log.describe_stretch();
        }
        self.log.append(Entry::Noted(note));
    }

    /// Adds a visit of a scope that was never opened.
    pub fn add_row(&mut self, position: Position, figures: Figures) {
        self.rows.add(position, &figures, self.open_steps > 0);
    }

    /// Takes the bytes of such scopes off the scope that has `ended`, or else off the region `open`.
    pub fn reduce_own_share(&mut self, ended: Option<Position>, open: u64, bytes: u64) {
        match ended {
            Some(position) => self.rows.reduce_own_share(position, bytes),
            None => self.regions.reduce_own_share(open, bytes),
        }
    }

    /// Opens a region. Call this after a reading.
    #[inline(always)]
    pub fn enter(&mut self, info: RegionInfo) {
        let now = self.level();
        if info.kind != Region::Scope {
            self.before_step_or_phase(&info, now);
        }
        self.log_boundary(&info, false, false);
        self.regions.enter(info, now, self.log.unrelated_bytes());
        self.pass_boundary(info.kind, info.role, now);
    }

    #[inline(never)]
    fn before_step_or_phase(&mut self, info: &RegionInfo, now: Level) {
        self.end_phase();
        if info.kind == Region::Step {
            if self.open_steps == 0 {
                if let Some(reading) = self.observed_reading() {
                    self.log.append(Entry::Read(reading));
                }
                (self.boundary_peak, self.has_stepped) = (now, true);
                self.keep_if_worst();
                let peak = self.stretch.peaks.peak.allocated;
                self.history.outside_peak = self.history.outside_peak.max(peak);
                self.rows.show_outside();
                self.begin_stretch(info.step, info.step.unwrap_or(0));
                self.stretch.peaks.peak_at = info.position;
            }
            self.open_steps += 1;
        } else if info.position.phase == Phase::Backward {
            self.stretch.forward_end = self.stretch.forward_end.max(Some(self.now));
        }
        self.stretch.is_observed |= !self.visibility.is_unobserved;
    }

    /// Closes a region. Call this after a reading. The rows show the region only if it `is_whole`.
    /// A region that wasn't observed has no figures.
    #[inline(always)]
    pub fn leave(&mut self, key: u64, is_whole: bool) -> Option<Ended> {
        let (is_in_step, unrelated_bytes) = (self.open_steps > 0, self.log.unrelated_bytes());
        // An error drops the region's locals on its way out, which says nothing about the region.
        let end = match is_whole {
            true => self.now,
            false => self.boundary_peak.allocated,
        };
        let (regions, region) = self.regions.closing(key)?;
        let figures = regions.figures(region, end, unrelated_bytes);
        let (info, is_seen) = (region.info, !self.visibility.is_unobserved);
        let ended = Ended {
            peaks: region.peaks,
            is_estimate: figures.is_estimate,
        };
        let position = info.position;
        let adds_up = visits_add_up(is_in_step, position.phase);
        // Nearly all regions are such scopes, which count toward one row and end nothing.
        if info.kind == Region::Scope && adds_up && position.phase != Phase::Other && is_seen {
            self.log_boundary(&info, true, !is_whole);
            self.regions.pop(self.now, figures.retained);
            self.rows.add(position, &figures, true);
            self.pass_boundary(Region::Scope, info.role, self.level());
        } else {
            self.leave_other(info, figures, ended.peaks, is_whole);
        }
        is_seen.then_some(ended)
    }

    #[inline(never)]
    fn leave_other(&mut self, info: RegionInfo, figures: Figures, peaks: Peaks, is_whole: bool) {
        let RegionInfo { kind, position, .. } = info;
        let is_in_step = self.open_steps > 0;
        self.log_boundary(&info, true, !is_whole);
        self.regions.pop(self.now, figures.retained);
        if !visits_add_up(is_in_step, position.phase) {
            self.regions.note_repeat(&info, self.now);
        }
        for (position, figures) in rows_of(kind, position, figures) {
            match is_whole || is_in_step {
                _ if self.visibility.is_unobserved => {}
                true => self.rows.add(position, &figures, is_in_step),
                false => self.rows.add_unshown(position, &figures),
            }
        }
        if kind != Region::Scope {
            self.end_phase();
        }
        if kind == Region::Step {
            self.end_step(info.step.unwrap_or(0), peaks, is_whole);
        } else if !is_in_step && (kind == Region::Phase || self.regions.is_empty()) {
            self.rows.show_outside();
        }
        self.pass_boundary(kind, info.role, self.level());
    }

    #[inline(always)]
    fn pass_boundary(&mut self, kind: Region, role: Role, now: Level) {
        // A thread that polls in a scope must not hide that the training loop hangs.
        if role != Role::Unrelated || !self.has_stepped {
            self.activity += 1;
        }
        self.log.log().pass_boundary(self.regions.site());
        self.boundary_peak = now;
        if kind != Region::Scope {
            (self.phase_peak, self.visibility.has_missed_phase) =
                (now, self.visibility.is_unobserved);
            (self.log).append(Entry::PhaseBegan(self.regions.position().phase));
        }
    }

    fn end_phase(&mut self) {
        let (peak, is_observed) = (self.phase_peak, self.has_seen_phase());
        for (kind, bytes) in peak.model.iter() {
            self.log.append(Entry::ModelAtPeak(kind, bytes));
        }
        self.log.append(Entry::PhaseEnded {
            peak: peak.allocated,
            end: self.level().into(),
            is_observed,
        });
        let named = &mut self.stretch.named_at_peak;
        if is_observed && (named.as_ref()).is_none_or(|(highest, _)| peak.allocated > *highest) {
            *named = Some((peak.allocated, self.ledger.named().cloned().collect()));
        }
    }

    fn end_step(&mut self, number: u64, peaks: Peaks, is_whole: bool) {
        self.open_steps -= 1;
        self.keep_if_worst();
        if self.needs_observations() {
            self.note_step_readings(number, peaks.start, is_whole);
        }
        if is_whole {
            self.history.last_finished = Some(number);
        }
        let is_measured = is_whole && !self.visibility.is_unobserved;
        if is_measured {
            self.rows.show_step();
            self.history.step_peaks.offer(build!(StepPeak {
                step: number,
                peak: peaks.peak.allocated,
                base: peaks.start.max(self.now),
            }));
            self.history.last_step = Some(FinishedStep {
                number,
                peaks,
                end: self.now,
            });
        }
        self.log.append(Entry::StepEnded {
            step: number,
            end: self.level().into(),
            is_measured,
        });
        (self.log).end_step(self.lifetime_peak(), self.level().non_model());
        self.tags = Tags::default();
        // Another thread's step may still be open.
        let step = self.regions.leading().and_then(|info| info.step);
        self.begin_stretch(step, step.unwrap_or(number + 1));
    }

    fn keep_if_worst(&mut self) {
        let worst = self.worst_of_stretch();
        self.last_stretch_was_worst = worst.is_some();
        if let Some(worst) = worst {
            self.history.worst = Some(Arc::new(worst));
        }
    }

    fn begin_stretch(&mut self, step: Option<u64>, steps_before: u64) {
        self.rows.begin_stretch();
        self.regions.restart_outside(self.now);
        self.stretch = Stretch {
            step,
            steps_before,
            peaks: self.peaks_from_now(),
            is_observed: step.is_some() && !self.visibility.is_unobserved,
            ..Stretch::default()
        };
        self.log.append(Entry::StretchBegan {
            start: self.stretch_start(),
            was_worst: self.last_stretch_was_worst,
        });
    }
}
