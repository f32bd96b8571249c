//! `large_block`: one block is a tenth of the peak or more.

use super::evidence::{Evidence, percent};
use crate::accounting::position::Site;
use crate::source::backtrace::StackId;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};

/// A CPU's matrix library keeps a buffer of the size of a core's cache, which is no tensor.
const LARGEST_CACHE: u64 = 3 << 20;
const CURE: &str =
    "Compute it in slices or only for the rows that are needed, or keep it in a narrower dtype.";

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    let moment = evidence.moment()?;
    let all = moment.level.allocated;
    let is_large = |bytes: u64| bytes > LARGEST_CACHE && bytes >= all.div_ceil(10);
    // What stays from before the first step is the matter of `untracked_weights`.
    let is_loading = moment.step.is_none() && moment.steps_before == 0;
    let mut blocks = (moment.breakdown.largest.iter().flatten())
        .filter(|block| is_large(block.bytes) && (is_loading || block.origin != Origin::Setup));
    let largest = blocks.next();

    let requested = evidence
        .fatal_failure()
        .and_then(|failure| failure.requested_bytes);
    let is_largest = |&bytes: &u64| is_large(bytes) && largest.is_none_or(|b| b.bytes < bytes);
    if let Some(bytes) = requested.filter(is_largest) {
        if evidence.summary.probe.observation_point.is_some() {
            return Some(build!(Finding {
                kind: FindingKind::LargeBlock,
                bytes,
                text: format!(
                    "One block of {} was refused, at a place that is unknown.",
                    size(bytes)
                ),
                cure: CURE.to_owned(),
            }));
        }
        let here = Site::new(moment.position, moment.step.is_some());
        let site = moment.refusal.map_or(here, |refusal| refusal.site);
        let stack = moment.refusal.and_then(|refusal| refusal.stack);
        let remark = format!("It was refused, with {} in use.", size(all));
        return Some(finding(evidence, bytes, site, stack, &remark));
    }
    // Until the first step begins, nothing tells whether a block is a weight that will be tracked.
    let block = largest
        .filter(|block| block.origin != Origin::Setup || evidence.fatal_failure().is_some())?;
    let share = format!(
        "It is {} of {}",
        percent(block.bytes, all),
        evidence.moment_name()
    );
    let remark = match blocks.filter(|other| other.bytes == block.bytes).count() {
        0 => format!("{share}."),
        1 => format!("{share}, and another block is as large."),
        others => format!("{share}, and at least {others} other blocks are as large."),
    };
    Some(finding(
        evidence,
        block.bytes,
        block.site,
        block.stack,
        &remark,
    ))
}

fn finding(
    evidence: &Evidence<'_>,
    bytes: u64,
    site: Site,
    stack: Option<StackId>,
    remark: &str,
) -> Finding {
    let (places, position) = (evidence.places, site.position());
    let source = stack.and_then(|stack| places.source(stack));
    let source = source.or_else(|| places.scope_source(position.scope));
    let tensor = places.tensor(bytes).map(|tensor| format!(" ({tensor})"));
    let place = match (position.phase, site.is_in_step()) {
        (Phase::Other, false) => {
            (evidence.place(site, source.as_deref())).replacen("between", "outside", 1)
        }
        _ => evidence.place(site, source.as_deref()),
    };
    build!(Finding {
        kind: FindingKind::LargeBlock,
        bytes,
        phase: Some(position.phase),
        scope: places.path(position.scope),
        text: format!(
            "One block of {}{} is allocated {place}. {remark}",
            size(bytes),
            tensor.unwrap_or_default()
        ),
        cure: CURE.to_owned(),
        source,
    })
}
