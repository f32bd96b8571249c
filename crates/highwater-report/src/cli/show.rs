//! `show`: a summary for the terminal.

mod head;
mod ranks;
mod tables;
pub mod watch;

use super::output;
use super::whole_run::WholeRun;
use anyhow::Result;
use highwater_analysis::summary::{Failure, Moment, Share, Summary, Tables};
use highwater_analysis::words::text::bytes;
use std::io::Write;

/// A failed step lists at least this many of its scopes, so that a model's layers all fit.
const MIN_PROGRESS_ROWS: usize = 40;

pub fn write(out: &mut dyn Write, whole: &WholeRun, top: usize) -> Result<()> {
    let run = whole.run();
    let summary = &run.summary;
    let headline = whole.headline().map(|text| ("Ranks", text));
    for (label, text) in headline
        .into_iter()
        .chain(head::lines(run, whole.folder().as_deref()))
    {
        output::labelled(out, label, &text)?;
    }
    ranks::table(out, &whole.rows(), top)?;
    let death = summary.fatal_failure().filter(|it| it.moment.is_some());
    if let Some(failure) = death {
        write_failure(out, summary, failure, top)?;
    }
    if let Some(peak) = summary.peak.as_ref().filter(|_| !summary.failed_at_peak()) {
        tables::moment(out, "The peak", peak)?;
    }
    let latest = summary.contrasting_step();
    if let Some(latest) = latest.filter(|_| summary.peak.iter().any(|it| it.parts.is_none())) {
        let title = format!("The peak{}", latest.peak.at.stretch.suffix());
        tables::moment(out, &title, &latest.peak)?;
    }
    if let Some(last) = summary.telling_last_reading() {
        let title = format!("The last reading, {},", bytes(last.total()));
        tables::moment(
            out,
            &title,
            &Moment::divided(last, None, Default::default()),
        )?;
    }
    write_rankings(out, &summary.tables, top)?;
    if let Some(latest) = latest.filter(|_| summary.tables.stretch.steps_before.is_some()) {
        write_rankings(out, &latest.tables, top)?;
    }
    if let Some(failure) = summary.earlier_failure() {
        write_failure(out, summary, failure, top)?;
    }
    tables::steps(out, &summary.steps)
}

fn write_failure(
    out: &mut dyn Write,
    summary: &Summary,
    failure: &Failure,
    top: usize,
) -> Result<()> {
    if let Some(moment) = &failure.moment {
        let share = summary.share_of_capacity(moment.bytes);
        let share = share.map(|share| format!(" ({share})")).unwrap_or_default();
        let title = format!("Memory at the failure, {}{share},", moment.size());
        tables::moment(out, &title, moment)?;
    }
    if let Some(rows) = &failure.tables {
        tables::progress(out, rows, top.max(MIN_PROGRESS_ROWS))?;
    }
    if let Some(note) = failure.age_note() {
        writeln!(out, "\n{note}")?;
    }
    Ok(())
}

fn write_rankings(out: &mut dyn Write, rows: &Tables, top: usize) -> Result<()> {
    tables::phases(out, rows)?;
    tables::ranking(out, rows, Share::Growth, top)?;
    tables::ranking(out, rows, Share::Retained, top)?;
    if rows.scopes_omitted > 0 {
        let omitted = rows.scopes_omitted;
        writeln!(
            out,
            "  The trainer left out the smallest scopes: {omitted} here."
        )?;
    }
    Ok(())
}
