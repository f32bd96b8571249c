//! A labelled box on a track, as the timeline and the flame graph have them.

use crate::draw::chart::percentage;
use maud::{Markup, html};

/// A narrower tile, in a chart's units, couldn't be seen.
const MIN_WIDTH: f64 = 0.4;
/// A narrower tile has room for no label on any screen.
const MIN_LABELLED_WIDTH: f64 = 8.0;

pub struct Tile<'a> {
    pub x: f64,
    pub width: f64,
    pub class: &'a str,
    /// Whether it holds the peak or the failure. It is then drawn however narrow it is.
    pub is_marked: bool,
    /// Where a path doesn't fit, its last part is shown alone.
    pub name: &'a str,
    /// A figure that follows the name if there is room.
    pub detail: &'a str,
    pub tooltip: &'a str,
}

impl Tile<'_> {
    pub fn draw(&self) -> Markup {
        let (parents, last) = self
            .name
            .split_at(self.name.rfind('.').map_or(0, |dot| dot + 1));
        html! {
            @if self.width >= MIN_WIDTH || self.is_marked {
                span class={ "tile " (self.class) @if self.is_marked { " marked" } }
                    style={ "left:" (percentage(self.x)) ";width:" (percentage(self.width)) }
                    title=(self.tooltip) {
                    @if self.width >= MIN_LABELLED_WIDTH {
                        span.path { span { (last) } span { (parents) } }
                        @if !self.detail.is_empty() { span { " · " (self.detail) } }
                    }
                }
            }
        }
    }
}
