//! The time axis of a stretch, with the phases and scopes that ran. Two charts stand on it.

use super::tile::Tile;
use crate::draw::chart::{SIZE, percentage, round_spacing, rounded, ruler};
use highwater_analysis::fold::Slice;
use highwater_analysis::fold::Timeline;
use highwater_analysis::fold::{Names, RegionKey};
use highwater_analysis::words::text::{duration, fraction, plain};
use maud::{Markup, html};
use std::ptr;

const MAX_DIVIDERS: usize = 64;
const MAX_TIME_LABELS: u64 = 8;
const MICROSECOND: u64 = 1000;

/// The coordinate of a time.
pub fn x(timeline: &Timeline, t: u64) -> f64 {
    rounded(
        SIZE * fraction(
            t.saturating_sub(timeline.start),
            timeline.end - timeline.start,
        ),
    )
}

pub fn name(names: &Names, key: RegionKey) -> String {
    names.describe(key).unwrap_or_else(|| "no scope".into())
}

/// Lines through a chart at the start of each phase, and at the peak.
pub fn dividers(timeline: &Timeline) -> Markup {
    let phases = timeline.tracks[0]
        .slices()
        .iter()
        .skip(1)
        .take(MAX_DIVIDERS);
    html! {
        @for phase in phases { path.divider d=(line(timeline, phase.start)) {} }
        @if let Some(peak) = timeline.peak { path.peak-line d=(line(timeline, peak.t)) {} }
    }
}

/// The path of a line through a chart.
pub fn line(timeline: &Timeline, t: u64) -> String {
    format!("M{} 0V{SIZE}", x(timeline, t))
}

/// A red label at a time. It is shifted back by as much of its width as it is along the chart, and so
/// never sticks out at either end.
pub fn label(timeline: &Timeline, t: u64, text: Markup) -> Markup {
    let along = percentage(x(timeline, t));
    html! { p.peak-label style={ "left:" (along) ";transform:translateX(-" (along) ")" } { (text) } }
}

/// The tracks of phases and scopes, over a ruler of times.
pub fn draw(timeline: &Timeline, names: &Names) -> Markup {
    let marked = marked_span(timeline, names);
    html! {
        @for (depth, track) in timeline.tracks.iter().enumerate() {
            @if !track.slices().is_empty() {
                div.track {
                    span.side { @match depth { 0 => "phase", 1 => "scope", _ => "" } }
                    @for span in track.slices() {
                        (tile(timeline, names, depth, span, marked.is_some_and(|it| ptr::eq(it, span))))
                    }
                }
            }
        }
        @if let Some(failure) = timeline.failure {
            div.below { (label(timeline, failure.t, html! { "failed · " (name(names, failure.key)) })) }
        }
        @if timeline.is_timed { (ruler(times(timeline))) }
    }
}

/// The span of the failure, or else of the peak. If its scope lies too deep to have a track, this is
/// the deepest span around it.
fn marked_span<'a>(timeline: &'a Timeline, names: &Names) -> Option<&'a Slice<RegionKey>> {
    let mark = timeline.failure.or(timeline.peak)?;
    let path = names.path(mark.key).unwrap_or_default();
    let encloses = |span: &&Slice<RegionKey>| {
        let is_around = |outer: String| {
            path.strip_prefix(&outer)
                .is_some_and(|it| it.starts_with('.'))
        };
        (span.start..=span.end).contains(&mark.t)
            && (span.value == mark.key || names.path(span.value).is_some_and(is_around))
    };
    let mut spans = timeline.tracks.iter().flat_map(|track| track.slices());
    spans.rfind(encloses)
}

fn tile(
    timeline: &Timeline,
    names: &Names,
    depth: usize,
    span: &Slice<RegionKey>,
    is_marked: bool,
) -> Markup {
    let (left, right) = (x(timeline, span.start), x(timeline, span.end));
    let whole = name(names, span.value);
    let time = (timeline.is_timed).then(|| duration((span.end - span.start) as f64 / 1e9));
    let tile = Tile {
        x: left,
        width: right - left,
        class: if depth == 0 { "phase" } else { "scope" },
        is_marked,
        name: &names
            .path(span.value)
            .map_or(whole.clone(), |path| plain(&path)),
        detail: time.as_deref().filter(|_| depth == 0).unwrap_or(""),
        tooltip: &(time.as_ref()).map_or(whole.clone(), |time| format!("{whole} · {time}")),
    };
    tile.draw()
}

/// Round times since the stretch began, with their coordinates.
fn times(timeline: &Timeline) -> Vec<(f64, String)> {
    let length = timeline.end - timeline.start;
    let spacing = round_spacing(length, MAX_TIME_LABELS).max(MICROSECOND);
    let label = |t: u64| {
        duration(t as f64 / 1e9)
            .replace(".00 ", " ")
            .replace(".0 ", " ")
    };
    let times = (0..=length / spacing).map(|tick| tick * spacing);
    times
        .map(|t| (x(timeline, timeline.start + t), label(t)))
        .collect()
}
