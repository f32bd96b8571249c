//! Finds the block that a model repeats, such as `model.layers.*`.

use super::checkpoint::{calls, made_by};
use super::lives::Lives;
use highwater_status::Phase;
use highwater_status::evidence::Evidence;
use std::collections::{BTreeMap, HashSet};

/// Layers that keep less than this share of what the best ones do aren't worth naming.
const LEAST_SHARE: f64 = 0.05;

/// The layers that are worth checkpointing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepeatedBlock {
    /// Their paths, as in [`Change::Checkpoint`](super::Change::Checkpoint).
    pub pattern: String,
    /// How many of them ran.
    pub count: usize,
    /// The index in the evidence of the first one's scope.
    pub first: u32,
}

/// A path without the number at its end, if it has one.
pub(super) fn stem(path: &str) -> Option<&str> {
    let stem = path.trim_end_matches(|it: char| it.is_ascii_digit());
    (stem.len() < path.len()).then_some(stem)
}

pub(super) fn find(evidence: &Evidence, lives: &Lives) -> Option<RepeatedBlock> {
    let layers = outermost_numbered(evidence, lives);
    let calls = calls(lives, &layers);
    // For each stem: its layers, what they keep beside their outputs, and when they begin.
    let mut families = BTreeMap::<&str, (HashSet<u32>, f64, (u64, u32))>::new();
    for (call, made) in calls.iter().zip(made_by(&calls, lives)) {
        let (scope, output) = (call.forward.scope?, call.output(&made, &lives.lives));
        let others = made.iter().filter(|&&index| Some(index) != output);
        let kept = others.map(|&index| &lives.lives[index]);
        let kept = kept.filter(|life| life.freed > call.forward.end && life.grows());
        let family = families.entry(stem(&evidence.scopes[scope as usize].path)?);
        let family = family.or_insert((HashSet::new(), 0.0, (call.forward.start, scope)));
        family.0.insert(scope);
        family.1 += kept.map(|life| life.bytes).sum::<f64>();
    }
    families.retain(|_, family| family.0.len() > 1 || lives.is_unfinished);
    let most = families.values().map(|it| it.1).fold(0.0, f64::max);
    let all = lives.curve_of(|it| it.grows() && it.born > 0).peak(1.0) as f64;
    let mut families: Vec<_> = (families.into_iter())
        .filter(|(_, family)| family.1 > most * LEAST_SHARE && most > all * LEAST_SHARE)
        .collect();
    families.sort_by_key(|(_, family)| family.2);
    let patterns: Vec<_> = families
        .iter()
        .map(|(stem, _)| format!("{stem}*"))
        .collect();
    Some(RepeatedBlock {
        first: families.first()?.1.2.1,
        pattern: patterns.join(","),
        count: families.iter().map(|(_, family)| family.0.len()).sum(),
    })
}

/// The numbered scopes that no other such layer encloses. A stage, which holds nothing but numbered
/// blocks with scopes of their own, gives way to those blocks.
fn outermost_numbered(evidence: &Evidence, lives: &Lives) -> HashSet<u32> {
    let scopes = &evidence.scopes;
    let forward = lives
        .spans
        .iter()
        .filter(|span| span.phase == Phase::Forward);
    let ran: HashSet<u32> = forward.filter_map(|span| span.scope).collect();
    let mut children = vec![Vec::new(); scopes.len()];
    for &scope in &ran {
        let parent = scopes.get(scope as usize).and_then(|it| it.parent);
        if let Some(siblings) = parent.and_then(|it| children.get_mut(it as usize)) {
            siblings.push(scope as usize);
        }
    }
    let (mut layers, mut is_inside) = (HashSet::new(), Vec::<bool>::new());
    for (index, scope) in scopes.iter().enumerate() {
        let is_block = |&child: &usize| {
            let own_name = stem(&scopes[child].path).and_then(|it| it.strip_prefix(&scope.path));
            own_name == Some(".") && !children[child].is_empty()
        };
        let is_stage = !children[index].is_empty() && children[index].iter().all(is_block);
        let is_nested = scope.parent.and_then(|it| is_inside.get(it as usize)) == Some(&true);
        let is_layer = !is_nested && !is_stage && stem(&scope.path).is_some();
        layers.extend(is_layer.then_some(index as u32));
        is_inside.push(is_nested || is_layer);
    }
    layers
}
