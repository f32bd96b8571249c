//! `neighbour`: at a refusal, another process held the room that was needed.

use super::evidence::{Evidence, MIB, percent};
use crate::source::built_in::BuiltIn;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, build};

/// The most that this process's own context and libraries are taken to hold beside its allocator.
const OWN_CONTEXT: u64 = 2048 * MIB;

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let failure = evidence.out_of_memory()?;
    let (details, capacity) = (failure.details, failure.details.capacity?);
    let held = (failure.snapshot.level.allocated).max(details.reserved.unwrap_or(0));
    // A driver keeps back a little, so it refuses slightly less than is free.
    let needed = (failure.requested_bytes.unwrap_or(0)).saturating_add(capacity / 100);
    // The details were read after the failing code had freed its locals, and may be a second old.
    // A memory pool has no limit of its own, so its refusal alone shows that the room was gone.
    let is_pool = evidence.summary.probe.built_in == Some(BuiltIn::CudaPool);
    let free = match details.free {
        Some(free) if free < needed => free,
        _ if is_pool && failure.requested_bytes.is_some() => needed,
        _ => return None,
    };
    let bytes = capacity.saturating_sub(held.saturating_add(free));
    let context = OWN_CONTEXT.min(capacity / 4);
    let would_fit =
        (held + context).saturating_add(failure.requested_bytes.unwrap_or(0)) <= capacity;
    if !would_fit || bytes <= context.max(capacity / 10) {
        return None;
    }
    let (device, cure) = match evidence.is_gpu {
        true => (
            "GPU",
            "`nvidia-smi` lists the GPU's processes. Stop the other one, or choose a free GPU with \
             `CUDA_VISIBLE_DEVICES`.",
        ),
        false => (
            "host",
            "Stop the other processes, or give the job more memory.",
        ),
    };
    Some(build!(Finding {
        kind: FindingKind::Neighbour,
        bytes,
        text: format!(
            "When this job ran out, it held only {} of the {device}'s {}. About {} ({}) was held \
             outside its allocator, most likely by another process.",
            size(held),
            size(capacity),
            size(bytes),
            percent(bytes, capacity)
        ),
        cure: cure.to_owned(),
    }))
}
