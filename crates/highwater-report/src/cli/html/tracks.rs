//! The time axis of a stage, with the phases and scopes that ran. Two charts stand on it.

use super::tile::Tile;
use crate::cli::nesting::{Names, RegionKey};
use crate::cli::picture::{Mark, Picture};
use crate::cli::series::Slice;
use crate::draw::chart::{SIZE, rounded, ruler};
use crate::text::{duration, fraction, plain};
use maud::{Markup, html};

const MAX_DIVIDERS: usize = 64;
const MAX_TIME_LABELS: u64 = 8;

/// The coordinate of a time.
pub fn x(picture: &Picture, t: u64) -> f64 {
    rounded(SIZE * fraction(t.saturating_sub(picture.start), picture.end - picture.start))
}

pub fn name(names: &Names, key: RegionKey) -> String {
    names.describe(key).unwrap_or_else(|| "no scope".into())
}

/// Lines through a chart at the start of each phase, and at the peak.
pub fn dividers(picture: &Picture) -> Markup {
    let line = |t| format!("M{} 0V{SIZE}", x(picture, t));
    let phases = picture.tracks[0].slices().iter().skip(1).take(MAX_DIVIDERS);
    html! {
        @for phase in phases { path.divider d=(line(phase.start)) {} }
        @if let Some(peak) = picture.peak { path.peak-line d=(line(peak.t)) {} }
    }
}

/// The tracks of phases and scopes, over a ruler of times.
pub fn draw(picture: &Picture, names: &Names) -> Markup {
    html! {
        @for (depth, track) in picture.tracks.iter().enumerate() {
            @if !track.slices().is_empty() {
                div.track {
                    span.side { @match depth { 0 => "phase", 1 => "scope", _ => "" } }
                    @for span in track.slices() { (tile(picture, names, depth, span)) }
                }
            }
        }
        (ruler(times(picture)))
    }
}

fn tile(picture: &Picture, names: &Names, depth: usize, span: &Slice<RegionKey>) -> Markup {
    let (left, right) = (x(picture, span.start), x(picture, span.end));
    let whole = name(names, span.value);
    let time = duration((span.end - span.start) as f64 / 1e9);
    let holds = |mark: Mark| span.value == mark.key && (span.start..=span.end).contains(&mark.t);
    let tile = Tile {
        x: left,
        width: right - left,
        class: if depth == 0 { "phase" } else { "scope" },
        is_marked: picture.failure.or(picture.peak).is_some_and(holds),
        name: &names
            .path(span.value)
            .map_or(whole.clone(), |path| plain(&path)),
        detail: if depth == 0 { &time } else { "" },
        tooltip: &format!("{whole} · {time}"),
    };
    tile.draw()
}

/// Round times since the stage began, with their coordinates.
fn times(picture: &Picture) -> Vec<(f64, String)> {
    let length = picture.end - picture.start;
    let round_numbers = (3..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
    let mut spacings = round_numbers.filter(|spacing| length / spacing < MAX_TIME_LABELS);
    let spacing = spacings.next().unwrap_or(u64::MAX);
    let label = |t: u64| {
        duration(t as f64 / 1e9)
            .replace(".00 ", " ")
            .replace(".0 ", " ")
    };
    let times = (0..=length / spacing).map(|tick| tick * spacing);
    times
        .map(|t| (x(picture, picture.start + t), label(t)))
        .collect()
}
