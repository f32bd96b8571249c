//! Trainers side by side: those that run, and the runs that have ended.

use super::launch::Launch;
use super::trainer::Trainer;
use crate::draw::bar::bar;
use crate::draw::listing::table;
use crate::draw::memory::segments;
use highwater_analysis::words::text::{age, bytes, plain};
use maud::{Markup, html};

const MAX_RUNNING: usize = 256;
const MAX_EXITS: usize = 20;

pub fn running(trainers: &[&Trainer]) -> Markup {
    let peaks = trainers
        .iter()
        .filter_map(|it| it.run.summary.highest_bytes);
    let scale = peaks.max().unwrap_or(0);
    let columns = [
        ("Run", "name first"),
        ("Rank", "n"),
        ("Pid", "n"),
        ("On", "devices"),
        ("", ""),
        ("Steps", "n"),
        ("Peak", "n"),
        ("", "gauge"),
        ("Peak in", "name"),
        ("Least room", "n"),
    ];
    let row = |trainer: &&Trainer| {
        let [run, rank, pid, devices] = identity(trainer);
        let peak = trainer.run.summary.peak.as_ref();
        let cells = [
            run,
            rank,
            pid,
            devices,
            trainer.chips(),
            html! { (trainer.status.steps) },
            size(peak.map(|peak| peak.bytes)),
            html! { @if let Some(peak) = peak { (bar(&segments(peak.divide()), scale)) } },
            html! { @if let Some(name) = peak.and_then(|it| it.at.name()) { code { (name) } } },
            html! {
                @if let Some(room) = trainer.least_room() {
                    (bytes(room.bytes))
                    @if trainer.status.devices.len() > 1 { " on " (trainer.physical_name(room.device)) }
                }
            },
        ];
        (Some(trainer.id("row")), cells)
    };
    let rows = table(columns, trainers.iter().take(MAX_RUNNING).map(row));
    section("running", "Trainers", trainers.len(), MAX_RUNNING, rows)
}

/// One row for each launch, which is that of its first failure.
pub fn exits(launches: &[Launch]) -> Markup {
    let ended = (launches.iter()).filter_map(|launch| Some((launch, launch.ended().next()?)));
    let ended: Vec<_> = ended.collect();
    let columns = [
        ("Run", "name first"),
        ("Rank", "n"),
        ("Pid", "n"),
        ("On", "devices"),
        ("Ended", ""),
        ("Where", "name"),
        ("Steps", "n"),
        ("Peak", "n"),
        ("Allocated", "n"),
        ("When", "n"),
        ("Folder", ""),
    ];
    let row = |&(launch, trainer): &(&Launch, &Trainer)| {
        let [run, rank, pid, devices] = identity(trainer);
        let (summary, exit) = (&trainer.run.summary, trainer.run.summary.exit.as_ref());
        let cells = [
            run,
            rank,
            pid,
            devices,
            html! { (trainer.chips()) @for line in launch.other_endings() { div.muted { (line) } } },
            html! {
                @if let Some(name) = exit.and_then(|it| it.at.name()) { code { (name) } }
                @if let Some(message) = exit.and_then(|it| it.message.as_ref()) {
                    div.muted { (plain(message)) }
                }
            },
            html! { (trainer.status.steps) },
            size(summary.highest_bytes),
            size(summary.last.map(|parts| parts.total())),
            html! { (age(trainer.now - trainer.run.ended_at)) " ago" },
            html! {
                code title="highwater-report show reads this folder of the status directory" {
                    (plain(&trainer.status.trainer))
                }
            },
        ];
        (Some(trainer.id("exit")), cells)
    };
    let rows = table(columns, ended.iter().take(MAX_EXITS).map(row));
    html! { @if !ended.is_empty() { (section("exits", "Recent exits", ended.len(), MAX_EXITS, rows)) } }
}

fn identity(trainer: &Trainer) -> [Markup; 4] {
    [
        trainer.link(&plain(&trainer.status.run)),
        html! { (trainer.status.rank) },
        html! { (trainer.status.pid) },
        html! { (trainer.device_list()) },
    ]
}

fn size(known: Option<u64>) -> Markup {
    html! { (known.map(bytes).unwrap_or_default()) }
}

fn section(id: &str, title: &str, total: usize, limit: usize, table: Markup) -> Markup {
    html! {
        section id=(id) {
            div.title {
                h2 { (title) }
                @if total > limit { span.muted { (limit) " of " (total) } }
            }
            (table)
        }
    }
}
