//! `graph_kept`: a graph outlives the last backward pass of its step, or no backward pass uses it.

use super::leak;
use super::promise::Verdict;
use super::run::{FLOOR, Run, bytes_of};
use crate::replay::{Change, Life, Lives, NEVER, Span, Time};
use crate::words::advice;
use highwater_status::facts::Call;
use highwater_status::measurements::Framework;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Level, Origin, Phase, build};
use std::collections::{HashMap, HashSet};

/// Evaluation has piled up when it holds the blocks of so many forward passes. A larger batch has
/// larger blocks, but no more of them.
const PILED_PASSES: u64 = 3;
/// Without a graph, a layer's input and its output are all that a pass holds.
const HELD_WITHOUT_GRAPH: usize = 2;

fn is_activation(life: &Life) -> bool {
    life.kind.is_none() && matches!(life.phase, Phase::Forward | Phase::Eval)
}

/// The index of the last of these spans that has begun before `time`.
pub(super) fn last_begun(spans: &[Span], time: Time) -> Option<usize> {
    spans.partition_point(|it| it.start < time).checked_sub(1)
}

/// The step's last backward pass, and a test for the activations that stay through the update after
/// it. A GAN's graph outlives only the first of its two updates.
fn survivors(lives: &Lives) -> Option<(Span, impl Fn(&Life) -> bool + use<>)> {
    let backward = *lives.phases(Phase::Backward).last()?;
    let update = *lives
        .phases(Phase::Optimizer)
        .find(|it| it.start > backward.end)?;
    let survives = move |it: &Life| {
        let is_this_steps = (1..backward.start).contains(&it.born) && it.phase == Phase::Forward;
        is_activation(it) && is_this_steps && it.freed >= update.end
    };
    Some((backward, survives))
}

pub(super) fn after_backward(run: &Run<'_>) -> Option<Verdict> {
    let step = run.usual_step()?;
    let (backward, survives) = survivors(step)?;
    let kept = bytes_of(step, &survives);
    let is_of_pass = |it: &Life| it.born > 0 && it.is_alive_at(backward.start);
    let activations = bytes_of(step, |it| is_activation(it) && is_of_pass(it));
    // A growing cache is made anew in each forward pass. It is a leak, and no graph.
    let cached = leak::bytes_of_growing_caches(run, Phase::Forward);
    // The batch and the model's outputs usually stay, and are a small part of all activations.
    if kept.saturating_sub(cached) <= activations.saturating_sub(cached) / 2
        || kept < run.floor_beside_workspaces(step.step == Some(0))
    {
        return None;
    }
    let retained_at = run.line_of(Call::RetainGraph);
    let (level, call, cure) = match retained_at {
        Some(_) => (
            Level::Fault,
            Call::RetainGraph,
            run.advice().retain_no_graph,
        ),
        None => (
            Level::Option,
            Call::Backward,
            advice::free_graph(run.measured),
        ),
    };
    let finding = build!(Finding {
        kind: FindingKind::GraphKept,
        level,
        bytes: kept,
        phase: Some(Phase::Forward),
        source: run.line_of(call),
        text: format!(
            "{} of the forward pass's {} still alive in the optimizer.",
            size(kept),
            if level == Level::Fault {
                "graph is"
            } else {
                "activations are"
            }
        ),
        cure: cure.to_owned(),
    });
    let frees_on_the_way = run.is_libtorch();
    let cure = |lives: &mut Lives| free_in_backward(lives, frees_on_the_way);
    run.promise(finding, &[Change::Edit(&cure)])
}

/// Lets each backward pass free the activations that no later one uses, when it leaves their scopes
/// or else at its end.
fn free_in_backward(lives: &mut Lives, frees_on_the_way: bool) {
    let Some((_, survives)) = survivors(lives) else {
        return;
    };
    let passes: Vec<Span> = lives.phases(Phase::Backward).copied().collect();
    let mut ends = HashMap::new();
    for span in (lives.spans.iter()).filter(|it| it.scope.is_some() && frees_on_the_way) {
        if let Some(pass) = last_begun(&passes, span.start)
            && span.start < passes[pass].end
        {
            // The loss lies in no scope, and comes first.
            ends.entry((pass, None)).or_insert(span.start);
            ends.insert((pass, span.scope), span.end);
        }
    }
    // The step before would have left none either.
    let is_left_over = |it: &Life| it.born == 0 && it.freed != NEVER && it.phase == Phase::Forward;
    lives
        .lives
        .retain(|it| !(is_activation(it) && is_left_over(it)));
    let is_of_graph = |it: &&mut Life| is_activation(it) && it.phase == Phase::Forward;
    for life in lives.lives.iter_mut().filter(is_of_graph) {
        if let Some(pass) = last_begun(&passes, life.freed)
            && (1..passes[pass].start).contains(&life.born)
            && (survives(life) || pass + 1 < passes.len() && life.freed > passes[pass].end)
        {
            life.freed = *ends.get(&(pass, life.scope)).unwrap_or(&passes[pass].end);
        }
    }
}

pub(super) fn without_backward(run: &Run<'_>) -> Option<Verdict> {
    never_used(run, Phase::Forward, Some(run.line_of(Call::UnusedGraph)?))
}

/// An adapter that sees graphs names the call. Otherwise only their number tells of them.
pub(super) fn in_evaluation(run: &Run<'_>) -> Option<Verdict> {
    let source = run.line_of(Call::GraphInEvaluation);
    let is_told = run.measured.framework == Framework::PyTorch;
    (source.is_some() || !is_told && evaluation_piles_up_graphs(run))
        .then(|| never_used(run, Phase::Eval, source))?
}

fn never_used(run: &Run<'_>, phase: Phase, source: Option<String>) -> Option<Verdict> {
    let graphs = run.replay()?.stretches().iter().map(|lives| {
        let mut graphs = Lives::default();
        (graphs.lives).extend(unused(lives, phase).into_iter().map(|it| lives.lives[it]));
        graphs.peak_of(|_| true)
    });
    let bytes = graphs.max().filter(|&bytes| bytes >= FLOOR)?;
    let passes = match &source {
        Some(source) => format!("The model's calls at {source} build"),
        None => "Evaluation builds".into(),
    };
    let finding = build!(Finding {
        kind: FindingKind::GraphKept,
        level: Level::Fault,
        bytes,
        phase: Some(phase),
        text: format!(
            "{passes} graphs that no backward pass uses. Up to {} of them are alive at once.",
            size(bytes)
        ),
        cure: run.advice().no_graph.to_owned(),
        source,
    });
    let cure = |lives: &mut Lives| build_no_unused_graphs(lives, phase);
    run.promise(finding, &[Change::Edit(&cure)])
}

/// Replays a phase's passes whose graphs no backward pass uses as if they built none.
pub(super) fn build_no_unused_graphs(lives: &mut Lives, phase: Phase) {
    forget(lives, &unused(lives, phase));
}

/// Frees these activations, which come oldest first, as a pass without a graph would.
pub(super) fn forget(lives: &mut Lives, indices: &[usize]) {
    for (&index, &later) in indices.iter().zip(indices.iter().skip(HELD_WITHOUT_GRAPH)) {
        lives.lives[index].freed = lives.lives[index].freed.min(lives.lives[later].born);
    }
}

/// Whether evaluation holds the blocks of several passes, from most of the layers that keep any.
/// Results that it collects are many blocks too, but they are all alike.
fn evaluation_piles_up_graphs(run: &Run<'_>) -> bool {
    let layers = |lives: &Lives, phase, time| {
        let alive = lives.lives.iter().filter(|it| it.is_alive_at(time));
        let alive = alive.filter(|it| it.phase == phase && it.kind.is_none());
        let places = alive.map(|it| (it.scope, it.scope.is_none().then_some(it.bytes as u64)));
        places.collect::<HashSet<_>>().len()
    };
    let test = || {
        let (evaluation, forward) = (run.phase(Phase::Eval)?, run.phase(Phase::Forward)?);
        let step = run.usual_step()?;
        let trained = layers(
            step,
            Phase::Forward,
            step.phases(Phase::Backward).next()?.start,
        );
        let evaluated = run.replay()?.stretches().iter().filter_map(|lives| {
            let last = lives.lives.iter().rfind(|it| it.origin == Origin::Eval)?;
            Some(layers(lives, Phase::Eval, last.born))
        });
        Some(evaluation.blocks / PILED_PASSES >= forward.blocks && evaluated.max()? * 2 > trained)
    };
    test() == Some(true)
}

/// The indices of the activations that a graph keeps and no backward pass frees, oldest first.
fn unused(lives: &Lives, phase: Phase) -> Vec<usize> {
    // A layer that has run forward more often than backward has had such a pass.
    let mut surplus = HashMap::<u32, i64>::new();
    for (scope, phase) in lives
        .spans
        .iter()
        .filter_map(|it| Some((it.scope?, it.phase)))
    {
        *surplus.entry(scope).or_default() += match phase {
            Phase::Forward => 1,
            Phase::Backward => -1,
            _ => 0,
        };
    }
    let passes: Vec<_> = lives.phases(Phase::Backward).copied().collect();
    let is_unused = |life: &Life| {
        let last_pass = last_begun(&passes, life.freed);
        match life.scope {
            _ if life.phase != phase => false,
            _ if phase == Phase::Eval => true,
            _ if last_pass.is_some_and(|it| life.freed < passes[it].end) => false,
            Some(scope) => surplus.get(&scope) > Some(&0),
            None => last_pass == last_begun(&passes, life.born),
        }
    };
    let all = &lives.lives;
    let is_traced = |life: &Life| life.block.is_some() && life.origin != Origin::Setup;
    (0..all.len())
        .filter(|&it| is_activation(&all[it]) && is_traced(&all[it]))
        .filter(|&it| is_unused(&all[it]) && is_kept(all, it))
        .collect()
}

/// Whether a block is more than an operation's temporary, which is gone before a few more blocks come.
pub(super) fn is_kept(all: &[Life], index: usize) -> bool {
    let later = all.get(index + HELD_WITHOUT_GRAPH);
    let later = later.filter(|it| it.born >= all[index].born);
    later.is_none_or(|it| it.born < all[index].freed)
}
