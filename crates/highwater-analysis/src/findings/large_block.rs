//! `large_block`: one block is a tenth of the peak or more.

use super::logits;
use super::promise::Verdict;
use super::run::{Run, place, scope_of, scope_source};
use crate::replay::Lives;
use highwater_status::text::size;
use highwater_status::{Block, Finding, FindingKind, Level, Moment, Origin, Phase, build};

/// A CPU's matrix library keeps a buffer of the size of a core's cache, which is no tensor.
const LARGEST_CACHE: u64 = 3 << 20;

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    logits::find(run).or_else(|| {
        let finding = largest(run)?;
        let bytes = finding.bytes as f64;
        let remove = |lives: &mut Lives| {
            lives
                .lives
                .retain(|it| it.bytes != bytes || it.kind.is_some())
        };
        run.limit(finding, &remove)
    })
}

fn largest(run: &Run<'_>) -> Option<Finding> {
    let moment = run.moment()?;
    let all = moment.allocated;
    // The optimizer's blocks have a rule of their own, and a kernel's scratch is beyond the user.
    let is_scratch = |it: &Block| {
        it.tensor.is_none() && it.location.phase == Phase::Backward && run.is_libtorch()
    };
    let is_open_to_change = |it: &Block| it.location.phase != Phase::Optimizer && !is_scratch(it);
    let is_large = |block: &Block| {
        block.bytes > LARGEST_CACHE
            && block.bytes >= all.div_ceil(10)
            && (is_open_to_change(block) || run.fatal_failure().is_some())
    };
    let is_setup = |block: &Block| block.origin == Some(Origin::Setup);
    // What stays from before the first step is the matter of `untracked_weights`.
    let is_loading = moment.step.is_none() && moment.steps_before == 0;
    let mut blocks =
        (moment.blocks.iter()).filter(|it| is_large(it) && (is_loading || !is_setup(it)));
    let largest = blocks.next();

    let request = run.fatal_failure().and_then(|it| it.request.as_ref());
    let is_largest = |it: &&Block| is_large(it) && largest.is_none_or(|live| live.bytes < it.bytes);
    if let Some(request) = request.filter(is_largest) {
        // A device that is observed only in some steps tells of a refusal late.
        if run.measured.forward_ends.is_some() {
            return Some(build!(Finding {
                kind: FindingKind::LargeBlock,
                bytes: request.bytes,
                text: format!(
                    "One block of {} was refused, at a place that is unknown.",
                    size(request.bytes)
                ),
                cure: run.advice().large_block.to_owned(),
            }));
        }
        let remark = format!("It was refused, with {} in use.", size(all));
        return Some(finding(run, moment, request, &remark));
    }
    // Until the first step begins, nothing tells whether a block is a weight that will be tracked.
    let block = largest.filter(|block| !is_setup(block) || run.fatal_failure().is_some())?;
    let share = format!("It is {}", run.share(block.bytes));
    let remark = match blocks.filter(|other| other.bytes == block.bytes).count() {
        0 => format!("{share}."),
        1 => format!("{share}, and another block is as large."),
        others => format!("{share}, and at least {others} other blocks are as large."),
    };
    Some(finding(run, moment, block, &remark))
}

fn finding(run: &Run<'_>, moment: &Moment, block: &Block, remark: &str) -> Finding {
    let source = (block.source.clone()).or_else(|| scope_source(moment, &block.location.scope));
    let operation = block
        .operation
        .as_ref()
        .map(|name| format!(", from `{name}`"));
    let operation = operation.unwrap_or_default();
    let tensor = block
        .tensor
        .as_ref()
        .map(|tensor| format!(" ({tensor}{operation})"));
    // The block may be from before the first step, so "between steps" could be wrong.
    let place = place(
        &block.location,
        block.in_step,
        "outside steps",
        source.as_deref(),
    );
    let advice = run.advice();
    let side = broadcast_side(run, block);
    let tensor = tensor.or(side.map(|side| format!(" ([{side}, {side}])")));
    // No loss means to compare each prediction with every target.
    let is_loss = (block.operation.as_deref()).is_some_and(|it| it.ends_with("loss"));
    let (level, cure) = match side {
        Some(_) if is_loss => (Level::Fault, advice.check_shape.into()),
        Some(_) => (
            Level::Option,
            format!("{} {}", advice.check_shape, advice.large_block),
        ),
        None => (Level::Option, advice.large_block.into()),
    };
    build!(Finding {
        kind: FindingKind::LargeBlock,
        level,
        bytes: block.bytes,
        phase: Some(block.location.phase),
        scope: scope_of(&block.location),
        text: format!(
            "One block of {}{} is allocated {place}. {remark}",
            size(block.bytes),
            tensor.unwrap_or_default()
        ),
        cure,
        source,
    })
}

/// The length of a column that the run has, if the block is that column broadcast to a square.
fn broadcast_side(run: &Run<'_>, block: &Block) -> Option<u64> {
    let is_product = (block.operation.as_deref()).is_some_and(|it| it.ends_with("mm"));
    let columns = run
        .evidence
        .tensors
        .iter()
        .filter(|it| it.shape.get(1..) == Some(&[1]));
    let is_side = |side: &u64| {
        [4, 8]
            .map(|it| side.saturating_pow(2).saturating_mul(it))
            .contains(&block.bytes)
    };
    columns
        .map(|it| it.shape[0])
        .find(is_side)
        .filter(|_| !is_product)
}
