//! `show --watch`: follows one run until it ends.
//!
//! It reads only the statuses, so that it costs the node little. It hides no cursor and keeps the
//! usual screen, so Ctrl-C or a lost connection leaves nothing to repair.

use super::head;
use crate::cli::input::Input;
use crate::cli::load::device_index;
use crate::cli::output;
use crate::cli::selection::{Reach, Selection};
use crate::cli::whole_run::{Focus, WholeRun};
use anyhow::{Context, Result};
use highwater_analysis::ranks::{self, RankSet};
use highwater_analysis::run::Run;
use highwater_analysis::summary::{Position, Stretch};
use highwater_analysis::words::names;
use highwater_analysis::words::text::{age, bytes, date};
use highwater_status::{Status, unix_now};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);
/// A pipe gets a frame this often, and at once when a rank comes, ends or has a new fault.
const PIPE_PERIOD: Duration = Duration::from_secs(10);
/// A trainer writes every second, so a status this old belongs to a stopped or hung process.
const SILENT_SECONDS: f64 = 15.0;

type Rank<'a> = (&'a Status, Run);

/// Ends with the same output as a plain `show`. A terminal's height limits the ranks that are listed
/// until then, and in a pipe `top` does.
pub fn follow(out: &mut dyn Write, file: Option<&Path>, focus: Focus, top: usize) -> Result<()> {
    let first = match file {
        Some(_) => Selection::open(file, Reach::default())?,
        None => next_run(out)?,
    };
    let folder = folder_of(&first).with_context(|| {
        let name = &first.name;
        format!(
            "{name}: --watch needs a trainer's folder or a status directory, and no single file"
        )
    })?;
    let (mut drawn_rows, mut printed) = (0, None::<(Instant, _)>);
    loop {
        let began = Instant::now();
        let selection = Selection::open(Some(&folder), Reach::ALL_RANKS)?;
        let ranks = in_brief(&selection, focus);
        let screen = screen_rows();
        if screen.is_some() && drawn_rows > 0 {
            // This goes up to the last frame's first row, and erases from there.
            write!(out, "\x1b[{drawn_rows}F\x1b[J")?;
        }
        if has_ended(&selection) {
            return super::write(out, &WholeRun::load(selection, focus)?.for_reading(), top);
        }
        let news = news(&ranks);
        let is_told = |(at, told): &(Instant, _)| *told == news && at.elapsed() < PIPE_PERIOD;
        if let Some(rows) = screen {
            drawn_rows = draw(out, &frame(&ranks, focus, rows / 2)?, rows)?;
        } else if !printed.as_ref().is_some_and(is_told) {
            writeln!(out, "{}", frame(&ranks, focus, top)?)?;
            printed = Some((began, news));
        }
        out.flush()?;
        pause(began);
    }
}

/// Thousands of statuses take a while to read, and must not cost more than a tenth of a core.
fn pause(reading_began: Instant) {
    sleep(PERIOD.max(reading_began.elapsed() * 9));
}

/// The latest run if it still runs, and otherwise the next one that starts.
fn next_run(out: &mut dyn Write) -> Result<Selection> {
    let latest = || Selection::open(None, Reach::default()).ok();
    let over = match latest() {
        Some(run) if !has_ended(&run) => return Ok(run),
        over => over.as_ref().and_then(folder_of),
    };
    writeln!(out, "No run is under way. Waiting for the next one.")?;
    out.flush()?;
    loop {
        let began = Instant::now();
        if let Some(run) = latest().filter(|run| folder_of(run) != over) {
            return Ok(run);
        }
        pause(began);
    }
}

fn folder_of(selection: &Selection) -> Option<PathBuf> {
    selection.inputs.first()?.folder.clone()
}

fn has_ended(selection: &Selection) -> bool {
    let mut statuses = selection.inputs.iter().filter_map(Input::status);
    statuses.all(|status| status.exit.is_some())
}

fn in_brief(selection: &Selection, focus: Focus) -> Vec<Rank<'_>> {
    let statuses = selection.inputs.iter().filter_map(Input::status);
    let run = |it: &Status| Run::of_status(it.clone(), None, device_index(it, focus.device), None);
    let mut ranks: Vec<_> = statuses.map(|it| (it, run(it).with_all_faults())).collect();
    ranks::sort_worst_first(&mut ranks, |rank| &rank.1);
    ranks
}

fn faults(run: &Run) -> BTreeSet<String> {
    let faults = run.summary.findings.iter().filter(|it| it.is_fault());
    faults.map(|it| names::finding(it.kind)).collect()
}

/// What a reader of a pipe must not wait for.
fn news(ranks: &[Rank<'_>]) -> BTreeSet<(String, bool, BTreeSet<String>)> {
    let news =
        |(status, run): &Rank<'_>| (status.trainer.clone(), status.exit.is_some(), faults(run));
    ranks.iter().map(news).collect()
}

/// A row for each of the `top` worst ranks, and then the first lines of `show` for the one in focus.
fn frame(ranks: &[Rank<'_>], focus: Focus, top: usize) -> Result<String> {
    let mut out = Vec::new();
    let runs: Vec<_> = ranks.iter().map(|rank| &rank.1).collect();
    let shown = (runs.iter().find(|run| Some(run.summary.rank) == focus.rank)).unwrap_or(&runs[0]);
    let time = date(unix_now()).unwrap_or_default();
    output::labelled(
        &mut out,
        "Watch",
        &format!("{}, at {time}", shown.summary.title()),
    )?;
    writeln!(
        out,
        "    rank    steps         now        peak    headroom  state"
    )?;
    let (listed, rest) = ranks.split_at(top.min(ranks.len()));
    let mut listed: Vec<_> = listed.iter().collect();
    // In the order of their peaks, the rows would jump about.
    listed.sort_by_key(|(status, _)| status.rank);
    for (status, run) in listed {
        let summary = &run.summary;
        let device = (summary.device.as_ref()).and_then(|it| status.device(it.name));
        let running = device.filter(|_| status.exit.is_none());
        let [now, peak, headroom] = [
            running.and_then(|it| it.allocated),
            summary.highest_bytes,
            running.and_then(|it| it.headroom),
        ]
        .map(|size| size.map_or("-".into(), bytes));
        let (rank, steps, state) = (status.rank, status.steps, state(status, run));
        writeln!(
            out,
            "  {rank:>6}  {steps:>7}  {now:>10}  {peak:>10}  {headroom:>10}  {state}"
        )?;
    }
    let rest: RankSet = rest.iter().map(|(status, _)| status.rank).collect();
    for (ranks, text) in [
        (rest, "no worse than these"),
        (ranks::missing(&runs), "no status here"),
    ] {
        if ranks.count() > 0 {
            writeln!(out, "  {ranks}: {text}")?;
        }
    }
    writeln!(out)?;
    let headline = ranks::headline(&runs).map(|text| ("Ranks", text));
    let is_telling =
        |(label, _): &(&str, String)| *label != "Ended" || shown.summary.exit.is_some();
    for (label, text) in (headline.into_iter().chain(head::lines(shown, None))).filter(is_telling) {
        output::labelled(&mut out, label, &text)?;
    }
    Ok(String::from_utf8(out)?)
}

/// A rank's faults, and how it ended or what it is doing.
fn state(status: &Status, run: &Run) -> String {
    let silent = unix_now() - status.written_at;
    let place = Position::new(Stretch::default(), status.running.as_ref()).name();
    let doing = match &run.summary.exit {
        Some(exit) => exit.verdict(),
        None if silent > SILENT_SECONDS => format!("no word for {}", age(silent)),
        None => place.map_or("running".into(), |place| format!("in {place}")),
    };
    Vec::from_iter(faults(run).into_iter().chain([doing])).join("; ")
}

/// The terminal's height, unless the output is no terminal or can't move its cursor.
fn screen_rows() -> Option<usize> {
    let rows = rustix::termios::tcgetwinsize(io::stdout()).ok()?.ws_row;
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    (rows > 1 && !is_dumb).then_some(rows.into())
}

/// Writes as much of the frame as fits without scrolling, and returns the rows that it took.
fn draw(out: &mut dyn Write, frame: &str, screen_rows: usize) -> Result<usize> {
    let rows: Vec<_> = frame.lines().take(screen_rows - 1).collect();
    // With its wrapping turned off, the terminal cuts a long row at the edge.
    write!(out, "\x1b[?7l{}\n\x1b[?7h", rows.join("\n"))?;
    Ok(rows.len())
}
