//! One pass over a recording. Its memory grows with the names, chunks and steps, not the events.

mod conclusion;
mod history;
mod regions;
mod rows;
mod stage;

use super::input::Recording;
use super::run::Run;
use crate::summary::{Device, Ending, Summary};
use crate::text::count;
use anyhow::Result;
use conclusion::{TrainersAccount, conclude};
use highwater_status::recording::{self, Chunk, ChunkOp, Event};
use highwater_status::{Observed, Place, build};
use regions::Regions;
use std::collections::HashSet;

/// Reads a whole recording. The details of step `wanted` are kept as the summary's latest step.
pub fn replay(mut recording: Recording, wanted: Option<u64>) -> Result<Run> {
    let mut summary = Summary::of_header(recording.header());
    let mut regions = Regions::default();
    regions.wanted = wanted;
    let mut account = TrainersAccount::default();
    let mut chunk_ids = HashSet::new();
    while let Some(event) = recording.next_event()? {
        match event {
            Event::Device(device) => {
                if summary
                    .device
                    .as_ref()
                    .is_some_and(|it| it.name != device.device)
                {
                    (account.worst, account.failure) = (None, None);
                    // Loading often begins on the host, before the trainer finds its GPU.
                    if regions.start_afresh() {
                        let name = device.device;
                        summary.notes =
                            vec![format!("Steps from before {name} was used are left out.")];
                    }
                }
                summary.device = Some(describe(device));
            }
            Event::Name(name) => regions.names.add(name),
            Event::Enter(enter) => regions.enter(&enter, &recording.name)?,
            Event::Leave(leave) => regions.leave(&leave),
            Event::EnterOutside(enter) => {
                regions.go_outside_steps(enter.step);
                regions.enter(&enter, &recording.name)?;
            }
            Event::LeaveOutside(leave) => {
                regions.go_outside_steps(leave.step);
                regions.leave(&leave);
            }
            Event::Ledger(ledger) | Event::LedgerOutside(ledger) => {
                regions.sample(ledger.t, Some(&ledger.memory), None);
            }
            Event::Chunk(chunk) => {
                count_chunk(&mut summary, &mut chunk_ids, &chunk);
                regions.chunk(&chunk);
            }
            Event::Dropped(events) => {
                summary.dropped_events = summary.dropped_events.saturating_add(events);
                regions.note_gap();
            }
            Event::OmittedOutside(events) => regions.omitted = events,
            Event::Worst(worst) => account.worst = Some(worst),
            Event::Failure(failure) => account.failure = Some(failure),
            Event::Totals(totals) => account.totals = Some(totals),
            Event::End(exit) => summary.exit = Some(Ending::from(&exit)),
            _ => {}
        }
    }
    summary.cut_short = recording.is_cut_short();
    note_what_is_missing(&mut summary, &mut regions);
    regions.close(None);
    Ok(conclude(summary, regions, account))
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

fn note_what_is_missing(summary: &mut Summary, regions: &mut Regions) {
    if summary.cut_short {
        let at = regions.running().map(|at| at.suffix()).unwrap_or_default();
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
        regions.steps_overlap = false;
    }
    if regions.steps_overlap {
        let note = "Threads ran steps at once on one tracker, so the figures of steps and scopes \
                    are mixed up. Give each thread a tracker of its own.";
        summary.notes.push(note.into());
    }
}
