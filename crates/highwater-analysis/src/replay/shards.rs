//! FSDP: each rank keeps a part of the model data, and gathers a unit's weights while it runs.
//!
//! This follows `fully_shard`, called on each repeated block and then on the whole model.

use super::checkpoint::calls;
use super::lives::{Life, Lives, NEVER, Time};
use super::precision::is_bucket;
use highwater_status::evidence::Evidence;
use highwater_status::{Kind, Phase};
use std::collections::{HashMap, HashSet};

pub(super) fn apply(lives: &mut Lives, ranks: u64, units: &HashSet<u32>, evidence: &Evidence) {
    let share = 1.0 / ranks.max(1) as f64;
    let unit_of = |life: &Life| {
        let parent = |&scope: &u32| evidence.scopes.get(scope as usize)?.parent;
        std::iter::successors(life.scope, parent).find(|scope| units.contains(scope))
    };
    let sizes = Sizes::of(lives, units, unit_of);
    // FSDP needs none of DDP's buckets.
    lives.lives.retain(|life| !is_bucket(life, evidence));
    let mut added = gathered(lives, units, &sizes, share);

    let mut reduced_at = HashMap::<Option<u32>, Vec<Time>>::new();
    for span in lives.spans.iter().filter(|it| it.phase == Phase::Backward) {
        if span.scope.is_none_or(|scope| units.contains(&scope)) {
            reduced_at.entry(span.scope).or_default().push(span.end);
        }
    }
    for life in &mut lives.lives {
        if life.kind == Some(Kind::Gradients) && life.born > 0 {
            // A gradient is whole until its unit has been reduced.
            let ends = reduced_at
                .get(&unit_of(life))
                .map_or(&[][..], Vec::as_slice);
            let reduced = ends.get(ends.partition_point(|&end| end < life.born));
            let reduced = reduced.map_or(life.born, |&end| end.min(life.freed));
            added.push(Life {
                freed: reduced,
                ..*life
            });
            life.born = reduced;
        }
        if life.kind.is_some_and(|it| it != Kind::Other) || life.phase == Phase::Optimizer {
            life.bytes *= share;
        }
    }
    lives.lives.append(&mut added);
}

/// The bytes of the weights and of the gradients of each unit. `None` is the root.
struct Sizes(HashMap<Option<u32>, (f64, f64)>);

impl Sizes {
    /// Weights are allocated outside scopes, so their gradients tell which unit has them. Frozen
    /// weights are spread evenly, with a double share for the root.
    fn of(lives: &Lives, units: &HashSet<u32>, unit_of: impl Fn(&Life) -> Option<u32>) -> Self {
        let is_gradient = |it: &Life| it.kind == Some(Kind::Gradients);
        let has_new = lives.sum(|it| is_gradient(it) && it.born > 0 && it.block.is_some()) > 0.0;
        let is_counted =
            |it: &Life| is_gradient(it) && it.block.is_some() && (it.born > 0) == has_new;
        let weights = lives.sum(|it| it.kind == Some(Kind::Parameters) && it.freed == NEVER);
        let spread = (weights - lives.sum(is_counted)).max(0.0) / (units.len() + 2) as f64;
        let unseen =
            lives.sum(|it| is_gradient(it) && it.block.is_none()) / (units.len() + 2) as f64;
        let units = units.iter().map(|&unit| (Some(unit), (spread, unseen)));
        let mut sizes: HashMap<_, _> = units
            .chain([(None, (2.0 * spread, 2.0 * unseen))])
            .collect();
        for life in lives.lives.iter().filter(|it| is_counted(it)) {
            let size = sizes.entry(unit_of(life)).or_default();
            *size = (size.0 + life.bytes, size.1 + life.bytes);
        }
        Self(sizes)
    }

    fn get(&self, unit: Option<u32>) -> (f64, f64) {
        self.0.get(&unit).copied().unwrap_or_default()
    }
}

/// The gathered weights, and the buffers of the collectives.
fn gathered(lives: &Lives, units: &HashSet<u32>, sizes: &Sizes, share: f64) -> Vec<Life> {
    let mut added = Vec::new();
    let mut add = |bytes, born, freed| added.push(Life::new(bytes, born, freed));
    let (root, root_gradients) = sizes.get(None);
    let mut backward = lives.phases(Phase::Backward).peekable();
    let mut gathered_until = 0;
    for forward in lives.phases(Phase::Forward) {
        while backward.next_if(|it| it.end < forward.end).is_some() {}
        let end = backward.peek().map_or(forward.end, |it| it.end);
        if std::mem::replace(&mut gathered_until, end) != end {
            add(root, forward.start, end - 1);
            add(root, forward.start, forward.start + 1);
            // The whole gradients are copied into the collective's input, once the weights are freed.
            add(root_gradients, end - 1, end + 1);
        }
    }
    let calls = calls(lives, units);
    for (index, call) in calls.iter().enumerate() {
        let (weights, gradients) = sizes.get(call.forward.scope);
        // The collective's output stays beside the weights until the next unit has been gathered.
        add(2.0 * weights, call.forward.start, call.forward.end);
        add(weights, call.forward.start, call.forward.start + 1);
        let Some(backward) = call.backward else {
            continue;
        };
        add(weights, backward.start, backward.end - 1);
        let next = index.checked_sub(1).map(|before| &calls[before]);
        let next = next
            .and_then(|it| it.backward)
            .filter(|it| it.start > backward.start);
        // The next unit is gathered ahead, and this one's gradients are reduced while that one runs.
        add(
            next.map_or(0.0, |it| sizes.get(it.scope).0),
            backward.start,
            backward.end,
        );
        let after = lives
            .phases(Phase::Backward)
            .find(|it| it.end > backward.end);
        let reduced = next
            .or(after.copied())
            .map_or(backward.end, |it| it.end - 1);
        add(gradients, backward.end - 1, reduced);
        add(gradients * share, backward.end, backward.end + 1);
    }
    added
}
