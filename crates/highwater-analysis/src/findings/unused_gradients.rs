//! `unused_gradients`: the backward pass makes gradients that no update uses.

use super::freezing;
use super::promise::Verdict;
use super::run::{Run, bytes_of, total};
use crate::alike;
use crate::replay::{Change, Life, Lives};
use highwater_status::facts::Call;
use highwater_status::measurements::Framework;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Kind, Level, Origin, Phase, build};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

const NAMED_MODULES: usize = 3;

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    match run.measured.facts.untrained.is_empty() {
        true => left_by_backward(run),
        // Until a step has ended, it isn't known that these weights get a gradient.
        false if run.usual_step().is_none() && run.fatal_failure().is_none() => None,
        false => of_named_modules(run),
    }
}

/// The adapter has seen which weights get a gradient though no optimizer holds them.
fn of_named_modules(run: &Run<'_>) -> Option<Verdict> {
    let bytes = total(run.measured.facts.untrained.values().copied());
    let (frozen, names) = (freezing::scopes(run), names(run));
    let lives = || {
        run.replay()
            .into_iter()
            .flat_map(|it| it.stretches())
            .flat_map(|it| &it.lives)
    };
    let gradients = lives().filter(|it| freezing::is_gradient(it) && frozen.contains(&it.scope));
    let largest = gradients.map(|it| it.bytes).fold(0.0, f64::max);
    let weight = lives().find(|it| it.kind == Some(Kind::Parameters) && it.bytes == largest);
    let source = weight.and_then(|it| run.source(it));
    let made = (source.iter()).map(|it| format!(" They are made at {it}."));
    let called =
        (run.line_of(Call::UntrainedModel)).map(|it| format!(" Their model is called at {it}."));
    let finding = build!(Finding {
        kind: FindingKind::UnusedGradients,
        level: Level::Fault,
        bytes,
        phase: Some(Phase::Backward),
        text: format!(
            "The weights of {names} aren't frozen, but no optimizer holds them. Their gradients take \
             {}.{}",
            size(bytes),
            made.chain(called).collect::<String>()
        ),
        cure: run.advice().freeze.replace("{weights}", "these modules"),
        source,
    });
    let cure = |lives: &mut Lives| freezing::apply(lives, run, &frozen);
    run.promise(finding, &[Change::Edit(&cure)])
}

/// The largest of those modules. Numbered ones are taken together, as in `layers.*.base`.
fn names(run: &Run<'_>) -> String {
    let mut families = BTreeMap::<String, (u64, Vec<&str>)>::new();
    for (path, &bytes) in &run.measured.facts.untrained {
        let family = families.entry(alike::pattern(path)).or_default();
        family.0 = family.0.saturating_add(bytes);
        family.1.push(path);
    }
    let mut families: Vec<_> = families.into_iter().collect();
    families.sort_by_key(|(_, (bytes, _))| Reverse(*bytes));
    let name = |(pattern, (_, paths)): &(String, (u64, Vec<&str>))| {
        let all = (run.evidence.scopes.iter()).filter(|it| alike::pattern(&it.path) == *pattern);
        match all.count() {
            _ if paths.len() == 1 => format!("`{}`", paths[0]),
            all if all > paths.len() => format!("{} of `{pattern}`", paths.len()),
            _ => format!("`{pattern}`"),
        }
    };
    let more = if families.len() > NAMED_MODULES {
        " and more"
    } else {
        ""
    };
    let names: Vec<_> = families.iter().take(NAMED_MODULES).map(name).collect();
    names.join(", ") + more
}

/// Without those names, what stays of a backward pass beside the counted gradients must tell.
fn left_by_backward(run: &Run<'_>) -> Option<Verdict> {
    let step = run.usual_step()?;
    // burn counts every gradient until the update, which consumes those that it uses.
    let is_consumed = run.measured.framework == Framework::Burn;
    let is_left = |lives: &Lives| {
        let update = lives.phases(Phase::Optimizer).last().copied();
        move |it: &Life| {
            let stays =
                update.is_some_and(|update| it.born < update.start && it.freed >= update.end);
            it.origin == Origin::Backward && (it.kind.is_none() || is_consumed) && stays
        }
    };
    let update = run.phase(Phase::Optimizer)?;
    let bytes = bytes_of(step, is_left(step)).min(update.at_end[Origin::Backward]);
    // Where nobody counts the real gradients, they look the same.
    let used = update.model[Kind::Gradients];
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
    // candle computes a frozen weight's gradient all the same, and the adapter frees it at once.
    let is_computed = run.measured.framework == Framework::Candle;
    let cure = |lives: &mut Lives| {
        let is_left = is_left(lives);
        let place = |it: &Life| (it.origin, it.scope, it.bytes as u64);
        let places: HashSet<_> = lives
            .lives
            .iter()
            .filter(|it| is_left(it))
            .map(place)
            .collect();
        let is_copy = |it: &Life| it.kind.is_none() && places.contains(&place(it));
        (lives.lives).retain(|it| is_computed || !(is_left(it) || is_copy(it)));
        for life in lives.lives.iter_mut().filter(|it| is_left(it)) {
            life.freed = life.born + 1;
        }
    };
    match level {
        Level::Fault => run.promise(finding, &[Change::Edit(&cure)]),
        _ => run.limit(finding, &cure),
    }
}
