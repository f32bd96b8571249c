//! Checkpointing: a layer keeps only its output, and runs again when the backward pass gets to it.

use super::Unknown;
use super::lives::{Life, Lives, NEVER, Span, TICK, Time};
use highwater_status::evidence::Evidence;
use highwater_status::{Kind, Phase};
use std::collections::{HashMap, HashSet};
use wildmatch::WildMatch;

/// Beside a layer's largest block, one that is this much smaller is a statistic, and not the output.
const SMALLEST_OUTPUT: f64 = 1.0 / 64.0;

/// One call of a layer.
pub(super) struct Call {
    pub forward: Span,
    pub backward: Option<Span>,
}

/// The outermost scopes that match `patterns`, or the first `count` of them to run.
pub(super) fn layers(
    evidence: &Evidence,
    stretches: &[Lives],
    patterns: &str,
    count: Option<usize>,
) -> Result<HashSet<u32>, Unknown> {
    let globs: Vec<_> = (patterns.split(',').map(str::trim).map(WildMatch::new)).collect();
    // A scope comes after its parent, so the parent's answer is there.
    let (mut is_inside, mut is_layer) = (Vec::<bool>::new(), Vec::new());
    for scope in &evidence.scopes {
        let parent = scope.parent.and_then(|it| is_inside.get(it as usize));
        let (is_nested, matches) = (parent == Some(&true), |glob: &WildMatch| {
            glob.matches(&scope.path)
        });
        is_layer.push(!is_nested && globs.iter().any(matches));
        is_inside.push(is_nested || is_layer[is_layer.len() - 1]);
    }
    let spans = stretches.iter().flat_map(|lives| &lives.spans);
    let scopes = spans
        .filter(|it| it.phase == Phase::Forward)
        .filter_map(|it| it.scope);
    let mut layers = HashSet::new();
    for scope in scopes.filter(|&it| is_layer.get(it as usize) == Some(&true)) {
        if layers.len() < count.unwrap_or(usize::MAX) {
            layers.insert(scope);
        }
    }
    match layers.is_empty() {
        true => Err(Unknown::NoSuchLayer(patterns.to_owned())),
        false => Ok(layers),
    }
}

/// The finished calls of these layers, in order. Backward goes through a layer's calls in reverse.
pub(super) fn calls(lives: &Lives, layers: &HashSet<u32>) -> Vec<Call> {
    let (mut calls, mut waiting) = (Vec::<Call>::new(), HashMap::<u32, Vec<usize>>::new());
    let mut latest = HashMap::<u32, usize>::new();
    for &span in &lives.spans {
        let Some(scope) = span.scope.filter(|scope| layers.contains(scope)) else {
            continue;
        };
        let is_after_last = calls.last().is_none_or(|it| it.forward.end < span.start);
        if span.phase == Phase::Forward && span.is_finished && is_after_last {
            waiting.entry(scope).or_default().push(calls.len());
            latest.remove(&scope);
            calls.push(Call {
                forward: span,
                backward: None,
            });
        } else if span.phase == Phase::Backward {
            latest.extend(
                waiting
                    .get_mut(&scope)
                    .and_then(Vec::pop)
                    .map(|it| (scope, it)),
            );
            // Where branches interleave, one call's backward pass has several visits.
            if let Some(&index) = latest.get(&scope) {
                calls[index].backward.get_or_insert(span).end = span.end;
            }
        }
    }
    calls
}

/// The indices of the lives that each call allocates.
pub(super) fn made_by(calls: &[Call], lives: &Lives) -> Vec<Vec<usize>> {
    let mut made = vec![Vec::new(); calls.len()];
    for (index, life) in lives.lives.iter().enumerate() {
        let after = calls.partition_point(|call| call.forward.start < life.born);
        if let Some(call) = after
            .checked_sub(1)
            .filter(|&it| life.born < calls[it].forward.end)
        {
            made[call].push(index);
        }
    }
    for indices in &mut made {
        indices.sort_by_key(|&index| lives.lives[index].born);
    }
    made
}

impl Call {
    /// The layer's output is the last block that the code after it is done with before the layer's
    /// own backward pass. A layer that also saves its output frees it first in that pass.
    pub fn output(&self, made: &[usize], lives: &[Life]) -> Option<usize> {
        let kept = || {
            let kept = made.iter().map(|&index| (index, &lives[index]));
            kept.filter(|(_, it)| it.freed > self.forward.end && it.grows() && it.kind.is_none())
        };
        let least = kept().map(|(_, it)| it.bytes).fold(0.0, f64::max) * SMALLEST_OUTPUT;
        let candidates = || kept().filter(|(_, life)| life.bytes >= least);
        let backward = self.backward.map_or(NEVER..NEVER, |it| it.start..it.end);
        let passed_on = candidates().rfind(|(_, life)| life.freed <= backward.start);
        let saved = candidates().filter(|(_, life)| backward.contains(&life.freed));
        (passed_on.or(saved.min_by_key(|(_, life)| life.freed)))
            .or(candidates().next_back())
            .map(|(index, _)| index)
    }
}

/// `is_graph_whole` tells that the framework keeps all activations until the loss is dropped.
pub(super) fn apply(lives: &mut Lives, layers: &HashSet<u32>, is_graph_whole: bool) {
    let calls = calls(lives, layers);
    let made = made_by(&calls, lives);
    let forward_ends: Vec<Time> = lives.phases(Phase::Forward).map(|it| it.end).collect();
    let caches_casts = lives.sum(|it| it.kind == Some(Kind::Gradients)) * 2.0
        > lives.sum(|it| it.kind == Some(Kind::Parameters));
    let is_unfinished = lives.is_unfinished;
    let outputs = calls.iter().zip(&made);
    let outputs: Vec<_> = outputs
        .map(|(call, made)| call.output(made, &lives.lives))
        .collect();
    // Code between two layers, such as a residual sum, makes the second one's input.
    let mut made_between = vec![None; calls.len()];
    for (index, life) in lives.lives.iter().enumerate() {
        let next = calls.partition_point(|call| call.forward.start < life.born);
        let is_between = next
            .checked_sub(1)
            .is_some_and(|it| calls[it].forward.end < life.born);
        if is_between
            && life.grows()
            && calls
                .get(next)
                .is_some_and(|it| life.freed > it.forward.end)
        {
            made_between[next] = Some(index);
        }
    }
    if is_graph_whole {
        run_backward_apart(lives, &calls, &outputs);
    }
    let mut input = None::<usize>;
    let mut dropped_caches = HashSet::new();
    for (((call, made), output), between) in calls.iter().zip(&made).zip(outputs).zip(made_between)
    {
        let input = std::mem::replace(&mut input, output);
        let input = input
            .filter(|&it| lives.lives[it].freed > call.forward.start)
            .or(between);
        if call.backward.is_none() && !is_unfinished {
            continue;
        }
        let done = call.backward.map_or(NEVER, |it| it.end);
        if let Some(input) = input {
            lives.lives[input].freed = lives.lives[input].freed.max(done);
        }
        let after = forward_ends.partition_point(|&end| end < call.forward.end);
        let forward_end = forward_ends.get(after).copied().unwrap_or(NEVER);
        for &index in made {
            let life = lives.lives[index];
            let is_cache = life.kind == Some(Kind::Other) && life.grows();
            if life.kind.is_some() && !is_cache {
                continue;
            }
            lives
                .lives
                .extend(call.backward.map(|it| recomputed(life, call.forward, it)));
            // What outlives the backward pass is held by the program, and not by the graph.
            let is_saved = life.freed <= done || is_graph_whole || is_cache;
            if is_saved && Some(index) != output {
                // Autocast keeps its casts of trained weights until the forward pass ends.
                let is_cast = !life.grows() && caches_casts && !is_graph_whole;
                let freed = if is_cast {
                    forward_end
                } else {
                    call.forward.end
                };
                lives.lives[index].freed = life.freed.min(freed);
            }
            dropped_caches.extend(is_cache.then_some(life.scope));
        }
    }
    // A model that checkpoints fills no KV cache, so the step before has left none either.
    lives.lives.retain(|it| {
        !(it.born == 0
            && it.kind == Some(Kind::Other)
            && it.grows()
            && dropped_caches.contains(&it.scope))
    });
}

/// candle's `checkpoint` gives a layer a backward pass of its own. That pass copies the input and the
/// output's gradient, and its end frees the gradients of masks and frozen weights.
fn run_backward_apart(lives: &mut Lives, calls: &[Call], outputs: &[Option<usize>]) {
    let visits = calls.iter().zip(outputs);
    let mut visits: Vec<_> = visits
        .filter_map(|(call, &output)| Some((call.backward?, output)))
        .collect();
    visits.sort_by_key(|(visit, _)| visit.start);
    let phases: Vec<Time> = lives.phases(Phase::Backward).map(|it| it.end).collect();
    let last_before = |time: Time| visits[..visits.partition_point(|it| it.0.start < time)].last();
    for life in lives.lives.iter_mut().filter(|it| it.kind.is_none()) {
        let own = last_before(life.born).filter(|it| life.born < it.0.end);
        let phase_end = phases.get(phases.partition_point(|&end| end < life.born));
        // The gradient that goes on to the layer before is freed before the last layer is done.
        if let Some((own, last)) = own.zip(last_before(phase_end.copied().unwrap_or(NEVER)))
            && life.freed > last.0.end
        {
            life.freed = own.0.end;
        }
    }
    for (visit, output) in visits {
        let copy = |output: usize| Life {
            born: visit.start,
            freed: visit.end,
            ..lives.lives[output]
        };
        let copies = output.map(copy).map(|it| [it; 2]);
        lives.lives.extend(copies.into_iter().flatten());
    }
}

/// The layer runs again between the start of its backward pass and the next event.
fn recomputed(life: Life, forward: Span, backward: Span) -> Life {
    let moved = |time: Time| backward.start + (time - forward.start) / TICK;
    let freed = match life.freed {
        freed if freed < forward.end => moved(freed),
        freed if freed < backward.start => moved(forward.end),
        freed => freed.min(backward.end),
    };
    Life {
        born: moved(life.born),
        freed,
        ..life
    }
}
