//! Which parts of a killed trainer's page are old, and which are missing.

use highwater_analysis::run::Run;
use highwater_analysis::summary::Source;
use highwater_analysis::words::text::date;
use highwater_status::ExitReason;
use maud::{Markup, html};

pub fn gaps(run: &Run) -> Markup {
    let summary = &run.summary;
    let is_kill = |reason| reason == ExitReason::Killed && summary.source == Source::Status;
    let Some(exit) = summary.bad_exit().filter(|exit| is_kill(exit.reason)) else {
        return html! {};
    };
    let stretch = exit.at.stretch;
    let when = stretch
        .name()
        .map_or("the time of the kill".into(), |it| match stretch.step {
            Some(_) => it,
            None => format!("the time {it}"),
        });
    let has_details = (summary.fatal_failure()).is_some_and(|it| it.details_age_seconds.is_some());
    let is_drawn = run.timelines.iter().any(|it| it.stretch == stretch);
    let written = summary.written_at.and_then(date);
    html! {
        div #gaps .alert.quiet {
            b { "The trainer was killed before it could write its end, so parts of this page are old or missing." }
            ul {
                li { "Missing: whatever was allocated after the last start or end of a scope, which may be what ended the job." }
                @if !has_details { li { "Missing: the scopes, origins and blocks of " (when) "." } }
                @if !is_drawn { li { "Missing: a picture of memory over " (when) "." } }
                li {
                    "Old: the findings, the steps and the figures of the host. They are from the last status"
                    @if let Some(written) = written { ", of " (written) }
                    ". Each picture and table below names the step that it shows."
                }
            }
        }
    }
}
