//! `html`: one page that needs nothing else, not even a script.

mod blocks;
mod flame;
mod kill;
mod lanes;
mod options;
mod others;
mod pictures;
mod ranks;
mod tile;
mod timeline;
mod tracks;
mod tree;

use super::whole_run::WholeRun;
use crate::draw::bar::{bar, legend};
use crate::draw::memory::segments;
use crate::draw::page::{Page, figure};
use crate::draw::{chunks, lead, scopes, steps};
use highwater_analysis::fold::Timeline;
use highwater_analysis::run::Run;
use highwater_analysis::summary::{Ending, Failure, Share, Source, Summary, Tables};
use highwater_analysis::words::text::{bytes, duration, plain};
use maud::{Markup, html};
use pictures::Pictures;

const TOP_ROWS: usize = 10;
const FAILURE_ROWS: usize = 40;
const STEP_ROWS: usize = 8;

pub fn page(whole: &WholeRun) -> String {
    let run = whole.run();
    let summary = &run.summary;
    let pictures = Pictures::of(run);
    // Many trainers end only by Ctrl-C, so such a run's page is that of one that finished.
    let has_died = summary.exit.as_ref().is_some_and(Ending::is_death);
    let death = summary.fatal_failure().filter(|_| has_died);
    let tells_peak = !has_died || !summary.failed_at_peak();
    let interrupted = summary
        .bad_exit()
        .filter(|_| !has_died)
        .map(|it| it.at.stretch);
    let at_peak = summary.peak.as_ref().map(|peak| peak.at.stretch);
    let is_telling =
        |it: &&Timeline| Some(it.stretch) == at_peak || Some(it.stretch) != interrupted;
    let is_of_death =
        |timeline: &&Timeline| death.is_some_and(|it| it.ending.at.stretch == timeline.stretch);
    let (death_timelines, timelines): (Vec<_>, Vec<_>) = run
        .timelines
        .iter()
        .filter(is_telling)
        .partition(is_of_death);
    let overview = html! {
        @if tells_peak { (lead::peak(summary, 0)) }
        (lead::latest_step(summary, 0))
        @if !has_died { (lead::card(summary)) (lead::resident(summary)) }
        @if !has_died { (options::table(run)) }
        @for timeline in timelines { (pictures.draw(timeline)) }
        @if let Some(peak) = summary.peak.as_ref().filter(|_| tells_peak) {
            (pictures.undrawn_blocks("at the peak", peak))
        }
        @if !has_died { (status_only(run)) }
    };
    let main = html! {
        (ranks::section(whole))
        @if has_died {
            section {
                (lead::death(summary))
                (lead::findings(summary))
                (kill::gaps(run))
                (lead::card(summary)) (lead::resident(summary))
                div.notes { (lead::notes(summary)) }
                (options::table(run))
                @for timeline in death_timelines { (pictures.draw(timeline)) }
                @if let Some(failure) = death { (failure_details(&pictures, failure)) }
                (status_only(run))
            }
        }
        @if !has_died || !overview.0.is_empty() {
            section {
                @if !has_died {
                    @if interrupted.is_some() || summary.exit.is_none() && summary.source == Source::Status {
                        p.alert.quiet { b { "Ended: " } (run.ending()) "." }
                    }
                    (lead::health(run))
                    (lead::findings(summary))
                    (lead::notes(summary))
                }
                (overview)
            }
        }
        @if let Some(failure) = summary.earlier_failure() { (earlier_failure(summary, &pictures, failure)) }
        @for tables in stretches(summary) { (scope_section(tables)) }
        @if summary.steps.len() > 1 {
            section { div.pair { (steps::chart("Steps", summary)) (last_steps(summary)) } }
        }
        (others::devices(run))
        (others::ranks(whole))
    };
    let page = Page {
        title: summary.title(),
        banner: None,
        header: header(run),
        main,
        script: None,
    };
    page.into_string()
}

fn header(run: &Run) -> Markup {
    let summary = &run.summary;
    let is_alive = summary.source == Source::Status && !run.is_copy;
    html! {
        span { (summary.title()) } " "
        @match &summary.exit {
            Some(exit) => span.chip.bad[summary.has_died_of_fault()] { (exit.verdict()) },
            None => span.chip.warn { @if is_alive { "was running" } @else { "ending unknown" } },
        }
        " "
        small.push {
            (plain(&summary.program))
            @if let Some(device) = &summary.device { " on " (device.sentence()) }
            @if let Some(identity) = summary.identity() { " · trainer " (identity) }
        }
    }
}

fn failure_details(pictures: &Pictures, failure: &Failure) -> Markup {
    let moment = failure.moment.as_ref();
    let blocks = moment.map(|moment| pictures.undrawn_blocks("at the failure", moment));
    lead::failure_details(failure, FAILURE_ROWS, blocks)
}

/// What only a status has: its last reading, and its map of chunks.
fn status_only(run: &Run) -> Markup {
    let summary = &run.summary;
    html! {
        @if let Some(last) = summary.telling_last_reading() {
            @let segments = segments(last.divide(None, &[]));
            @let title = format!("The last reading was {}", bytes(last.total()));
            @let scale = summary.highest_bytes.unwrap_or(0).max(last.total());
            (figure(&title, "", html! { (bar(&segments, scale)) (legend(&segments)) }))
        }
        @if let (Some(map), Some(totals)) = (&run.chunk_map, &summary.chunks) {
            (chunks::map(map, totals))
        }
        @if summary.source == Source::Status && run.timelines.is_empty() {
            p.note {
                "This input has no events of that time. For memory over time, start the trainer with "
                code { "HIGHWATER_RECORD=run.jsonl" } " and report on that file."
            }
        }
    }
}

fn earlier_failure(summary: &Summary, pictures: &Pictures, failure: &Failure) -> Markup {
    html! {
        @if let Some(moment) = &failure.moment {
            section {
                h2 { "The last failure: " (lead::refusal(&failure.ending)) }
                (lead::held(summary, moment))
                (failure_details(pictures, failure))
            }
        }
    }
}

/// The tables of the step that the job died in, of the peak, and of the latest step if the
/// peak lay in none or lacks some rows.
fn stretches(summary: &Summary) -> Vec<&Tables> {
    let failed = summary.fatal_failure().and_then(|it| it.tables.as_ref());
    let latest = summary.latest_step.as_ref().map(|step| &step.tables);
    let says_more = |latest: &&Tables| latest.scopes_omitted < summary.tables.scopes_omitted;
    let latest = latest.filter(|it| summary.tables.stretch.step.is_none() || says_more(it));
    let mut stretches: Vec<_> = [failed, Some(&summary.tables), latest]
        .into_iter()
        .flatten()
        .collect();
    stretches.dedup_by_key(|tables| tables.stretch);
    stretches.retain(|tables| tables.rows().next().is_some());
    stretches
}

fn scope_section(tables: &Tables) -> Markup {
    html! {
        section {
            (flame::chart(tables))
            div.pair {
                (scopes::ranking(tables, Share::Growth, TOP_ROWS))
                (scopes::ranking(tables, Share::Retained, TOP_ROWS))
            }
            (tree::figures(tables))
        }
    }
}

fn last_steps(summary: &Summary) -> Markup {
    let steps = &summary.steps[summary.steps.len().saturating_sub(STEP_ROWS)..];
    let table = html! {
        table {
            tr { th { "Step" } th.n { "Peak" } th.n { "At its end" } th.n { "Time" } }
            @for step in steps {
                tr {
                    td { (step.step) @if !step.finished { " " span.chip.bad { "didn't finish" } } }
                    td.n { (step.peak_bytes.map(bytes).unwrap_or_default()) }
                    td.n { (step.end_bytes.map(bytes).unwrap_or_default()) }
                    td.n { (step.seconds.map(duration).unwrap_or_default()) }
                }
            }
        }
    };
    figure("The last steps in the file", "", table)
}
