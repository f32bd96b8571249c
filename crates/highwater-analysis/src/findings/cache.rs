//! `cache`: at a refusal, the allocator's cache held the room that was needed.

use super::run::{FLOOR, Run};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, build};

pub(super) fn find(run: &Run<'_>) -> Option<Finding> {
    let failure = run.out_of_memory()?;
    let (requested, reserved) = (failure.request.as_ref()?.bytes, failure.reserved?);
    // A step that wasn't observed is taken to have needed as much as any that was.
    let observed = failure.moment.at_least.then_some(run.measured.peak);
    let allocated = failure.moment.allocated.max(observed.unwrap_or(0));
    let cached = reserved.saturating_sub(allocated);
    let free = failure.free.unwrap_or(0);
    // Every allocator wastes a little by rounding, and a full device is refused small sizes too.
    let is_worth_it = cached >= FLOOR.max(reserved / 20);
    (is_worth_it && free < requested && cached >= requested - free).then(|| {
        build!(Finding {
            kind: FindingKind::Cache,
            bytes: cached,
            text: format!(
                "When {} was refused, the allocator held {} in no tensor, but in no piece that was \
                 large enough.",
                size(requested),
                size(cached)
            ),
            cure: run.advice().cache.to_owned(),
        })
    })
}
