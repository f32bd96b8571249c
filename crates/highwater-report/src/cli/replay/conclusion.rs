//! Joins the replayed events with what the trainer wrote about the whole run.
//!
//! The trainer's own account wins, because it covers the steps that the recording leaves out. A
//! recording of the first release has none, and one that is cut short may go on past it.

use super::history::History;
use super::regions::Regions;
use crate::cli::nesting::Names;
use crate::cli::picture::{Mark, Picture};
use crate::cli::run::Run;
use crate::summary::{
    BLIND, Ending, Failure, Finding, LatestStep, Moment, Position, Stage, Summary, Tables,
    rise_per_step,
};
use highwater_status::ExitReason;
use highwater_status::recording::Totals;

/// The last line of each kind in which the trainer tells of the whole run.
#[derive(Default)]
pub struct TrainersAccount {
    pub worst: Option<Box<highwater_status::Moment>>,
    pub failure: Option<Box<highwater_status::Failure>>,
    pub totals: Option<Box<Totals>>,
}

pub fn conclude(mut summary: Summary, regions: Regions, account: TrainersAccount) -> Run {
    let (history, names) = (&regions.history, &regions.names);
    summary.steps.clone_from(&history.steps);
    summary.baseline_rise_bytes_per_step = rise_per_step(&summary.steps);
    summary.failure = failure(&summary, &regions, &account);
    let failed = summary.failure.iter().map(|failure| &failure.ending);
    let mut endings = failed.chain(&regions.out_of_memory);
    summary.out_of_memory = endings
        .find(|it| it.reason == ExitReason::OutOfMemory)
        .cloned();
    summary.join_exit_and_failure();

    let latest = history.wanted.as_ref().or(history.latest_step.as_ref());
    let latest = latest.and_then(|step| step.describe_peak(names));
    summary.latest_step = latest.map(|(peak, tables)| LatestStep { peak, tables });
    if let Some((peak, tables)) = peak(&summary, history, names, &account) {
        let fallback = summary.latest_step.as_ref().filter(|_| tables.is_empty());
        summary.tables = fallback.map_or(tables, |latest| latest.tables.clone());
        summary.highest_bytes = Some(peak.bytes);
        summary.peak = Some(peak);
    }

    summary.tells_of_whole_run = account.totals.is_some();
    // In a file that is cut short, the totals may be older than the last steps.
    let final_totals = account.totals.as_ref().filter(|_| !summary.cut_short);
    summary.finished_steps = final_totals.map(|totals| totals.steps);
    let totals = account.totals.unwrap_or_default();
    summary.findings = Finding::list(&totals.findings);
    if let Some(device) = summary
        .device
        .as_mut()
        .filter(|_| totals.observed.is_some())
    {
        device.observed.clone_from(&totals.observed);
    }
    summary.add_notes(&totals.notes);
    if summary.highest_bytes == Some(0) {
        summary.notes.push(BLIND.into());
    }
    let mut highest = history.highest_rows(names);
    highest.add_whole_run(&summary, &totals.phases);
    Run {
        pictures: pictures(&summary, history, names),
        summary,
        highest,
        steps_overlap: regions.steps_overlap,
        names: regions.names,
        ..Run::default()
    }
}

/// The tables that the trainer wrote for a moment, with the rows that had no room in its line.
fn completed(mut tables: Tables, history: &History, names: &Names) -> Tables {
    if let Some(stage) = history.find(tables.stage) {
        tables.complete_from(stage.rows.tables(names, Position::default()));
    }
    tables
}

fn failure(summary: &Summary, regions: &Regions, account: &TrainersAccount) -> Option<Failure> {
    let (history, names) = (&regions.history, &regions.names);
    let replayed = |ending: &Ending, details: Option<(Moment, Tables)>| {
        let (moment, tables) = details.unzip();
        Failure {
            moment,
            tables,
            ..Failure::from(ending.clone())
        }
    };
    let written = account.failure.as_deref().map(Failure::from);
    let written = written.map(|failure| Failure {
        tables: (failure.tables).map(|tables| completed(tables, history, names)),
        ..failure
    });
    let last = written.or_else(|| {
        let ending = regions.failure.as_ref()?;
        let stage = history.failed.as_ref();
        let details = stage.and_then(|it| Some(it.describe(it.picture.failure?, names)));
        Some(replayed(ending, details))
    });
    // A job that aborts leaves its step open, and no region tells of a failure.
    let is_untold = |exit: &&Ending| last.as_ref().is_none_or(|it| !it.ending.is_same_as(exit));
    let aborted = summary.bad_exit().filter(is_untold).and_then(|exit| {
        let stage = history.unfinished.as_ref()?;
        let (mut moment, mut tables) = stage.describe(stage.latest?, names);
        (moment.at, tables.marked) = (exit.at.clone(), exit.at.clone());
        Some(replayed(exit, Some((moment, tables))))
    });
    aborted.or(last)
}

/// The highest moment that the file knows of, and the tables of its stage.
fn peak(
    summary: &Summary,
    history: &History,
    names: &Names,
    account: &TrainersAccount,
) -> Option<(Moment, Tables)> {
    let written = account.worst.as_deref().map(|worst| {
        let tables = completed(Tables::of_moment(worst), history, names);
        (Moment::from(worst), tables)
    });
    let replayed = history
        .highest
        .as_ref()
        .and_then(|it| it.describe_peak(names));
    let failed = summary
        .failure
        .clone()
        .and_then(|it| it.moment.filter(|it| !it.at_least).zip(it.tables));
    let unrecorded = history.highest_unrecorded.clone();
    let unrecorded = unrecorded.map(|moment| (moment, Tables::default()));
    // Of equal moments the first is taken, since it has the most detail.
    let candidates = [written, replayed, failed, unrecorded]
        .into_iter()
        .flatten();
    candidates.rev().max_by_key(|(moment, _)| moment.bytes)
}

/// Charts of the failure, of the peak, and of the latest step unless the peak's is a step's.
fn pictures(summary: &Summary, history: &History, names: &Names) -> Vec<Picture> {
    let peak = summary.peak.as_ref();
    let at_peak = peak.and_then(|peak| history.find(peak.at.stage));
    let is_step = at_peak.is_some_and(|stage| stage.picture.stage.step.is_some());
    let chosen = match &history.wanted {
        Some(wanted) => vec![Some(&**wanted)],
        None => vec![
            at_peak,
            history.failed.as_deref(),
            history.unfinished.as_deref(),
            history.latest_step.as_deref().filter(|_| !is_step),
        ],
    };
    let mut drawn: Vec<Stage> = Vec::new();
    let mut pictures = Vec::new();
    for stage in chosen.into_iter().flatten() {
        if stage.picture.peak.is_some() && !drawn.contains(&stage.picture.stage) {
            drawn.push(stage.picture.stage);
            let mut picture = stage.picture.to_drawable();
            let died_here = |exit: &Ending| {
                let at = |mark: &Mark| names.position(picture.stage, mark.key) == exit.at;
                stage.latest.filter(at)
            };
            picture.failure = picture.failure.or(summary.bad_exit().and_then(died_here));
            pictures.push(picture);
        }
    }
    pictures
}
