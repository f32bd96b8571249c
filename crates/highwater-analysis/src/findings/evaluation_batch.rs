//! An evaluation has a batch size of its own, with which all of its memory grows. That gives an option
//! of the kind `activations`, or the fault `batch` if the job ran out there.

use super::promise::Verdict;
use super::run::{FLOOR, Run, total};
use crate::replay::{Change, Lives};
use highwater_status::evidence::Block;
use highwater_status::facts::Call;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};

/// The most parts into which a batch of unknown size is split.
const MOST_PARTS: u64 = 64;

fn finding(
    run: &Run<'_>,
    kind: FindingKind,
    bytes: u64,
    text: String,
    parts: u64,
) -> Option<Finding> {
    let parts = parts.max(2).checked_next_power_of_two()?;
    (parts <= run.measured.facts.eval_batch.unwrap_or(MOST_PARTS)).then(|| {
        build!(Finding {
            kind,
            bytes,
            phase: Some(Phase::Eval),
            source: run.line_of(Call::Evaluate),
            text,
            cure: (run.advice().split_evaluation).replace("{parts}", &parts.to_string()),
        })
    })
}

pub(super) fn makes_the_peak(run: &Run<'_>) -> Option<Verdict> {
    let moment = run.moment().filter(|it| it.location.phase == Phase::Eval)?;
    let bytes = moment.origins?[Origin::Eval];
    if run.fatal_failure().is_some() || bytes < FLOOR.max(moment.allocated / 4) {
        return None;
    }
    let text = format!(
        "One batch of the evaluation takes {}, which is {}.",
        size(bytes),
        run.share(bytes)
    );
    let halve = |lives: &mut Lives| {
        let own = lives
            .lives
            .iter_mut()
            .filter(|it| it.phase == Phase::Eval && it.kind.is_none());
        // Autocast's copies of the weights stay as they are.
        let is_fixed = |block: &Block| block.batch_power == Some(0);
        own.filter(|it| !it.block.as_ref().is_some_and(is_fixed))
            .for_each(|it| it.bytes /= 2.0);
    };
    let finding = finding(run, FindingKind::Activations, bytes, text, 2)?;
    run.promise(finding, &[Change::Edit(&halve)])
}

pub(super) fn ran_out(run: &Run<'_>) -> Option<Finding> {
    let failure = run.fatal_failure()?;
    let moment = Some(&failure.moment).filter(|it| it.location.phase == Phase::Eval)?;
    let (own, requested) = (
        moment.origins?[Origin::Eval],
        failure.request.as_ref()?.bytes,
    );
    let room = (run.room()?).checked_sub(moment.allocated.saturating_sub(own))?;
    let bytes = total([own, requested]);
    let text = format!(
        "One batch of the evaluation needs over {}, and there is room for {}.",
        size(bytes),
        size(room)
    );
    // The pass didn't finish, and its next blocks may be as large as the refused one.
    let parts = total([bytes, requested, requested]).div_ceil(room.max(1));
    finding(run, FindingKind::Batch, bytes, text, parts)
}
