//! A run from one pass over a recording. Its memory grows with the names, chunks and steps, and not
//! with the events.
//!
//! What the trainer wrote about the whole run wins over the events, because it covers the steps
//! that the recording leaves out. A recording of the first release has none of that, and one that
//! is cut short may go on past it.

use super::Run;
use crate::fold::{Fold, TooManyOpen};
use crate::summary::{
    BLIND, Device, Ending, Failure, Finding, LatestStep, Moment, Position, Summary, Tables,
};
use crate::words::text::count;
use highwater_status::evidence::Evidence;
use highwater_status::recording::{self, Chunk, ChunkOp, Event, Header, Totals};
use highwater_status::{ExitReason, Observed, Place, build};
use std::collections::HashSet;

/// A recording that is being read.
#[derive(Default)]
pub struct Recorded {
    summary: Summary,
    fold: Fold,
    chunk_ids: HashSet<u64>,
    /// The last line of each kind in which the trainer tells of the whole run.
    worst: Option<Box<highwater_status::Moment>>,
    failure: Option<Box<highwater_status::Failure>>,
    totals: Option<Box<Totals>>,
    /// The last whole evidence file, and the pieces of the next.
    evidence: String,
    pieces: String,
}

impl Recorded {
    /// Begins a recording. The step that is `wanted` is kept as the summary's latest step.
    pub fn new(header: &Header, wanted: Option<u64>) -> Self {
        Self {
            summary: Summary::of_header(header),
            fold: Fold::new(wanted),
            ..Self::default()
        }
    }

    /// Takes the next event.
    pub fn add(&mut self, event: Event) -> Result<(), TooManyOpen> {
        let Self { summary, fold, .. } = self;
        match event {
            Event::Device(device) => {
                let name = device.device;
                if summary.device.as_ref().is_some_and(|it| it.name != name) {
                    (self.worst, self.failure) = (None, None);
                    // Loading often begins on the host, before the trainer finds its GPU.
                    if fold.start_afresh() {
                        summary.notes =
                            vec![format!("Steps from before {name} was used are left out.")];
                    }
                }
                summary.device = Some(describe(device));
            }
            Event::Name(name) => fold.names.add(name),
            Event::Enter(enter) => {
                if enter.outside {
                    fold.go_outside_steps(enter.step);
                }
                fold.enter(&enter)?;
            }
            Event::Leave(leave) => {
                if leave.outside {
                    fold.go_outside_steps(leave.step);
                }
                fold.leave(&leave);
            }
            Event::Ledger(ledger) => {
                fold.sample(ledger.t, Some(&ledger.memory), None);
            }
            Event::Chunk(chunk) => {
                count_chunk(summary, &mut self.chunk_ids, &chunk);
                fold.chunk(&chunk);
            }
            Event::Dropped(events) => {
                summary.dropped_events = summary.dropped_events.saturating_add(events);
                fold.note_gap();
            }
            Event::OmittedOutside(events) => fold.omitted = events,
            Event::Worst(worst) => self.worst = Some(worst),
            Event::Failure(failure) => self.failure = Some(failure),
            Event::Totals(totals) => self.totals = Some(totals),
            Event::Evidence(piece) => {
                if self.pieces.len() as u64 <= Evidence::MAX_BYTES {
                    self.pieces += &piece.text;
                }
                if piece.left == 0 {
                    self.evidence = std::mem::take(&mut self.pieces);
                }
            }
            Event::End(exit) => summary.exit = Some(Ending::from(&exit)),
            _ => {}
        }
        Ok(())
    }

    /// The run, once the events have run out.
    pub fn finish(mut self) -> Run {
        self.summary.cut_short = self.summary.exit.is_none();
        note_what_is_missing(&mut self.summary, &mut self.fold);
        self.fold.close(None);
        self.add_failures();
        self.add_peak();
        let Self {
            mut summary,
            fold,
            totals,
            evidence,
            ..
        } = self;
        summary.tells_of_whole_run = totals.is_some();
        // In a file that is cut short, the totals may be older than the last steps.
        summary.finished_steps =
            (totals.as_ref().filter(|_| !summary.cut_short)).map(|it| it.steps);
        let totals = totals.unwrap_or_default();
        summary.findings = Finding::list(&totals.findings);
        if let Some(device) = &mut summary.device {
            device.observed = totals.observed.or(device.observed.take());
        }
        summary.resident = totals.resident_peak;
        summary.choose_card(totals.card);
        summary.add_notes(&totals.notes);
        if summary.highest_bytes == Some(0) {
            summary.notes.push(BLIND.into());
        }
        let mut highest = fold.history.highest_rows(&fold.names);
        highest.add_whole_run(&summary, &totals.phases);
        let mut run = Run {
            summary,
            highest,
            steps_overlap: fold.steps_overlap,
            evidence: Evidence::from_json_lines(evidence.as_bytes()).ok(),
            ..Run::default()
        };
        run.add_timelines(fold);
        run
    }

    /// The tables that the trainer wrote for a moment, with the rows that had no room in its line.
    fn completed(&self, mut tables: Tables) -> Tables {
        if let Some(stretch) = self.fold.history.find(tables.stretch) {
            tables.complete_from(stretch.rows.tables(&self.fold.names, Position::default()));
        }
        tables
    }

    fn add_failures(&mut self) {
        let Fold { history, names, .. } = &self.fold;
        let replayed = |ending: &Ending, details: Option<(Moment, Tables)>| {
            let (moment, tables) = details.unzip();
            Failure {
                moment,
                tables,
                ..Failure::from(ending.clone())
            }
        };
        let written = self.failure.as_deref().map(Failure::from);
        let written = written.map(|failure| Failure {
            tables: failure.tables.map(|tables| self.completed(tables)),
            ..failure
        });
        let last = written.or_else(|| {
            let stretch = history.failed.as_ref();
            let details = stretch.and_then(|it| Some(it.describe(it.timeline.failure?, names)));
            Some(replayed(self.fold.failure.as_ref()?, details))
        });
        // A job that aborts leaves its step open, and no region tells of a failure.
        let is_untold = |exit: &&Ending| last.as_ref().is_none_or(|it| !it.ending.is_same_as(exit));
        let aborted = self.summary.bad_exit().filter(is_untold).and_then(|exit| {
            let stretch = history.unfinished.as_ref()?;
            let (mut moment, mut tables) = stretch.describe(stretch.latest?, names);
            (moment.at, tables.marked) = (exit.at.clone(), exit.at.clone());
            Some(replayed(exit, Some((moment, tables))))
        });
        let summary = &mut self.summary;
        summary.failure = aborted.or(last);
        let failed = summary.failure.iter().map(|failure| &failure.ending);
        let mut endings = failed.chain(&self.fold.out_of_memory);
        summary.out_of_memory = endings
            .find(|it| it.reason == ExitReason::OutOfMemory)
            .cloned();
        summary.join_exit_and_failure();
    }

    /// Takes the steps, and the highest moment that the file knows of.
    fn add_peak(&mut self) {
        let Fold { history, names, .. } = &self.fold;
        let written = (self.worst.as_deref()).map(|worst| {
            (
                Moment::from(worst),
                self.completed(Tables::of_moment(worst)),
            )
        });
        let replayed = (history.highest.as_ref()).and_then(|it| it.describe_peak(names));
        let failed = self.summary.failure.clone();
        let failed = failed.and_then(|it| it.moment.filter(|it| !it.at_least).zip(it.tables));
        let unrecorded = history.highest_unrecorded.clone();
        let unrecorded = unrecorded.map(|moment| (moment, Tables::default()));
        let latest = history.wanted.as_ref().or(history.latest_step.as_ref());
        let latest = latest.and_then(|step| step.describe_peak(names));

        let summary = &mut self.summary;
        summary.set_steps(history.steps.clone());
        summary.tables = latest.as_ref().map(|it| it.1.clone()).unwrap_or_default();
        summary.latest_step = latest.map(|(peak, tables)| LatestStep { peak, tables });
        summary.take_highest(
            [written, replayed, failed, unrecorded]
                .into_iter()
                .flatten()
                .collect(),
        );
    }
}

fn describe(device: recording::Device) -> Device {
    Device {
        name: device.device,
        uuid: device.uuid,
        probe: device.probe,
        sampled: device.sampled,
        observed: (device.observed_at).map(|at| build!(Observed { at })),
        capacity_bytes: device.capacity,
    }
}

fn count_chunk(summary: &mut Summary, seen: &mut HashSet<u64>, chunk: &Chunk) {
    let chunks = summary.chunks.get_or_insert_default();
    if seen.insert(chunk.id) {
        chunks.count += 1;
        chunks.bytes = chunks.bytes.saturating_add(chunk.bytes);
    }
    let traffic = match (chunk.op, chunk.place) {
        (ChunkOp::Move, Place::Device) => &mut chunks.to_device,
        (ChunkOp::Move, Place::Host) => &mut chunks.to_host,
        _ => return,
    };
    let copied = chunk.copied.unwrap_or(chunk.bytes);
    traffic.bytes = traffic.bytes.saturating_add(copied);
    traffic.seconds += chunk.duration as f64 / 1e9;
}

fn note_what_is_missing(summary: &mut Summary, fold: &mut Fold) {
    if summary.cut_short {
        let at = fold.running().map(|at| at.suffix()).unwrap_or_default();
        summary.notes.push(format!(
            "The recording is cut short{at}: the trainer was killed or still runs, or the file \
             wasn't copied whole. All before the cut is shown. The trainer's folder in the status \
             directory tells how it ended."
        ));
    }
    if summary.dropped_events > 0 {
        summary.notes.push(format!(
            "The trainer's buffer was full, and it dropped {}. Scopes may be missing, and a peak \
             may be counted toward a neighbouring scope. Record fewer steps or scopes.",
            count(summary.dropped_events, "event")
        ));
        // With events missing, a step may only seem to be open.
        fold.steps_overlap = false;
    }
    if fold.steps_overlap {
        let note = "Threads ran steps at once on one tracker, so the figures of steps and scopes \
                    are mixed up. Give each thread a tracker of its own.";
        summary.notes.push(note.into());
    }
}
