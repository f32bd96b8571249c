//! `large_block` for the loss of a model with many classes, which holds several copies of the logits.

use super::promise::Verdict;
use super::run::{FLOOR, Run};
use crate::replay::{Change, Life, Lives, NEVER};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Phase, build};

/// The cures' words name this number too.
const SLICES: f64 = 8.0;

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    let steps = run
        .replay()?
        .stretches()
        .iter()
        .filter(|it| it.step.is_some());
    let (bytes, step, logits) = (steps.filter_map(|lives| {
        let logits = logits(run, lives)?;
        Some((lives.peak_of(|it| is_copy(run, it, logits)), lives, logits))
    }))
    .max_by_key(|it| it.0)?;
    if bytes < FLOOR.max(run.replayed_peak()? / 5) {
        return None;
    }
    let copies = step
        .lives
        .iter()
        .filter(|it| it.born > 0 && is_copy(run, it, logits));
    let widest = copies.min_by_key(|it| std::cmp::Reverse(it.bytes as u64))?;
    let finding = build!(Finding {
        kind: FindingKind::LargeBlock,
        bytes: widest.bytes as u64,
        phase: Some(Phase::Forward),
        source: run.source(widest),
        text: format!(
            "The logits and the loss's copies of them take {}. The largest is {} of {}.",
            size(bytes),
            run.tensor(widest).or(run.tensor(logits))?,
            size(widest.bytes as u64)
        ),
        cure: run.advice().sliced_loss.to_owned(),
    });
    let classes = run.tensor(logits)?.shape.last();
    let slice = |lives: &mut Lives| {
        if let Some(logits) = self::logits(run, lives).copied() {
            let copies = lives
                .lives
                .iter_mut()
                .filter(|it| is_copy(run, it, &logits));
            copies.for_each(|life| life.bytes /= SLICES);
        }
        // Evaluation runs the same code. Where it has no trace, its logits are most of what it needs.
        let is_logits = |life: &Life| match life.block {
            Some(_) => run
                .tensor(life)
                .is_some_and(|it| it.shape.last() == classes),
            None => true,
        };
        let evaluated = lives
            .lives
            .iter_mut()
            .filter(|it| it.phase == Phase::Eval && it.kind.is_none());
        evaluated
            .filter(|it| is_logits(it))
            .for_each(|life| life.bytes /= SLICES);
    };
    run.promise(finding, &[Change::Edit(&slice)])
}

/// The first block of the forward pass that has a score for each class, where the classes far
/// outnumber the model's features.
fn logits<'a>(run: &Run<'_>, lives: &'a Lives) -> Option<&'a Life> {
    let is_activation = |it: &&Life| it.born > 0 && it.phase == Phase::Forward && it.kind.is_none();
    let activations = || {
        lives
            .lives
            .iter()
            .filter(is_activation)
            .filter(|it| it.grows())
    };
    let width = |life: &Life| run.tensor(life)?.shape.last().copied();
    let is_loss = |life: &&Life| {
        let operation = run.tensor(life).and_then(|it| it.operation.as_deref());
        operation.is_some_and(|it| it.contains("log_softmax") || it.contains("cross_entropy"))
    };
    let classes = activations().rfind(is_loss).and_then(width);
    let classes = (run.measured.facts.outputs.or(classes)).filter(|&it| it >= 1000)?;
    let largest = activations()
        .filter(|it| width(it) == Some(classes))
        .map(|it| it.bytes)
        .fold(0.0, f64::max);
    activations().find(|it| width(it) == Some(classes) && it.bytes * 2.5 >= largest)
}

/// Whether a block has as many values as the logits, in any floating dtype. A loss may drop a row.
fn is_copy(run: &Run<'_>, life: &Life, logits: &Life) -> bool {
    let is_in_pass = matches!(life.phase, Phase::Forward | Phase::Backward);
    let is_near = [0.5, 1.0, 2.0]
        .iter()
        .any(|it| (life.bytes / (logits.bytes * it) - 1.0).abs() < 0.02);
    let classes = run.tensor(logits).and_then(|it| it.shape.last());
    let has_classes = run
        .tensor(life)
        .is_none_or(|it| it.shape.iter().any(|it| Some(it) == classes));
    // Logits that an earlier step has leaked are the leak's, and no change to this loss frees them.
    let is_leaked = life.born == 0 && life.freed == NEVER;
    is_in_pass && !is_leaked && life.kind.is_none() && life.grows() && is_near && has_classes
}
