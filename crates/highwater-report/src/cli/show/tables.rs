//! The tables of `show`. A name comes last in its row, so that no name breaks a column.

use anyhow::Result;
use highwater_analysis::summary::{Moment, Part, Progress, ScopeRow, Share, Step, Tables};
use highwater_analysis::words::text::{bytes, change, duration, fraction, percent};
use std::io::Write;

const MAX_STEPS: usize = 10;
const BAR_WIDTH: f64 = 30.0;
const SCOPE_HEADS: &str = "      growth    retained        peak  phase      scope";

/// What a moment was made of, and its largest blocks. `subject` begins the title.
pub fn moment(out: &mut dyn Write, subject: &str, moment: &Moment) -> Result<()> {
    let Some(parts) = &moment.parts else {
        return Ok(());
    };
    let row = |(part, size): (Part, u64)| match part {
        Part::Origin(_) => (format!("  {}", part.label()), size, "░"),
        // The origins stand under their sum.
        Part::NonModel => (part.label().into(), parts.non_model, "█"),
        _ => (part.label().into(), size, "█"),
    };
    let rows = moment.divide().into_iter().map(row);
    let rows: Vec<_> = rows.filter(|(_, size, _)| *size > 0).collect();
    let widest = rows.iter().map(|(label, ..)| label.chars().count()).max();
    let width = widest.unwrap_or(0).max(16);
    if !rows.is_empty() {
        writeln!(out, "\n{subject} was made of")?;
    }
    for (label, size, cell) in rows {
        let bar = cell.repeat((fraction(size, moment.bytes) * BAR_WIDTH).ceil() as usize);
        let (size, share) = (bytes(size), percent(size, moment.bytes));
        writeln!(out, "  {size:>10}  {label:<width$} {share:>5}  {bar}")?;
    }
    if moment.origins_estimated {
        writeln!(
            out,
            "  The origins are estimates, from the readings between phases."
        )?;
    }
    let blocks = moment.notable_blocks();
    if !blocks.is_empty() {
        writeln!(out, "\nIts largest blocks")?;
    }
    for block in blocks {
        writeln!(out, "  {:>10}  {}", bytes(block.bytes), block.description())?;
    }
    Ok(())
}

pub fn phases(out: &mut dyn Write, tables: &Tables) -> Result<()> {
    if !tables.phases.is_empty() {
        writeln!(out, "\nPeaks of the phases{}", tables.suffix())?;
    }
    for row in &tables.phases {
        writeln!(out, "  {:>10}  {}", bytes(row.peak_bytes), row.phase)?;
    }
    Ok(())
}

pub fn ranking(out: &mut dyn Write, tables: &Tables, share: Share, top: usize) -> Result<()> {
    let (verb, meaning) = match share {
        Share::Growth => ("grew", "peak minus start"),
        Share::Retained => ("retained", "end minus start"),
    };
    let ranked = tables.ranked(share, top);
    if !ranked.is_empty() {
        let (when, hint) = (tables.suffix(), tables.share_hint());
        writeln!(out, "\nScopes that {verb} most{when} ({meaning}, {hint})")?;
        writeln!(out, "{SCOPE_HEADS}")?;
    }
    for entry in ranked {
        let own = (entry.row.own_growth_bytes, entry.row.own_retained_bytes);
        scope(out, entry.row, own, entry.remarks())?;
    }
    Ok(())
}

/// The scopes that a failed step had finished, and those that were open.
pub fn progress(out: &mut dyn Write, tables: &Tables, limit: usize) -> Result<()> {
    let progress = tables.progress(limit);
    if !progress.rows.is_empty() {
        writeln!(
            out,
            "\nScopes up to the failure{}\n{SCOPE_HEADS}",
            tables.suffix()
        )?;
    }
    for row in progress.rows {
        let whole = (row.growth_bytes, row.retained_bytes);
        let open = row.is_open_scope().then(|| "open".into());
        scope(
            out,
            row,
            whole,
            open.into_iter().chain(Progress::remarks(row)).collect(),
        )?;
    }
    if let Some(sentence) = progress.left_out {
        writeln!(out, "  {sentence}")?;
    }
    Ok(())
}

fn scope(
    out: &mut dyn Write,
    row: &ScopeRow,
    (growth, retained): (u64, i64),
    remarks: Vec<String>,
) -> Result<()> {
    let (growth, retained, peak) = (bytes(growth), change(retained), bytes(row.peak_bytes));
    let (phase, name) = (row.phase, row.name());
    write!(
        out,
        "  {growth:>10}  {retained:>10}  {peak:>10}  {phase:<9}  {name}"
    )?;
    if !remarks.is_empty() {
        write!(out, "  ({})", remarks.join("; "))?;
    }
    Ok(writeln!(out)?)
}

pub fn steps(out: &mut dyn Write, steps: &[Step]) -> Result<()> {
    match steps.len() {
        0 => return Ok(()),
        1..=MAX_STEPS => writeln!(out, "\nSteps")?,
        all => writeln!(out, "\nThe last {MAX_STEPS} of the file's {all} steps")?,
    }
    writeln!(out, "        step        peak  at its end        time")?;
    for step in &steps[steps.len().saturating_sub(MAX_STEPS)..] {
        let cell = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        writeln!(
            out,
            "  {:>10}  {:>10}  {:>10}  {:>10}{}",
            step.step,
            cell(step.peak_bytes.map(bytes)),
            cell(step.end_bytes.map(bytes)),
            cell(step.seconds.map(duration)),
            if step.finished { "" } else { "  didn't finish" }
        )?;
    }
    Ok(())
}
