//! The replay of freezing the weights that no optimizer holds.

use super::graph_kept::{forget, is_kept, last_begun};
use super::run::Run;
use crate::replay::{Life, Lives, Span};
use highwater_status::{Kind, Phase};
use std::collections::{HashMap, HashSet};

/// Indices of scopes in the evidence. `None` stands for the code outside all of them.
type Scopes = HashSet<Option<u32>>;

/// The scopes that lie in a module of `Facts::untrained`.
pub(super) fn scopes(run: &Run<'_>) -> Scopes {
    let untrained = &run.measured.facts.untrained;
    let is_inside = |path: &str| {
        let mut outer = path.match_indices('.').map(|(dot, _)| &path[..dot]);
        untrained.contains_key(path) || outer.any(|it| untrained.contains_key(it))
    };
    let scopes = (0..).zip(&run.evidence.scopes);
    (scopes
        .filter(|(_, it)| is_inside(&it.path))
        .map(|(index, _)| Some(index)))
    .collect()
}

pub(super) fn is_gradient(life: &Life) -> bool {
    life.kind == Some(Kind::Gradients)
}

pub(super) fn apply(lives: &mut Lives, run: &Run<'_>, frozen: &Scopes) {
    let optimizers = run.measured.facts.optimizers.iter();
    let needed: f64 = optimizers.map(|it| it.weight_bytes as f64).sum();
    // A gradient in no scope is a frozen weight's too, if the trained ones are all accounted for.
    let placed =
        lives.peak_of(|it| is_gradient(it) && it.scope.is_some() && !frozen.contains(&it.scope));
    let is_frozen =
        |it: &Life| frozen.contains(&it.scope) || it.scope.is_none() && placed as f64 >= needed;
    let gradients = lives
        .lives
        .iter()
        .filter(|it| is_gradient(it) && is_frozen(it));
    let sizes: HashSet<_> = gradients.map(|it| (it.scope, it.bytes as u64)).collect();
    // A pass that adds to a gradient first makes one more block of its size. Further ones are the
    // gradients of activations.
    let mut has_copy = HashSet::new();
    lives.lives.retain(|it| {
        let key = (it.scope, it.bytes as u64);
        let is_sized = it.phase == Phase::Backward && sizes.contains(&key);
        !(is_sized && (is_gradient(it) || !it.grows() || has_copy.insert(key)))
    });
    // The replay completes a step that ran out with one life for all gradients that are to come.
    for life in lives
        .lives
        .iter_mut()
        .filter(|it| is_gradient(it) && it.block.is_none())
    {
        life.bytes = life.bytes.min(needed);
    }

    let gradients = lives
        .lives
        .iter()
        .filter(|it| is_gradient(it) && it.block.is_some());
    let trained: Scopes = gradients.map(|it| it.scope).collect();
    build_no_graph_before(lives, &trained);
    let weighted: Scopes = sizes.into_iter().map(|(scope, _)| scope).collect();
    free_inputs_of_products(lives, run, &weighted, &trained);
}

fn layers(lives: &Lives, phase: Phase) -> impl Iterator<Item = &Span> {
    (lives.spans.iter()).filter(move |it| it.phase == phase && it.scope.is_some())
}

/// A product with a weight keeps its other factor only for that weight's gradient. In a linear layer
/// that is the input, unless an adapter keeps it too. In a norm it is a block of the layer's own.
fn free_inputs_of_products(lives: &mut Lives, run: &Run<'_>, weighted: &Scopes, trained: &Scopes) {
    let outer: Scopes = run.evidence.scopes.iter().map(|it| it.parent).collect();
    let is_layer = |scope| weighted.contains(&scope) && !outer.contains(&scope);
    let own = (lives.lives.iter()).filter(|it| it.phase == Phase::Forward && is_layer(it.scope));
    // A later block replaces an earlier one, so this is each layer's last operation.
    let operations: HashMap<_, _> = own
        .filter_map(|it| Some((it.scope, run.tensor(it)?.operation.as_deref()?)))
        .collect();
    let has_weights = |it: &&Span| weighted.contains(&it.scope) || trained.contains(&it.scope);
    let calls: Vec<_> = layers(lives, Phase::Forward).filter(has_weights).collect();
    let mut ends = HashMap::<_, Vec<_>>::new();
    let passes: Vec<_> = lives.phases(Phase::Backward).copied().collect();
    let pass_of = |call: &Span| last_begun(&passes, call.start);
    for (at, call) in calls.iter().enumerate() {
        let next = calls.get(at + 1).filter(|it| pass_of(it) == pass_of(call));
        if next.is_none_or(|next| !trained.contains(&next.scope)) {
            ends.entry(call.scope).or_default().push(call.end);
        }
    }
    let visits = layers(lives, Phase::Backward).filter(|it| is_layer(it.scope));
    let visits: Vec<Span> = visits.copied().collect();
    let earlier_end = |life: &Life| {
        let visit = visits[last_begun(&visits, life.freed)?];
        let is_factor = match *operations.get(&visit.scope)? {
            "mm" | "addmm" => true,
            "mul" => life.scope == visit.scope,
            _ => false,
        };
        let ends = ends
            .get(&visit.scope)
            .filter(|_| is_factor && life.freed < visit.end)?;
        ends.get(ends.partition_point(|&end| end < life.born))
            .copied()
            .filter(|&end| end < life.freed)
    };
    for life in lives
        .lives
        .iter_mut()
        .filter(|it| it.phase == Phase::Forward && it.kind.is_none())
    {
        life.freed = earlier_end(life).unwrap_or(life.freed);
    }
}

/// The layers before the first one that trains get no backward pass at all.
fn build_no_graph_before(lives: &mut Lives, trained: &Scopes) {
    let first = layers(lives, Phase::Forward).find(|it| trained.contains(&it.scope));
    let Some(first) = first
        .map(|it| it.start)
        .filter(|_| !trained.contains(&None))
    else {
        return;
    };
    let before = layers(lives, Phase::Forward).filter(|it| it.end < first);
    let before: Scopes = before.map(|it| it.scope).collect();
    let is_theirs = |it: &Life, phase| {
        let is_early = before.contains(&it.scope) || it.born < first;
        it.born > 0 && it.kind.is_none() && it.phase == phase && is_early
    };
    lives.lives.retain(|it| !is_theirs(it, Phase::Backward));
    let all = &lives.lives;
    let kept = (0..all.len()).filter(|&it| is_theirs(&all[it], Phase::Forward) && is_kept(all, it));
    let kept: Vec<_> = kept.collect();
    forget(lives, &kept);
}
