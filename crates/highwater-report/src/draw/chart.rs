//! The frame of a chart.
//!
//! A chart's shapes are drawn in a square of [`SIZE`] units, which the browser stretches to the
//! width of the screen or the paper. Its labels are HTML, and so keep their size.

use highwater_analysis::words::text::{bytes, fraction};
use maud::{Markup, html};

pub const SIZE: f64 = 1000.0;

/// A coordinate, with no more digits than a screen can show.
pub fn rounded(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

/// A coordinate as a CSS percentage of the chart's width or height.
pub fn percentage(coordinate: f64) -> String {
    format!("{:.2}%", coordinate * 100.0 / SIZE)
}

/// The coordinate of `value` on an axis from 0 at the bottom to `most` at the top.
pub fn y(value: u64, most: u64) -> f64 {
    rounded(SIZE - fraction(value, most) * SIZE)
}

/// A rectangle as path data, so that many of one colour make one element.
pub fn rectangle(x: f64, y: f64, width: f64, height: f64) -> String {
    let [x, y, width, height] = [x, y, width, height].map(rounded);
    format!("M{x} {y}h{width}v{height}h-{width}z")
}

/// The SVG element that holds a chart's shapes.
pub fn canvas(label: &str, shapes: Markup) -> Markup {
    html! {
        svg viewBox={ "0 0 " (SIZE) " " (SIZE) } preserveAspectRatio="none" width="100%"
            height="120" role="img" aria-label=(label) { (shapes) }
    }
}

/// A chart of bytes, from 0 to `most`, that is `height` pixels high.
pub fn plot(most: u64, height: u32, content: Markup) -> Markup {
    let spacing = (most / 5).max(1).next_power_of_two();
    html! {
        div.plot style={ "height:" (height) "px" } {
            @for value in (0..=most / spacing).map(|tick| tick * spacing) {
                div.tick style={ "top:" (percentage(y(value, most))) } {
                    span.side { (bytes(value).replace(".00 ", " ").replace(".0 ", " ")) }
                }
            }
            (content)
        }
    }
}

/// The smallest round number that divides a length into fewer than `most` parts.
pub fn round_spacing(length: u64, most: u64) -> u64 {
    let mut round = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
    round.find(|it| length / it < most).unwrap_or(u64::MAX)
}

/// Labels under a chart, each at its coordinate. A narrow screen shows every other one.
pub fn ruler(labels: impl IntoIterator<Item = (f64, String)>) -> Markup {
    // A label at the right edge must end there.
    let shift = |x: f64| if x > 0.97 * SIZE { 100 } else { 50 };
    html! {
        div.ruler {
            @for (index, (x, label)) in labels.into_iter().enumerate() {
                span.minor[index % 2 == 1] style={
                    "left:" (percentage(x)) ";transform:translateX(-" (shift(x)) "%)"
                } { (label) " " }
            }
        }
    }
}
