//! `no_gradient`: the optimizer holds weights that get no gradient.

use super::cures::Cures;
use super::evidence::Evidence;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, build};

/// An expert that the first batches pass over gets this many steps to have its turn.
const PATIENCE: u64 = 3;

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let weights = evidence.weights;
    let steps = (evidence.summary.history.last_finished).map_or(0, |last| last + 1);
    if weights.without_gradient == 0 || steps < PATIENCE && !evidence.is_last {
        return None;
    }
    let more = match weights.without_gradient - weights.examples.len() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    Some(build!(Finding {
        kind: FindingKind::NoGradient,
        bytes: weights.bytes_without_gradient,
        text: format!(
            "No gradient has ever reached {} of the optimizer's {} weights ({}), so it doesn't train {}{more}.",
            weights.without_gradient,
            weights.count,
            size(weights.bytes_without_gradient),
            weights.examples.join(", ")
        ),
        cure: Cures::of(evidence.framework).no_gradient.to_owned(),
    }))
}
