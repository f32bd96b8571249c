//! Each chunk's place and state over one stretch, with a mark for each of its moves.

use super::tracks::{self, x};
use crate::draw::bar::key;
use crate::draw::chart::{SIZE, canvas, rectangle, rounded};
use crate::draw::chunks;
use crate::draw::page::figure;
use highwater_analysis::fold::Names;
use highwater_analysis::fold::{Lane, Timeline};
use highwater_analysis::summary::Chunks;
use highwater_analysis::words::text::{bytes, count, plain};
use highwater_status::Place;
use maud::{Markup, html};
use std::collections::BTreeMap;

/// The lanes together get about this many pixels.
const HEIGHT: usize = 560;
/// The height of a layer's name, in pixels.
const LABEL_HEIGHT: usize = 12;
/// The room that a mark needs on a desktop's screen, in a chart's units.
const MARK_PITCH: f64 = 3.0;
/// Each has its own half of a lane, so that a move one way never hides a move back.
const DIRECTIONS: [(Place, &str, &str); 2] = [
    (Place::Device, "to-device", "moved to the device"),
    (Place::Host, "to-host", "moved to the host"),
];

pub fn chart(timeline: &Timeline, names: &Names, totals: &Chunks) -> Markup {
    let lanes = || timeline.lanes.values();
    let shown = timeline.lanes.len();
    if shown == 0 {
        return html! {};
    }
    let mut groups: Vec<Vec<&Lane>> = Vec::new();
    for lane in lanes() {
        match groups.iter_mut().find(|group| group[0].group == lane.group) {
            Some(group) => group.push(lane),
            None => groups.push(vec![lane]),
        }
    }
    let pitch = (HEIGHT / shown).clamp(3, LABEL_HEIGHT + 2);
    let conditions = lanes().flat_map(|lane| lane.history.slices().iter().map(|it| it.value));
    let content = html! {
        @for group in &groups { (group_chart(timeline, names, group, pitch)) }
        (tracks::draw(timeline, names))
        p.keys {
            (chunks::keys(conditions))
            @if timeline.moves > 0 { @for (_, class, label) in DIRECTIONS { (key(class, label)) } }
        }
        p.note {
            (moves_sentence(timeline))
            @if (shown as u64) < totals.count { " " (shown) " of " (totals.count) " chunks are drawn." }
            " Over the whole recording: " (totals.sentence()) "."
        }
    };
    let title = format!("Chunks{}", timeline.stretch.suffix());
    figure(
        &title,
        "one line for each, beside the layer that uses it first",
        content,
    )
}

/// The coordinates of a lane's moves to one place. Moves whose marks would touch share one.
fn marks(timeline: &Timeline, lane: &Lane, to: Place) -> Vec<f64> {
    let moves = lane.moves.iter().filter(|(_, place)| *place == to);
    let mut marks: Vec<_> = moves.map(|&(t, _)| x(timeline, t).round()).collect();
    marks.dedup_by(|next, kept| *next - *kept < MARK_PITCH);
    marks
}

fn moves_sentence(timeline: &Timeline) -> String {
    let lanes = || timeline.lanes.values();
    let of_lane = |lane| DIRECTIONS.map(|(to, ..)| marks(timeline, lane, to).len() as u64);
    let marked: u64 = lanes().flat_map(of_lane).sum();
    let kept: u64 = lanes().map(|lane| lane.moves.len() as u64).sum();
    let moves = count(timeline.moves, "move");
    match (kept - marked, timeline.moves - kept) {
        _ if timeline.moves == 0 => "No chunk moved.".into(),
        (0, 0) => format!("{moves}, each with its own mark."),
        (merged, 0) => format!("{moves}, of which {merged} share a mark with another."),
        (merged, missing) => format!(
            "{moves}, of which {merged} share a mark with another and {missing} are not drawn."
        ),
    }
}

fn group_chart(timeline: &Timeline, names: &Names, group: &[&Lane], pitch: usize) -> Markup {
    let title = format!(
        "{} · {}",
        plain(&group[0].group),
        count(group.len() as u64, "chunk")
    );
    let height = SIZE / group.len() as f64;
    // A gap of one pixel parts the lanes, where they are high enough to spare it.
    let filled = if pitch > 3 {
        height * (1.0 - 1.0 / pitch as f64)
    } else {
        height
    };
    let shapes = html! {
        g.dense {
            @for (row, lane) in group.iter().enumerate() {
                (lane_shapes(timeline, names, lane, row as f64 * height, filled))
            }
        }
        (tracks::dividers(timeline))
    };
    html! {
        p.group { (title) }
        div.plot.lanes style={ "height:" (group.len() * pitch) "px" } {
            @for (top, layer) in layer_labels(names, group, pitch) {
                span.side style={ "top:" (top) "px" } title=(layer) { (layer) }
            }
            (canvas(&title, shapes))
        }
    }
}

/// The outermost scope that uses each run of lanes, wherever there is room for its name.
fn layer_labels(names: &Names, group: &[&Lane], pitch: usize) -> Vec<(usize, String)> {
    let mut labels: Vec<(usize, String)> = Vec::new();
    for (row, lane) in group.iter().enumerate() {
        let layer = lane.first_user.and_then(|key| names.outermost(key));
        let Some(layer) = layer.as_deref().map(plain) else {
            continue;
        };
        let is_new =
            |(top, name): &(usize, String)| *name != layer && top + LABEL_HEIGHT <= row * pitch;
        if labels.last().is_none_or(is_new) {
            labels.push((row * pitch, layer));
        }
    }
    labels
}

fn lane_shapes(timeline: &Timeline, names: &Names, lane: &Lane, top: f64, height: f64) -> Markup {
    let mut paths = BTreeMap::<_, String>::new();
    for run in lane.history.slices().chunk_by(|a, b| a.value == b.value) {
        let (left, right) = (
            x(timeline, run[0].start),
            x(timeline, run[run.len() - 1].end),
        );
        *paths.entry(run[0].value).or_default() += &rectangle(left, top, right - left, height);
    }
    let user = lane.first_user.and_then(|key| names.describe(key));
    let user = user.map_or(String::new(), |user| format!(", first used in {user}"));
    let chunk = format!("chunk {}, {}{user}", lane.id, bytes(lane.bytes));
    let mark = |half: u8, x: f64| {
        let top = top + f64::from(half) * height / 2.0;
        format!("M{x} {}v{}", rounded(top), rounded(height / 2.0))
    };
    html! {
        @for (condition, path) in paths {
            path class=(chunks::class(condition)) d=(path) {
                title { (chunk) "\n" (chunks::describe(condition)) }
            }
        }
        @for (half, (to, class, label)) in (0..).zip(DIRECTIONS) {
            @let path: String = marks(timeline, lane, to).into_iter().map(|x| mark(half, x)).collect();
            @if !path.is_empty() { path class=(class) d=(path) { title { (chunk) "\n" (label) } } }
        }
    }
}
