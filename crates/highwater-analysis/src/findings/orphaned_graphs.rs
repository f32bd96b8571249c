//! `graph_kept` under burn, which keeps a graph that nothing refers to until the next backward pass.

use super::graph_kept::forget;
use super::piles::free_headers;
use super::promise::Verdict;
use super::run::{FLOOR, Run};
use crate::replay::{Change, Life, Lives, NEVER};
use highwater_status::measurements::Framework;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Level, Origin, Phase, build};

fn is_from_between_steps(life: &Life) -> bool {
    life.kind.is_none()
        && life.block.is_some()
        && matches!(life.origin, Origin::Eval | Origin::Other)
}

/// The indices of the blocks from before the step that its backward pass sweeps away. A graph that
/// it uses, as that of a policy's episode, goes bit by bit while gradients are made.
fn swept(lives: &Lives) -> Option<Vec<usize>> {
    let (all, pass) = (&lives.lives, lives.phases(Phase::Backward).next()?);
    let last_made = all
        .iter()
        .map(|it| it.born)
        .filter(|&it| it < pass.end)
        .max()?;
    let is_freed = |it: &Life| it.born == 0 && (pass.start..pass.end).contains(&it.freed);
    let freed = (0..all.len()).filter(|&it| is_from_between_steps(&all[it]) && is_freed(&all[it]));
    Some(freed.filter(|&it| all[it].freed > last_made).collect())
}

fn build_no_graph(run: &Run<'_>, lives: &mut Lives) {
    let mut graphs = swept(lives).unwrap_or_default();
    graphs.iter().for_each(|&it| lives.lives[it].bytes = 0.0);
    if lives.step.is_none() {
        let stays = |it: &Life| it.born > 0 && it.freed == NEVER && is_from_between_steps(it);
        graphs.extend((0..lives.lives.len()).filter(|&it| stays(&lives.lives[it])));
        forget(lives, &graphs);
    }
    if !graphs.is_empty() {
        free_headers(run, lives, 1.0);
    }
}

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    (run.measured.framework == Framework::Burn).then_some(())?;
    let piles = run.replay()?.stretches().iter().filter_map(|lives| {
        let swept = swept(lives)?.into_iter().map(|it| &lives.lives[it]);
        let bytes = swept.clone().map(|it| it.bytes).sum::<f64>() as u64;
        Some((bytes, swept.max_by_key(|it| it.bytes as u64)?))
    });
    let (bytes, largest) = piles.max_by_key(|it| it.0).filter(|it| it.0 >= FLOOR)?;
    let finding = build!(Finding {
        kind: FindingKind::GraphKept,
        level: Level::Fault,
        bytes,
        phase: Some(largest.phase),
        source: run.source(largest),
        text: format!(
            "Passes between steps build graphs that no backward pass uses. burn keeps them until the \
             next one, and they take {}.",
            size(bytes)
        ),
        cure: run.advice().no_graph.to_owned(),
    });
    run.promise(
        finding,
        &[Change::Edit(&|lives| build_no_graph(run, lives))],
    )
}
