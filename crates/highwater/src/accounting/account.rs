//! One tracker's figures for one device. The meter's lock guards all of them.

use super::blocks::shared::Blocks;
use super::history::{FinishedStep, History};
use super::ledger::{Ledger, Line};
use super::level::{Level, Peaks};
use super::open_regions::{OpenRegions, RegionInfo, Role};
use super::origins::{Breakdown, Origins};
use super::position::{Position, ROOT, Site, UNSCOPED};
use super::recent::Recent;
use super::rows::{Figures, Row, Rows};
use super::snapshot::Snapshot;
use super::step_peaks::StepPeak;
use super::tags::Tags;
use crate::source::probe::Reading;
use highwater_status::recording::{Region, Sample};
use highwater_status::{Kind, NamedBytes, Phase, build};
use std::sync::Arc;

/// A step, or the time between two steps.
#[derive(Debug, Default)]
struct Stretch {
    step: Option<u64>,
    steps_before: u64,
    peaks: Peaks,
    /// The highest instant of the phases that have ended: its size, parts and named memory.
    divided: Option<(u64, Breakdown, Vec<NamedBytes>)>,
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
    ledger: Ledger,
    regions: OpenRegions,
    open_steps: u32,
    stretch: Stretch,
    origins: Origins,
    rows: Rows,
    /// Each watch's lap so far, by the watch's key.
    laps: Vec<(u64, Peaks)>,
    /// The time since the recording's last sample.
    unrecorded: Option<Peaks>,
    /// Whether the stretch that ended last holds the run's worst moment.
    last_stretch_was_worst: bool,
    pub tags: Tags,
    pub recent: Recent,
    pub history: History,
    /// The number of boundaries that show the training loop at work.
    pub activity: u64,
}

impl Account {
    /// Starts the figures afresh at a probe's first reading. The ledger and the open regions stay.
    pub fn restart(&mut self, allocated: u64, blocks: Option<Arc<Blocks>>) {
        self.now = allocated;
        let now = self.level();
        self.regions.restart(now);
        self.origins.restart(blocks, now);
        let fresh = self.peaks_from_now();
        for peaks in self
            .laps
            .iter_mut()
            .map(|lap| &mut lap.1)
            .chain(&mut self.unrecorded)
        {
            *peaks = fresh;
        }
        (self.stretch.peaks, self.stretch.divided) = (fresh, None);
        (self.recent, self.history) = Default::default();
        self.recent.note_allocated(allocated);
    }

    /// Takes in a reading, whoever asked for it.
    #[inline]
    pub fn observe(&mut self, reading: Reading) {
        self.now = reading.allocated;
        self.fold(self.ledger.level(reading.peak));
        if self
            .origins
            .blocks()
            .is_some_and(|blocks| blocks.take_freed_flag())
        {
            self.unbook_freed_blocks();
        }
    }

    #[inline]
    fn fold(&mut self, peak: Level) {
        let (non_model, at) = (peak.non_model(), self.regions.position());
        self.recent.note_allocated(peak.allocated);
        self.regions.fold(&peak, non_model, at);
        self.stretch.peaks.fold(&peak, non_model, at);
        let pending = || {
            peak.model
                .total()
                .saturating_sub(self.ledger.bytes().total())
        };
        self.origins.fold(&peak, pending);
        for peaks in self
            .laps
            .iter_mut()
            .map(|lap| &mut lap.1)
            .chain(&mut self.unrecorded)
        {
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

    pub fn origins(&self) -> &Origins {
        &self.origins
    }

    pub fn rows(&self) -> &Rows {
        &self.rows
    }

    /// The open region that is named for a peak.
    pub fn leading(&self) -> Option<&RegionInfo> {
        self.regions.leading()
    }

    pub fn lifetime_peak(&self) -> u64 {
        (self.history.worst_bytes().unwrap_or(0)).max(self.stretch.peaks.peak.allocated)
    }

    pub fn last_stretch_was_worst(&self) -> bool {
        self.last_stretch_was_worst
    }

    fn peaks_from_now(&self) -> Peaks {
        Peaks::starting_at(self.level(), self.regions.position())
    }

    #[inline]
    fn unrelated_bytes(&self) -> Option<u64> {
        let blocks = self.origins.blocks().filter(|blocks| blocks.has_events());
        blocks.map(|blocks| blocks.unrelated_bytes())
    }

    /// Opens a region. Call this after a reading.
    #[inline]
    pub fn enter(&mut self, info: RegionInfo) {
        let now = self.level();
        if info.kind != Region::Scope {
            self.end_phase();
        }
        if info.kind == Region::Step {
            if self.open_steps == 0 {
                self.keep_if_worst();
                let peak = self.stretch.peaks.peak.allocated;
                self.history.outside_peak = self.history.outside_peak.max(peak);
                self.rows.show_outside();
                self.origins.begin_step(now);
                self.begin_stretch(info.step, info.step.unwrap_or(0));
                self.stretch.peaks.peak_at = info.position;
            }
            self.open_steps += 1;
        }
        self.regions.enter(info, now, self.unrelated_bytes());
        self.pass_boundary(&info, now);
    }

    /// Closes a region. Call this after a reading. The rows show the region only if it `is_whole`.
    #[inline]
    pub fn leave(&mut self, key: u64, is_whole: bool) -> Option<Ended> {
        let region = self.regions.leave(key, self.now)?;
        let figures = self
            .regions
            .figures(&region, self.now, self.unrelated_bytes());
        let RegionInfo { kind, position, .. } = region.info;
        let is_in_step = self.open_steps > 0;
        // A scope that failed outside steps would else stand in the gauges as if it had run whole.
        if is_whole || is_in_step {
            for (position, figures) in rows_of(kind, position, figures) {
                self.rows.add(position, figures, is_in_step);
            }
        }
        if kind != Region::Scope {
            self.end_phase();
        }
        if kind == Region::Step {
            self.end_step(region.info.step.unwrap_or(0), region.peaks, is_whole);
        } else if !is_in_step && (kind == Region::Phase || self.regions.is_empty()) {
            self.rows.show_outside();
        }
        self.pass_boundary(&region.info, self.level());
        Some(Ended {
            peaks: region.peaks,
            is_estimate: figures.is_estimate,
        })
    }

    #[inline]
    fn pass_boundary(&mut self, info: &RegionInfo, now: Level) {
        // A thread that polls in a scope must not hide that the training loop hangs.
        self.activity += u64::from(info.role != Role::Unrelated || !self.origins.has_stepped());
        let leading = self.regions.leading();
        let position = leading.map(|info| info.position).unwrap_or_default();
        if let Some(blocks) = self.origins.blocks() {
            let is_in_step = leading.is_some_and(|info| info.step.is_some());
            blocks.pass_boundary(Site::new(position, is_in_step));
        }
        match info.kind {
            Region::Scope => self.origins.pass_boundary(now),
            _ => self.origins.begin_phase(position.phase, now),
        }
    }

    fn end_phase(&mut self) {
        let ended = self.origins.end_phase(self.level());
        self.history.end_phase(self.origins.phase(), &ended);
        let bytes = ended.peak.allocated;
        if (self.stretch.divided.as_ref()).is_none_or(|(highest, ..)| bytes > *highest) {
            let named = self.ledger.named().cloned().collect();
            self.stretch.divided = Some((bytes, ended.at_peak, named));
        }
    }

    fn end_step(&mut self, number: u64, peaks: Peaks, is_whole: bool) {
        let now = self.level();
        self.open_steps -= 1;
        self.keep_if_worst();
        if is_whole {
            self.rows.show_step();
            self.history.step_peaks.offer(StepPeak {
                step: number,
                peak: peaks.peak.allocated,
                base: peaks.start.max(self.now),
            });
            let divided = self.stretch.divided.as_ref();
            self.history.last_step = Some(FinishedStep {
                number,
                peaks,
                peak_origins: divided
                    .map(|(_, parts, _)| parts.origins)
                    .unwrap_or_default(),
                end: self.now,
            });
        }
        let origins = self.origins.divide_now(now).origins;
        self.history.end_step(number, &origins);
        self.origins.end_step(number, now);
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
            divided: None,
        };
    }

    /// The run's worst moment so far.
    pub fn worst(&self) -> Option<Arc<Snapshot>> {
        (self.worst_of_stretch().map(Arc::new)).or_else(|| self.history.worst.clone())
    }

    /// The running stretch's peak, if it is higher than all before it.
    fn worst_of_stretch(&self) -> Option<Snapshot> {
        let Peaks { peak, peak_at, .. } = self.stretch.peaks;
        if self.history.worst_bytes() >= Some(peak.allocated) {
            return None;
        }
        let mut snapshot = self.snapshot(peak, Breakdown::default());
        snapshot.position = peak_at;
        match &self.stretch.divided {
            Some((bytes, breakdown, named)) if *bytes >= peak.allocated => {
                (snapshot.breakdown, snapshot.named) = (*breakdown, named.clone());
            }
            _ => snapshot.breakdown = self.origins.phase_so_far(self.level()).at_peak,
        }
        Some(snapshot)
    }

    /// The present moment.
    pub fn snapshot_now(&self) -> Snapshot {
        self.snapshot(self.level(), self.origins.divide_now(self.level()))
    }

    /// The highest moment since the last boundary. By the time that an error reaches a boundary,
    /// the failing code has dropped its locals, so the present moment would be too low.
    pub fn snapshot_of_failure(&self) -> Snapshot {
        let (level, breakdown) = self.origins.boundary_peak();
        Snapshot {
            refusal: self.origins.refusal(),
            ..self.snapshot_at(level.allocated, level, breakdown)
        }
    }

    fn snapshot(&self, level: Level, breakdown: Breakdown) -> Snapshot {
        self.snapshot_at(self.now, level, breakdown)
    }

    /// The figures of the open regions end at `end` bytes.
    fn snapshot_at(&self, end: u64, level: Level, breakdown: Breakdown) -> Snapshot {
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
        }
    }

    pub fn line_named(&mut self, name: &str) -> Option<Line> {
        self.ledger.line_named(name)
    }

    /// Call this after a reading, and before an allocation or free of model data.
    pub fn begin_change(&mut self, kind: Kind) {
        self.ledger.begin_change(kind, self.now);
        self.tell_table_of_change(true);
    }

    fn tell_table_of_change(&self, is_under_way: bool) {
        if let Some(mut table) = self.origins.blocks().and_then(|blocks| blocks.table()) {
            table.is_in_ledger_change = is_under_way;
        }
    }

    /// Call this with the reading from after the allocation or free, in place of `observe`.
    pub fn end_change(&mut self, line: Line, bytes: i64, reading: Option<Reading>) {
        let is_outermost = self.ledger.end_change();
        self.tell_table_of_change(!is_outermost);
        // The peak in between held the bytes that came or went.
        if bytes > 0 || !is_outermost {
            self.book(line, bytes);
            reading
                .into_iter()
                .for_each(|reading| self.observe(reading));
        } else {
            reading
                .into_iter()
                .for_each(|reading| self.observe(reading));
            self.reclassify(line, bytes);
        }
    }

    /// Books memory that exists already, or stays. Call this after a reading.
    pub fn reclassify(&mut self, line: Line, bytes: i64) {
        if let Some(mut table) = self.origins.table().filter(|_| bytes > 0) {
            table.note_booked(bytes.unsigned_abs());
        }
        self.book(line, bytes);
        self.fold(self.level());
    }

    fn book(&mut self, line: Line, bytes: i64) {
        self.ledger.book(line, bytes);
        self.origins.book(line.kind, bytes);
    }

    /// Counts a block toward `line` until it is freed, or toward none. Call this after a reading.
    /// Returns false if the block's life can't be followed.
    pub fn mark_block(&mut self, address: u64, bytes: u64, line: Option<Line>) -> bool {
        let Some(mut table) = self.origins.table() else {
            return false;
        };
        let entry = match line {
            Some(line) => table.mark(address, bytes, line),
            None => table.unmark(address).map(|(old, bytes)| (Some(old), bytes)),
        };
        drop(table);
        if let Some((old, bytes)) = entry {
            let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
            for (line, bytes) in [(old, -bytes), (line, bytes)] {
                line.into_iter()
                    .for_each(|line| self.ledger.book(line, bytes));
            }
            self.fold(self.level());
        }
        entry.is_some()
    }

    #[cold]
    fn unbook_freed_blocks(&mut self) {
        if let Some(mut table) = self.origins.table() {
            for (line, bytes) in table.take_freed() {
                self.ledger
                    .book(line, -i64::try_from(bytes).unwrap_or(i64::MAX));
            }
        }
        self.fold(self.level());
    }

    /// Ends a watch's lap, if it has one, and starts the next.
    pub fn lap(&mut self, watch: u64) -> Peaks {
        let fresh = self.peaks_from_now();
        match self.laps.iter_mut().find(|lap| lap.0 == watch) {
            Some((_, peaks)) => std::mem::replace(peaks, fresh),
            None => {
                self.laps.push((watch, fresh));
                fresh
            }
        }
    }

    pub fn unwatch(&mut self, watch: u64) {
        self.laps.retain(|lap| lap.0 != watch);
    }

    /// The recording's next sample. Call this after a reading, and before `enter` or `leave`. A
    /// step's first sample doesn't look back.
    pub fn sample(&mut self, looks_back: bool) -> Sample {
        let (now, fresh) = (self.level(), self.peaks_from_now());
        let since = self.unrecorded.replace(fresh).filter(|_| looks_back);
        let peak = since.unwrap_or(fresh).peak;
        let breakdown = match self.origins.boundary_peak() {
            (highest, breakdown)
                if highest.allocated == peak.allocated && highest.model == peak.model =>
            {
                breakdown
            }
            _ => self.origins.divide_now(peak),
        };
        let model = now.capped_model();
        build!(Sample {
            allocated: self.now,
            model,
            peak: peak.allocated,
            peak_model: Some(peak.capped_model()).filter(|at_peak| *at_peak != model),
            peak_origins: Some(breakdown.origins),
        })
    }
}

fn unscoped(phase: Phase) -> Position {
    Position {
        scope: UNSCOPED,
        phase,
    }
}

/// The rows that a region counts toward.
#[inline]
fn rows_of(
    kind: Region,
    position: Position,
    figures: Figures,
) -> impl Iterator<Item = (Position, Figures)> {
    let whole = (kind != Region::Step).then(|| match kind {
        Region::Scope => position,
        _ => Position {
            scope: ROOT,
            ..position
        },
    });
    let second = match kind {
        // Nobody has to open the phase `other`: its scopes make it up.
        Region::Scope => (position.phase == Phase::Other).then_some((
            Position {
                scope: ROOT,
                ..position
            },
            figures,
        )),
        _ => (figures.own_growth > 0 || figures.own_retained != 0)
            .then(|| (unscoped(position.phase), figures.own_share())),
    };
    whole
        .map(|position| (position, figures))
        .into_iter()
        .chain(second)
}
