//! One trainer in full.

use super::trainer::Trainer;
use crate::draw::bar::{Segment, bar, legend, total};
use crate::draw::memory::segments;
use crate::draw::page::figure;
use crate::draw::{chunks, lead, scopes, steps};
use highwater_analysis::summary::{Position, Share, Stretch, Summary};
use highwater_analysis::words::text::{bytes, count, duration, plain};
use highwater_status::DeviceStatus;
use maud::{Markup, html};

const SCOPE_ROWS: usize = 8;
const FAILURE_ROWS: usize = 12;

pub fn section(trainer: &Trainer) -> Markup {
    let status = trainer.status;
    let running = Position::new(Stretch::default(), status.running.as_ref()).name();
    html! {
        section id=(trainer.id("trainer")) {
            div.title {
                h2 { (trainer.run.summary.title()) }
                (trainer.chips()) " "
                span.muted {
                    (count(status.steps, "step"))
                    @if let Some(seconds) = status.last_step_seconds {
                        ", the last in " (duration(seconds))
                    }
                    " · pid " (status.pid)
                    @if !status.devices.is_empty() { " · on " (trainer.device_list()) }
                    @if let Some(name) = running { " · last seen in " code { (name) } }
                }
            }
            @if trainer.is_running() { (alive(trainer)) } @else { (dead(&trainer.run.summary)) }
        }
    }
}

fn dead(summary: &Summary) -> Markup {
    html! {
        (lead::death(summary))
        (lead::card(summary)) (lead::resident(summary))
        (lead::findings(summary))
        @if !summary.failed_at_peak() { (lead::peak(summary, 0)) }
        @if let Some(failure) = summary.fatal_failure() {
            @let blocks = failure.moment.as_ref().map(|it| lead::blocks("at the failure", it));
            (lead::failure_details(failure, FAILURE_ROWS, blocks))
        }
    }
}

fn alive(trainer: &Trainer) -> Markup {
    let (status, main) = (trainer.status, &trainer.run.summary);
    html! {
        (lead::health(&trainer.run))
        @if status.devices.is_empty() { (lead::peak(main, 0)) (lead::notes(main)) }
        @for (index, (summary, device)) in trainer.run.devices().zip(&status.devices).enumerate() {
            div.device {
                @if status.devices.len() > 1 { h3 { (trainer.physical_name(device)) } }
                (memory(summary, device))
                @if index == 0 {
                    (lead::resident(main))
                    (history(main))
                    @if let (Some(map), Some(totals)) = (&status.chunks, &main.chunks) {
                        (chunks::map(map, totals))
                    }
                }
            }
        }
    }
}

/// The findings, and the run's peak above the present reading on one scale.
fn memory(summary: &Summary, device: &DeviceStatus) -> Markup {
    let parts = summary.last.map(|parts| parts.divide(None, &device.named));
    let mut present = segments(parts.unwrap_or_default());
    present.extend(
        device
            .cached
            .map(|size| Segment::new("cached", "cached", size)),
    );
    let scale = total(&present).max(summary.highest_bytes.unwrap_or(0));
    let now = device.allocated.map(|size| format!("Now {}", bytes(size)));
    let probe = summary.device.as_ref().map(|device| device.sentence());
    let reading = html! {
        @if summary.last.is_none() {
            p.muted { "The probe " (plain(&device.probe)) " isn't answering." }
        } @else { (bar(&present, scale)) (legend(&present)) }
    };
    let phases = summary
        .latest_step
        .iter()
        .flat_map(|step| &step.tables.phases);
    let observed = summary.observed().and(summary.latest_step.as_ref());
    let observed_in = observed.map_or(String::new(), |step| step.peak.at.stretch.suffix());
    let limits = [("Headroom", device.headroom), ("Capacity", device.capacity)];
    html! {
        div { (lead::findings(summary)) }
        (lead::peak(summary, scale))
        div.latest { (lead::latest_step(summary, scale)) }
        (figure(now.as_deref().unwrap_or("Now"), &probe.unwrap_or_default(), reading))
        (lead::card(summary))
        dl.facts {
            @for row in phases {
                div { dt { "Latest peak in " (row.phase) (observed_in) } dd { (bytes(row.peak_bytes)) } }
            }
            @for (name, size) in limits {
                @if let Some(size) = size { div { dt { (name) } dd { (bytes(size)) } } }
            }
            @for (name, batch) in [("Batch", summary.batch), ("Largest batch", summary.largest_batch)] {
                @if let Some(batch) = batch { div { dt { (name) } dd { (batch) } } }
            }
        }
        div.notes { (lead::notes(summary)) }
    }
}

/// The recent steps and the latest one's scopes. The peak's scopes follow if they differ.
fn history(summary: &Summary) -> Markup {
    let latest = summary.latest_step.as_ref().map(|step| &step.tables);
    let has_other_rows = latest.is_some_and(|latest| latest.stretch != summary.tables.stretch);
    html! {
        div.pair {
            (steps::chart("Recent steps", summary))
            (scopes::ranking(latest.unwrap_or(&summary.tables), Share::Growth, SCOPE_ROWS))
            @if has_other_rows && summary.contrasting_step().is_some() {
                (scopes::ranking(&summary.tables, Share::Growth, SCOPE_ROWS))
            }
        }
    }
}
