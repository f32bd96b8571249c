//! Where each GPU's memory is.

use super::node::{Gpu, Part};
use super::trainer::Trainer;
use crate::draw::bar::{Segment, bar, legend};
use highwater_analysis::words::text::{bytes, plain};
use maud::{Markup, html};

/// How many of a GPU's trainers are named beside it.
const MAX_NAMED: usize = 4;

pub fn section(gpus: &[Gpu], running: &[&Trainer]) -> Markup {
    html! { @if !gpus.is_empty() { section #gpus { @for gpu in gpus { (row(gpu, running)) } } } }
}

fn row(gpu: &Gpu, running: &[&Trainer]) -> Markup {
    let segments: Vec<_> = gpu.parts.iter().map(segment).collect();
    let (capacity, free) = (gpu.capacity(), gpu.bytes(Part::Free));
    let uses_it = |trainer: &&Trainer| {
        let mut devices = trainer.status.devices.iter();
        devices.any(|device| device.uuid.as_ref() == Some(&gpu.uuid))
    };
    let users: Vec<_> = running.iter().copied().filter(uses_it).collect();
    html! {
        div.device {
            div.title {
                h2 title=(plain(&gpu.uuid)) { (plain(&gpu.title)) }
                @if !segments.is_empty() {
                    span.muted { (bytes(capacity - free)) " of " (bytes(capacity)) " in use" }
                } @else if gpu.note.is_none() {
                    span.chip.bad { "not answering" }
                }
                @if let Some(note) = &gpu.note { " " span.muted { (plain(note)) } }
                @for user in users.iter().take(MAX_NAMED) {
                    @let name = format!("{}, rank {}", plain(&user.status.run), user.status.rank);
                    " " span.chip title={ "pid " (user.status.pid) } { (user.link(&name)) }
                }
                @if users.len() > MAX_NAMED { span.chip { "+" (users.len() - MAX_NAMED) } }
            }
            @if !segments.is_empty() { (bar(&segments, capacity)) (legend(&segments)) }
        }
    }
}

fn segment((part, &bytes): (&Part, &u64)) -> Segment {
    let (label, class) = match part {
        Part::Model => ("model", "model"),
        Part::NonModel => ("non-model", "non-model"),
        Part::Cached => ("cached", "cached"),
        Part::Outside => ("outside the allocator", "outside"),
        Part::Unattributed => ("unattributed", "unattributed"),
        Part::Driver => ("driver", "driver"),
        Part::Free => ("free", "free"),
    };
    Segment::new(label, class, bytes)
}
