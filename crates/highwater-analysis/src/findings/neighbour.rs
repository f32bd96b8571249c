//! `neighbour`: at a refusal, another process held the room that was needed.

use super::run::{MIB, Run, total};
use crate::words::text::percent;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, build};

/// The most that this process's own context and libraries are taken to hold beside its allocator.
pub(super) const OWN_CONTEXT: u64 = 2048 * MIB;

pub(super) fn find(run: &Run<'_>) -> Option<Finding> {
    let failure = run.out_of_memory()?;
    let capacity = failure.capacity?;
    let held = failure.moment.allocated.max(failure.reserved.unwrap_or(0));
    let requested = failure.request.as_ref().map_or(0, |request| request.bytes);
    // A driver keeps back a little, so it refuses slightly less than is free.
    let needed = requested.saturating_add(capacity / 100);
    // The free memory was read after the failing code had freed its locals, and may be a second old.
    // A memory pool has no limit of its own, so its refusal alone shows that the room was gone.
    let free = match failure.free {
        Some(free) if free < needed => free,
        _ if run.measured.is_pool && failure.request.is_some() => needed,
        _ => return None,
    };
    let card = failure.card.unwrap_or_default();
    let (bytes, context, least) = match card.outside {
        // Whatever the last look at the card has missed came from others.
        Some(own) => (capacity.saturating_sub(total([held, own, free])), own, 0),
        None => {
            let context = OWN_CONTEXT.min(capacity / 4);
            (
                capacity.saturating_sub(total([held, free])),
                context,
                context,
            )
        }
    };
    let would_fit = total([held, context, requested]) <= capacity;
    if !would_fit || bytes <= least.max(capacity / 10) {
        return None;
    }
    let (device, cure) = match run.is_on_gpu() {
        true => ("GPU", run.advice().neighbour_on_gpu),
        false => ("host", run.advice().neighbour),
    };
    let holder = match card.outside {
        Some(_) => "by other processes",
        None => "outside its allocator, most likely by another process",
    };
    Some(build!(Finding {
        kind: FindingKind::Neighbour,
        bytes,
        text: format!(
            "When this job ran out, it held only {} of the {device}'s {}. About {} ({}) was held \
             {holder}.",
            size(held),
            size(capacity),
            size(bytes),
            percent(bytes, capacity)
        ),
        cure: cure.to_owned(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use highwater_status::evidence::{DeviceEvidence, Evidence};
    use highwater_status::measurements::FailedMoment;
    use highwater_status::{Block, ExitReason};

    /// A job that holds 1,000 MiB of a card's 16,000 is refused more.
    fn neighbour(requested: u64, free: u64, is_pool: bool) -> Option<u64> {
        let failure = build!(FailedMoment {
            reason: ExitReason::OutOfMemory,
            request: Some(build!(Block {
                bytes: requested * MIB
            })),
            reserved: Some(1000 * MIB),
            capacity: Some(16_000 * MIB),
            free: Some(free * MIB),
        });
        let mut device = DeviceEvidence::default();
        (device.measurements.is_pool, device.measurements.failure) = (is_pool, Some(failure));
        Some(find(&Run::new(&Evidence::default(), &device))?.bytes)
    }

    #[test]
    fn a_pools_refusal_shows_a_neighbour_that_came_after_the_last_look_at_the_card() {
        assert!(neighbour(50, 14_000, true).unwrap() > 14_000 * MIB);
        assert_eq!(neighbour(50, 14_000, false), None);
        assert_eq!(neighbour(14_500, 14_400, true), None);
    }
}
