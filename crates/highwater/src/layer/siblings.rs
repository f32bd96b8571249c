//! Names for spans that share one name and one parent.
//!
//! A model's spans may live as long as it does, as candle's do, or be made anew for each call, as
//! by `#[instrument]`. The first kind keep their numbers, also if a step skips some. The second
//! kind take the numbers of those that have closed, once the parent is entered again.

use crate::stack::Parent;
use foldhash::fast::FixedState;
use highwater_runtime::Uncounted;
use std::collections::HashMap;
use tracing::span::Id;

/// Siblings past this many share one name, so that a loop over batches doesn't make one for each.
const MAX_SIBLINGS: usize = 256;

struct Seat {
    span: Id,
    /// The visit of the parent in which it was last taken.
    visit: Option<u64>,
    label: String,
}

#[derive(Default)]
pub(super) struct Siblings {
    tracker: u32,
    /// By the parent's path and the spans' name.
    rows: HashMap<(u32, &'static str), Vec<Seat>, FixedState>,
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
        let _own = Uncounted::begin();
        if std::mem::replace(&mut self.tracker, parent.tracker) != parent.tracker {
            self.rows.clear();
        }
        let seats = self.rows.entry((parent.scope, name)).or_default();
        let is_vacant = |seat: &Seat| {
            (parent.visit.is_none() || seat.visit != parent.visit) && !is_open(&seat.span)
        };
        let number = (seats.iter().position(|seat| seat.span == *span))
            .or_else(|| seats.iter().position(is_vacant))
            .unwrap_or(seats.len().min(MAX_SIBLINGS));
        if number == seats.len() {
            seats.push(Seat {
                span: span.clone(),
                visit: None,
                label: match number {
                    0 => name.to_owned(),
                    MAX_SIBLINGS => format!("{name}_rest"),
                    _ => format!("{name}_{number}"),
                },
            });
        }
        let seat = &mut seats[number];
        (seat.span, seat.visit) = (span.clone(), parent.visit);
        &seat.label
    }
}
