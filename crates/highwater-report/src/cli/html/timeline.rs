//! Memory over one stage, by kind and origin, above the phases and scopes that ran.

use super::tracks::{self, name, x};
use crate::cli::nesting::Names;
use crate::cli::picture::{Level, Mark, Outcome, Picture};
use crate::draw::bar::{Segment, key};
use crate::draw::chart::{SIZE, canvas, percentage, plot, rounded, y};
use crate::draw::memory::{model_segments, non_model_segment, origin_segments};
use crate::draw::page::figure;
use crate::summary::Stage;
use crate::text::{bytes, count, duration};
use maud::{Markup, html};
use std::fmt::Write;

const HEIGHT: u32 = 250;
/// A rise is drawn this much too early, so that the briefest spike can be seen.
const MIN_SPIKE_WIDTH: f64 = 1.0;

pub fn chart(picture: &Picture, names: &Names) -> Markup {
    let Some(peak) = picture.peak else {
        return html! {};
    };
    let slices = picture.memory.slices();
    let stacks: Vec<_> = slices.iter().map(|slice| stack(&slice.value)).collect();
    let layers = stacks.first().map_or(&[][..], Vec::as_slice);
    let is_used = |&layer: &usize| stacks.iter().any(|stack| stack[layer].bytes > 0);
    let used: Vec<usize> = (0..layers.len()).filter(is_used).collect();
    let title = title(picture);
    let shapes = html! {
        @for &layer in used.iter().rev() {
            path class=(layers[layer].class) d=(area(picture, &stacks, layer, peak.bytes)) {}
        }
        (tracks::dividers(picture))
        (tooltips(picture, names, &stacks))
    };
    let dot = html! { span.peak-dot style={ "left:" (percentage(x(picture, peak.t))) } {} };
    let content = html! {
        (peak_label(picture, names, peak))
        (plot(peak.bytes, HEIGHT, html! { (canvas(&title, shapes)) (dot) }))
        (tracks::draw(picture, names))
        p.keys { @for layer in used { (key(layers[layer].class, &layers[layer].label)) } }
        @if picture.omitted > 0 {
            p.note { "The recording leaves out " (count(picture.omitted, "event")) " of this time." }
        }
    };
    let hint = format!(
        "{} of host time; the height is the most that was allocated between two scope boundaries",
        duration((picture.end - picture.start) as f64 / 1e9)
    );
    figure(&title, &hint, content)
}

fn title(picture: &Picture) -> String {
    match (picture.stage, picture.outcome) {
        (
            Stage {
                step: Some(step), ..
            },
            Outcome::Failed,
        ) => {
            format!("Memory over step {step}, which failed")
        }
        (
            Stage {
                step: Some(step), ..
            },
            Outcome::Unfinished,
        ) => {
            format!("Memory over step {step}, which didn't finish")
        }
        (
            Stage {
                step: Some(step), ..
            },
            _,
        ) => format!("Memory over step {step}"),
        (stage, _) if stage.steps_before.is_some() => format!("Memory{}", stage.suffix()),
        _ => "Memory over the recorded scopes".into(),
    }
}

/// A level's layers from the bottom up. Every level has the same layers, and most are empty.
fn stack(level: &Level) -> Vec<Segment> {
    let mut layers = model_segments(&level.parts, &[]);
    layers.extend(origin_segments(&level.origins.unwrap_or_default()));
    let mut undivided = non_model_segment(&level.parts);
    undivided.bytes -= level.origins.map_or(0, |origins| origins.total());
    layers.push(undivided);
    layers
}

/// The outline of one layer together with all that lie beneath it.
fn area(picture: &Picture, stacks: &[Vec<Segment>], layer: usize, most: u64) -> String {
    let (mut path, mut before) = (format!("M0 {SIZE}"), SIZE);
    for (slice, stack) in picture.memory.slices().iter().zip(stacks) {
        let top = y(stack[..=layer].iter().map(|it| it.bytes).sum(), most);
        if top != before {
            let early = if top < before { MIN_SPIKE_WIDTH } else { 0.0 };
            let left = rounded((x(picture, slice.start) - early).max(0.0));
            let _ = write!(path, "H{left}V{top}");
            before = top;
        }
    }
    format!("{path}H{SIZE}V{SIZE}z")
}

/// Invisible boxes that tell, on hover, what ran and what was allocated.
fn tooltips(picture: &Picture, names: &Names, stacks: &[Vec<Segment>]) -> Markup {
    html! {
        @for (slice, stack) in picture.memory.slices().iter().zip(stacks) {
            @let (left, right) = (x(picture, slice.start), x(picture, slice.end));
            @if right - left >= 0.5 {
                rect x=(left) width=(rounded(right - left)) height=(SIZE) {
                    title {
                        (name(names, slice.value.key)) ": " (bytes(slice.value.parts.total()))
                        @for layer in stack.iter().rev().filter(|layer| layer.bytes > 0) {
                            "\n" (bytes(layer.bytes)) " " (layer.label)
                        }
                    }
                }
            }
        }
    }
}

/// The label is shifted back by as much of its width as it is along the chart, and so never
/// sticks out at either end.
fn peak_label(picture: &Picture, names: &Names, peak: Mark) -> Markup {
    let along = percentage(x(picture, peak.t));
    html! {
        div.above {
            p.peak-label style={ "left:" (along) ";transform:translateX(-" (along) ")" } {
                "peak " (bytes(peak.bytes)) " · " (name(names, peak.key))
            }
        }
    }
}
