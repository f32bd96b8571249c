//! `optimizer_temporaries`: the optimizer's own blocks make the peak.

use super::promise::Verdict;
use super::run::{FLOOR, Run, scope_of};
use crate::replay::{Change, Life, Lives, OptimizerChange};
use highwater_status::facts::{Call, Update};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};

fn is_temporary(life: &Life) -> bool {
    life.phase == Phase::Optimizer && life.born > 0 && life.kind.is_none()
}

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    let moment = (run.moment()).filter(|moment| moment.location.phase == Phase::Optimizer)?;
    // State that the first update makes is no temporary, even if nobody counts it.
    let state = match run.fatal_failure() {
        Some(_) => 0,
        None => run.measured.phases.get(&Phase::Optimizer)?.at_end[Origin::Optimizer],
    };
    let bytes = match run.replay() {
        Some(replay) => replay.peak_of(is_temporary),
        None => moment.origins?[Origin::Optimizer],
    };
    let bytes =
        Some(bytes.saturating_sub(state)).filter(|&it| it >= FLOOR.max(moment.allocated / 20))?;
    let largest = (moment.blocks.iter()).find(|block| block.origin == Some(Origin::Optimizer));
    let finding = |cure: String| {
        build!(Finding {
            kind: FindingKind::OptimizerTemporaries,
            bytes,
            phase: Some(Phase::Optimizer),
            scope: scope_of(&moment.location),
            source: (largest.and_then(|block| block.source.clone())).or(run.line_of(Call::Update)),
            text: format!("The optimizer's own temporaries take {}.", size(bytes)),
            cure,
        })
    };
    let fused = Change::Optimizer(OptimizerChange::Fused);
    if run
        .replay()
        .is_some_and(|replay| replay.allows(&fused).is_ok())
    {
        return run.promise(finding(run.how_to(&fused)?), &[fused]);
    }
    let optimizers = &run.measured.facts.optimizers;
    let may_be_split = optimizers
        .iter()
        .any(|it| it.update == Some(Update::Foreach));
    if run.measured.framework == highwater_status::measurements::Framework::PyTorch && !may_be_split
    {
        return None;
    }
    let cure = run.advice().one_weight_at_a_time.to_owned();
    run.limit(finding(cure), &|lives: &mut Lives| {
        lives.lives.retain(|it| !is_temporary(it))
    })
}
