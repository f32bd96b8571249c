//! `cache`: at a refusal, the allocator's cache held the room that was needed.

use super::cures::Cures;
use super::evidence::{Evidence, FLOOR};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, build};

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let failure = evidence.out_of_memory()?;
    let (requested, details) = (failure.requested_bytes?, failure.details);
    let reserved = details.reserved?;
    // A step that wasn't observed is taken to have needed as much as any that was.
    let observed = (failure.snapshot.is_unobserved).then_some(evidence.summary.lifetime_peak);
    let allocated = (failure.snapshot.level.allocated).max(observed.unwrap_or(0));
    let cached = reserved.saturating_sub(allocated);
    let free = details.free.unwrap_or(0);
    // Every allocator wastes a little by rounding, and a full device is refused small sizes too.
    let is_worth_it = cached >= FLOOR.max(reserved / 20);
    (is_worth_it && free < requested && cached + free >= requested).then(|| {
        build!(Finding {
            kind: FindingKind::Cache,
            bytes: cached,
            text: format!(
                "When {} was refused, the allocator held {} in no tensor, but in no piece that was \
                 large enough.",
                size(requested),
                size(cached)
            ),
            cure: Cures::of(evidence.framework).cache.to_owned(),
        })
    })
}
