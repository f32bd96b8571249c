//! `no_gradient`: the optimizer holds weights that get no gradient.

use super::run::Run;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Level, build};

/// An expert that the first batches pass over gets this many steps to have its turn.
const PATIENCE: u64 = 3;

pub(super) fn find(run: &Run<'_>) -> Option<Finding> {
    let weights = &run.measured.weights;
    let has_waited = run.measured.last_finished_step >= Some(PATIENCE - 1);
    if weights.without_gradient == 0 || !has_waited && !run.measured.has_ended {
        return None;
    }
    let more = match (weights.without_gradient).saturating_sub(weights.examples.len() as u64) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    Some(build!(Finding {
        kind: FindingKind::NoGradient,
        // Many stock models have a spare head or two.
        level: match weights.without_gradient >= weights.count.div_ceil(4) {
            true => Level::Fault,
            false => Level::Option,
        },
        bytes: weights.bytes_without_gradient,
        text: format!(
            "No gradient has ever reached {} of the optimizer's {} weights ({}), so it doesn't train {}{more}.",
            weights.without_gradient,
            weights.count,
            size(weights.bytes_without_gradient),
            weights.examples.join(", ")
        ),
        cure: run.advice().no_gradient.to_owned(),
    }))
}
