//! `unused_gradients`: the backward pass makes gradients that no update uses.

use super::promise::Verdict;
use super::run::{Run, bytes_of, total};
use crate::alike;
use crate::replay::{Change, Life, Lives, Time};
use highwater_status::evidence::Evidence;
use highwater_status::facts::{Call, Untrained};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Kind, Level, Origin, Phase, build};
use std::collections::{HashMap, HashSet};

const NAMED_WEIGHTS: usize = 3;

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    match &run.measured.facts.untrained[..] {
        [] => left_by_backward(run),
        untrained => of_named_weights(run, untrained),
    }
}

/// The adapter has seen which weights get a gradient though no optimizer holds them.
fn of_named_weights(run: &Run<'_>, untrained: &[Untrained]) -> Option<Verdict> {
    let bytes = total(untrained.iter().map(|it| it.bytes.saturating_mul(it.count)));
    let largest = untrained
        .iter()
        .max_by_key(|it| it.bytes.saturating_mul(it.count))?;
    let mut names: Vec<_> = untrained
        .iter()
        .map(|it| format!("`{}`", it.layer))
        .collect();
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    let more = if names.len() > NAMED_WEIGHTS {
        " and more"
    } else {
        ""
    };
    names.truncate(NAMED_WEIGHTS);
    let mut weights = run.usual_step()?.lives.iter();
    let weight =
        weights.find(|it| it.kind == Some(Kind::Parameters) && it.bytes as u64 == largest.bytes);
    let call = run.line_of(Call::UntrainedModel);
    let call = call.map_or(String::new(), |it| {
        format!(" Their model is called at {it}.")
    });
    let finding = build!(Finding {
        kind: FindingKind::UnusedGradients,
        level: Level::Fault,
        bytes,
        phase: Some(Phase::Backward),
        scope: Some(largest.layer.clone()),
        source: weight.and_then(|it| run.source(it)),
        text: format!(
            "The weights of {}{more} aren't frozen, but no optimizer holds them. Their gradients \
             take {}.{call}",
            names.join(", "),
            size(bytes)
        ),
        cure: run.advice().freeze.replace("{weights}", "these weights"),
    });
    let cure = |lives: &mut Lives| freeze(lives, untrained, run.evidence);
    run.promise(finding, &[Change::Edit(&cure)])
}

/// Removes these weights' gradients, and the graph of the layers before the first one that trains.
fn freeze(lives: &mut Lives, untrained: &[Untrained], evidence: &Evidence) {
    let sizes: HashSet<_> = untrained.iter().map(|it| (&*it.layer, it.bytes)).collect();
    let layers: Vec<_> = evidence
        .scopes
        .iter()
        .map(|it| alike::pattern(&it.path))
        .collect();
    let is_frozen = |life: &Life| {
        let layer = life.scope.and_then(|it| layers.get(it as usize));
        let layer = layer.map_or("", String::as_str);
        life.phase == Phase::Backward && sizes.contains(&(layer, life.bytes as u64))
    };
    // An activation's gradient may have the size of a weight's.
    let mut taken = HashSet::new();
    let mut is_first_there = |life: &Life| taken.insert((life.scope, life.bytes as u64));
    (lives.lives).retain(|it| {
        !(is_frozen(it)
            && (it.kind == Some(Kind::Gradients) || it.power == Some(0) || is_first_there(it)))
    });

    let gradients = lives
        .lives
        .iter()
        .filter(|it| it.kind == Some(Kind::Gradients));
    let trained: HashSet<_> = gradients.map(|it| it.scope).collect();
    let forward = || {
        lives
            .spans
            .iter()
            .filter(|it| it.phase == Phase::Forward && it.scope.is_some())
    };
    let first = forward().find(|it| trained.contains(&it.scope) || trained.contains(&None));
    let Some(first) = first.map(|it| it.start) else {
        return;
    };
    let before: HashMap<_, Time> = forward()
        .filter(|it| it.end < first)
        .map(|it| (it.scope, it.end))
        .collect();
    (lives.lives).retain(|it| {
        !(it.phase == Phase::Backward
            && it.kind.is_none()
            && before.contains_key(&it.scope)
            && it.grows())
    });
    let is_early = |it: &Life| it.born > 0 && it.kind.is_none() && before.contains_key(&it.scope);
    let early: Vec<_> = (0..lives.lives.len())
        .filter(|&it| is_early(&lives.lives[it]) && lives.lives[it].born < first)
        .collect();
    super::graph_kept::forget(lives, &early);
}

/// Without those names, what stays of a backward pass beside the counted gradients must tell.
fn left_by_backward(run: &Run<'_>) -> Option<Verdict> {
    let step = run.usual_step()?;
    let is_left = |lives: &Lives| {
        let update = lives.phases(Phase::Optimizer).last().copied();
        move |it: &Life| {
            let stays =
                update.is_some_and(|update| it.born < update.start && it.freed >= update.end);
            it.origin == Origin::Backward && it.kind.is_none() && stays
        }
    };
    let bytes = bytes_of(step, is_left(step));
    // Where nobody counts the real gradients, they look the same.
    let used = step.peak_of(|it| it.kind == Some(Kind::Gradients));
    if used == 0 || bytes < run.floor_beside_workspaces(step.step == Some(0)) {
        return None;
    }
    // A framework that also returns the gradients of inputs leaves no choice about those.
    let is_weight = |it: &&Life| it.kind == Some(Kind::Parameters) || it.origin == Origin::Setup;
    let weights: HashSet<_> = step
        .lives
        .iter()
        .filter(is_weight)
        .map(|it| it.bytes as u64)
        .collect();
    let of_weights = bytes_of(step, |it| {
        is_left(step)(it) && weights.contains(&(it.bytes as u64))
    });
    let (level, whose) = match of_weights > bytes / 2 {
        true => (Level::Fault, "weights that aren't trained"),
        false => (Level::Option, "inputs or frozen weights"),
    };
    let finding = build!(Finding {
        kind: FindingKind::UnusedGradients,
        level,
        bytes,
        phase: Some(Phase::Backward),
        source: run.line_of(Call::Backward),
        text: format!(
            "The backward pass leaves {} that no update uses, beside {} of gradients for the trained \
             weights. These are the gradients of {whose}.",
            size(bytes),
            size(used)
        ),
        cure: run
            .advice()
            .freeze
            .replace("{weights}", "the frozen weights"),
    });
    let cure = |lives: &mut Lives| {
        let is_left = is_left(lives);
        for life in lives.lives.iter_mut().filter(|it| is_left(it)) {
            life.freed = life.born + 1;
        }
    };
    match level {
        Level::Fault => run.promise(finding, &[Change::Edit(&cure)]),
        _ => run.limit(finding, &cure),
    }
}
