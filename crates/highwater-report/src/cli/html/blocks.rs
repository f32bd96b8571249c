//! The blocks that are alive at a peak or a failure, each as a bar from its allocation to its free.

use super::tracks::{self, x};
use crate::draw::chart::{SIZE, canvas, rectangle};
use crate::draw::memory::class;
use crate::draw::page::figure;
use highwater_analysis::fold::{BlockGroup, BlockLife, Names, Outcome, Timeline};
use highwater_analysis::summary::Part;
use highwater_analysis::words::text::{bytes, count, fraction, plain};
use highwater_status::Origin;
use maud::{Markup, html};

const OPEN_ROWS: usize = 12;
const MAX_ROWS: usize = 200;
/// A row with more blocks has one bar for several of them.
const MAX_BARS: usize = 48;
/// The briefest life is drawn this wide, in a chart's units.
const MIN_WIDTH: f64 = 3.0;

/// It `needs_axis` if the picture above has another one.
pub fn chart(timeline: &Timeline, names: &Names, needs_axis: bool) -> Markup {
    let groups = &timeline.blocks;
    let (listed, rest) = groups.split_at(MAX_ROWS.min(groups.len()));
    let (open, folded) = listed.split_at(OPEN_ROWS.min(listed.len()));
    let content = html! {
        @if needs_axis { (tracks::draw(timeline, names)) }
        @for group in open { (row(timeline, names, group)) }
        @if !folded.is_empty() {
            details.more {
                summary { (sum(&groups[OPEN_ROWS..])) }
                @for group in folded { (row(timeline, names, group)) }
                @if !rest.is_empty() { p.note { "Not listed: " (sum(rest)) "." } }
            }
        }
    };
    let moment = match timeline.outcome {
        Outcome::Failed => "just before the failure",
        _ if timeline.misses_peak => "at the highest point shown",
        _ => "at the peak",
    };
    let title = format!(
        "Blocks that were alive {moment}{}",
        timeline.stretch.suffix()
    );
    let hint = "each bar runs from a block's allocation to its free, and like blocks share a row";
    figure(&title, hint, content)
}

fn sum(groups: &[BlockGroup]) -> String {
    let blocks = groups.iter().map(|group| group.count).sum();
    let size = groups
        .iter()
        .map(|it| it.bytes)
        .fold(0, u64::saturating_add);
    format!("{} with {}", count(blocks, "more block"), bytes(size))
}

fn row(timeline: &Timeline, names: &Names, group: &BlockGroup) -> Markup {
    let mut top = 0.0;
    let bars = group.lives.chunks(group.lives.len().div_ceil(MAX_BARS));
    let bars = bars.map(|lives| {
        let size = lives.iter().map(|it| it.bytes).fold(0, u64::saturating_add);
        let left = x(timeline, lives.iter().map(|it| it.start).min().unwrap_or(0));
        let right = x(timeline, lives.iter().map(|it| it.end).max().unwrap_or(0));
        let height = fraction(size, group.bytes) * SIZE;
        top += height;
        html! {
            path class=(class(group.part))
                d=(rectangle(left, top - height, (right - left).max(MIN_WIDTH), height)) {
                title { (tooltip(names, lives, size)) }
            }
        }
    });
    let bars: Vec<_> = bars.collect();
    let shapes = html! { g.dense { @for bar in bars { (bar) } } path.peak-line d=(tracks::line(timeline, timeline.blocks_at)) {} };
    html! {
        div.plot.block {
            span.side { (bytes(group.bytes)) } " "
            (canvas("lifetimes", shapes))
            p { (label(group)) }
        }
    }
}

/// `12 × 48.0 MiB f32 [8, 512, 3072] of gelu · forward h.*.mlp · model.py:80`.
fn label(group: &BlockGroup) -> Markup {
    let what = group
        .name
        .clone()
        .unwrap_or_else(|| group.part.label().into());
    html! {
        @if let Part::Model(_) = group.part { (what) ", in " (count(group.count, "block")) } @else {
            @if group.count > 1 { (group.count) " × " (bytes(group.bytes / group.count)) " " }
            @if let Some(tensor) = &group.tensor {
                code { (plain(&tensor.to_string())) }
                @if let Some(operation) = &tensor.operation { " from " (plain(operation)) }
                " · "
            }
            @match &group.place {
                Some(place) => code { (place) },
                None => "outside any scope",
            }
            @if let Some(source) = &group.source { " · " code { (source.replace('`', "")) } }
            @if let Part::Origin(Origin::Setup | Origin::Earlier) = group.part { " · " (what) }
        }
    }
}

fn tooltip(names: &Names, lives: &[BlockLife], size: u64) -> String {
    let layer = lives[0]
        .scope
        .map(|id| format!(" in {}", plain(&names.of_scope(id))));
    match lives.len() {
        1 => bytes(size) + &layer.unwrap_or_default(),
        blocks => format!("{} in {blocks} blocks", bytes(size)),
    }
}
