//! Names for spans that share one name and one parent.
//!
//! A model's spans may live as long as it does, as candle's do, or be made anew for each call, as
//! by `#[instrument]`. The first kind keep their numbers, also if a step skips some. The second
//! kind take the numbers of those that have closed, once the parent is entered again.

use foldhash::fast::FixedState;
use std::collections::HashMap;
use tracing::span::Id;

/// Siblings past this many share one name, so that a loop over batches doesn't make one for each.
const MAX_SIBLINGS: usize = 256;

/// The region in which a span is entered.
#[derive(Clone, Copy)]
pub(super) struct Parent {
    pub tracker: u32,
    pub scope: u32,
    /// Differs each time that the region is entered. `None` outside all regions.
    pub visit: Option<u64>,
}

/// One numbered name, and the span that has it.
struct Sibling {
    span: Id,
    /// The visit of the parent in which it was last taken.
    visit: Option<u64>,
    label: String,
}

#[derive(Default)]
pub(super) struct Siblings {
    tracker: u32,
    /// By the parent's path and the spans' name.
    rows: HashMap<(u32, &'static str), Vec<Sibling>, FixedState>,
}

impl Siblings {
    /// The scope name for `span`, which is being entered in `parent`.
    pub fn label(
        &mut self,
        parent: Parent,
        name: &'static str,
        span: &Id,
        is_open: impl Fn(&Id) -> bool,
    ) -> &str {
        if std::mem::replace(&mut self.tracker, parent.tracker) != parent.tracker {
            self.rows.clear();
        }
        let siblings = self.rows.entry((parent.scope, name)).or_default();
        let is_vacant = |sibling: &Sibling| {
            (parent.visit.is_none() || sibling.visit != parent.visit) && !is_open(&sibling.span)
        };
        let number = (siblings.iter().position(|sibling| sibling.span == *span))
            .or_else(|| siblings.iter().position(is_vacant))
            .unwrap_or(siblings.len().min(MAX_SIBLINGS));
        if number == siblings.len() {
            siblings.push(Sibling {
                span: span.clone(),
                visit: None,
                label: match number {
                    0 => name.to_owned(),
                    MAX_SIBLINGS => format!("{name}_rest"),
                    _ => format!("{name}_{number}"),
                },
            });
        }
        let sibling = &mut siblings[number];
        (sibling.span, sibling.visit) = (span.clone(), parent.visit);
        &sibling.label
    }
}
