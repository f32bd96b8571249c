//! Memory over one stretch, by kind and origin, above the phases and scopes that ran.

use super::tracks::{self, name, x};
use crate::draw::bar::{Segment, key};
use crate::draw::chart::{SIZE, canvas, percentage, plot, rounded, y};
use crate::draw::memory::segments;
use crate::draw::page::figure;
use highwater_analysis::fold::Names;
use highwater_analysis::fold::{Mark, Outcome, Timeline};
use highwater_analysis::words::text::{bytes, count, duration};
use maud::{Markup, html};
use std::fmt::Write;

const HEIGHT: u32 = 250;
/// A rise is drawn this much too early, so that the briefest spike can be seen.
const MIN_SPIKE_WIDTH: f64 = 1.0;

pub fn chart(timeline: &Timeline, names: &Names) -> Markup {
    let Some(peak) = timeline.peak else {
        return html! {};
    };
    let slices = timeline.memory.slices();
    // Every level has the same layers, from the bottom up, and most are empty.
    let levels = slices.iter().map(|slice| slice.value);
    let stacks: Vec<_> = levels
        .map(|it| segments(it.parts.divide(it.origins, &[])))
        .collect();
    let layers = stacks.first().map_or(&[][..], Vec::as_slice);
    let is_used = |&layer: &usize| stacks.iter().any(|stack| stack[layer].bytes > 0);
    let used: Vec<usize> = (0..layers.len()).filter(is_used).collect();
    let title = title(timeline);
    let shapes = html! {
        @for &layer in used.iter().rev() {
            path class=(layers[layer].class) d=(area(timeline, &stacks, layer, peak.bytes)) {}
        }
        (tracks::dividers(timeline))
        (tooltips(timeline, names, &stacks))
    };
    let dot = html! { span.peak-dot style={ "left:" (percentage(x(timeline, peak.t))) } {} };
    let content = html! {
        (peak_label(timeline, names, peak))
        (plot(peak.bytes, HEIGHT, html! { (canvas(&title, shapes)) (dot) }))
        (tracks::draw(timeline, names))
        p.keys { @for layer in used { (key(&layers[layer].class, &layers[layer].label)) } }
        @if timeline.omitted > 0 {
            p.note { "The recording leaves out " (count(timeline.omitted, "event")) " of this time." }
        }
        @if timeline.is_partial {
            p.note { "This is only the part around the highest point." }
        }
        @if timeline.is_shortened {
            p.note { "The step repeats a pass. Most passes are drawn narrow and without layers, but the highest is whole." }
        }
        @if timeline.misses_peak {
            p.note { "Memory went higher than this, in events that were never written." }
        }
    };
    let hint = match timeline.is_timed {
        true => format!(
            "{} of host time; the height is the most that was allocated between two scope boundaries",
            duration((timeline.end - timeline.start) as f64 / 1e9)
        ),
        false => "in the order of events, and not to the scale of time".into(),
    };
    figure(&title, &hint, content)
}

fn title(timeline: &Timeline) -> String {
    let outcome = match timeline.outcome {
        Outcome::Finished => "",
        Outcome::Failed => ", which failed",
        Outcome::Unfinished => ", which didn't finish",
    };
    match (timeline.stretch.step, timeline.stretch.steps_before) {
        (Some(step), _) => format!("Memory over step {step}{outcome}"),
        (None, Some(_)) => format!("Memory{}", timeline.stretch.suffix()),
        (None, None) => "Memory over the recorded scopes".into(),
    }
}

/// The outline of one layer together with all that lie beneath it.
fn area(timeline: &Timeline, stacks: &[Vec<Segment>], layer: usize, most: u64) -> String {
    let (mut path, mut before) = (format!("M0 {SIZE}"), SIZE);
    for (slice, stack) in timeline.memory.slices().iter().zip(stacks) {
        let top = y(stack[..=layer].iter().map(|it| it.bytes).sum(), most);
        if top != before {
            let early = if top < before { MIN_SPIKE_WIDTH } else { 0.0 };
            let left = rounded((x(timeline, slice.start) - early).max(0.0));
            let _ = write!(path, "H{left}V{top}");
            before = top;
        }
    }
    format!("{path}H{SIZE}V{SIZE}z")
}

/// Invisible boxes that tell, on hover, what ran and what was allocated.
fn tooltips(timeline: &Timeline, names: &Names, stacks: &[Vec<Segment>]) -> Markup {
    html! {
        @for (slice, stack) in timeline.memory.slices().iter().zip(stacks) {
            @let (left, right) = (x(timeline, slice.start), x(timeline, slice.end));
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

fn peak_label(timeline: &Timeline, names: &Names, peak: Mark) -> Markup {
    let text = html! {
        @if timeline.misses_peak { "highest shown " } @else { "peak " }
        (bytes(peak.bytes)) " · " (name(names, peak.key))
    };
    html! { div.above { (tracks::label(timeline, peak.t, text)) } }
}
