//! One stacked bar, and its legend.

use highwater_analysis::words::text::{bytes, fraction, percent};
use maud::{Markup, html};
use std::borrow::Cow;

/// A part of a whole. `class` picks its colour in the style sheet.
#[derive(Clone)]
pub struct Segment {
    pub label: Cow<'static, str>,
    pub class: Cow<'static, str>,
    pub bytes: u64,
}

impl Segment {
    pub fn new(
        label: impl Into<Cow<'static, str>>,
        class: impl Into<Cow<'static, str>>,
        bytes: u64,
    ) -> Self {
        Self {
            label: label.into(),
            class: class.into(),
            bytes,
        }
    }
}

pub fn total(segments: &[Segment]) -> u64 {
    let sizes = segments.iter().map(|segment| segment.bytes);
    sizes.fold(0, u64::saturating_add)
}

/// A bar whose full width stands for `scale` bytes.
pub fn bar(segments: &[Segment], scale: u64) -> Markup {
    let width = |part| format!("width:{:.2}%", fraction(part, scale) * 100.0);
    html! {
        span.bar {
            @for segment in segments.iter().filter(|segment| segment.bytes > 0) {
                span class=(segment.class) style=(width(segment.bytes))
                    title={ (segment.label) ": " (bytes(segment.bytes)) } {}
            }
        }
    }
}

/// Each segment's colour, name, size and share.
pub fn legend(segments: &[Segment]) -> Markup {
    let total = total(segments);
    html! {
        ul.legend {
            @for segment in segments.iter().filter(|segment| segment.bytes > 0) {
                li {
                    (key(&segment.class, &segment.label))
                    b { " " (bytes(segment.bytes)) " " } small { (percent(segment.bytes, total)) }
                }
            }
        }
    }
}

/// A colour and what it means.
pub fn key(class: &str, label: &str) -> Markup {
    html! { span.key { i class=(class) {} (label) } }
}
