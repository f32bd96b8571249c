//! Completes a step that stopped early with what is sure to come, and errs on the high side.

use super::lives::{Life, Lives, NEVER, TICK};
use super::repeated::stem;
use highwater_status::evidence::Evidence;
use highwater_status::facts::{Facts, Update};
use highwater_status::{Kind, Origin, Phase};
use std::collections::{HashMap, HashSet};

/// A loss and its backward pass hold up to so many blocks of the size of the model's output.
const COPIES_OF_LARGEST: f64 = 4.0;
/// candle fuses nothing, and its gradients keep their terms alive. So a loss holds more copies, and
/// the backward pass of a layer holds up to so many of that layer's largest block.
const COPIES_IN_CANDLES_LOSS: f64 = 12.0;
const COPIES_IN_CANDLES_LAYER: f64 = 26.0;
/// A net whose layers widen shrinks its images on the way, and so its first layers keep most. What it
/// has kept grows with about this power of the share of its modules that have run.
const DEPTH_POWER_IF_WIDENING: f64 = 0.6;

/// Adds the gradients, the optimizer's state and its temporaries. Under libtorch, a job that has made
/// no optimizer doesn't train.
pub(super) fn add_model_data(lives: &mut Lives, facts: &Facts, is_libtorch: bool) {
    // State that the update had only begun to make isn't marked as such.
    (lives.lives).retain(|it| !(it.phase == Phase::Optimizer && it.born > 0 && it.kind.is_none()));
    let sum = |kind| lives.sum(|it| it.kind == Some(kind) && it.freed == NEVER);
    let weights = lives
        .lives
        .iter()
        .filter(|it| it.kind == Some(Kind::Parameters));
    let largest = weights.map(|life| life.bytes).fold(0.0, f64::max);
    let (mut trained, mut state, mut temporaries) = (0.0, 0.0, 0.0_f64);
    for optimizer in &facts.optimizers {
        let (bytes, copies) = (
            optimizer.weight_bytes as f64,
            optimizer.state_copies.unwrap_or(2),
        );
        trained += bytes;
        state += bytes * copies as f64;
        temporaries = temporaries.max(match optimizer.update {
            Some(Update::Fused) => 0.0,
            _ if !is_libtorch => 14.0 * largest,
            _ if copies < 2 => 0.0,
            Some(Update::Single) => 2.0 * largest,
            _ => bytes,
        });
    }
    if facts.optimizers.is_empty() && !is_libtorch {
        // burn tells of its optimizer only at the first update.
        trained = sum(Kind::Parameters);
        state = 2.0 * trained;
    }
    trained += facts.untrained.values().map(|&it| it as f64).sum::<f64>();
    let missing = |kind, bytes: f64| Life {
        kind: Some(kind),
        ..Life::new((bytes - sum(kind)).max(0.0), 0, NEVER)
    };
    let update = Life {
        phase: Phase::Optimizer,
        ..Life::new(temporaries, lives.end + 2 * TICK, lives.end + 3 * TICK)
    };
    let added = [
        missing(Kind::Gradients, trained),
        missing(Kind::Optimizer, state),
        update,
    ];
    // The backward pass ends before the update. Only libtorch frees the graph on the way.
    for life in lives
        .lives
        .iter_mut()
        .filter(|it| it.born > 0 && it.kind.is_none())
    {
        life.freed = life
            .freed
            .min(lives.end + if is_libtorch { TICK } else { 3 * TICK });
    }
    lives.lives.extend(added);
}

/// Adds the layers that didn't run, the loss, and the temporaries of the backward pass.
pub(super) fn add_rest_of_pass(
    lives: &mut Lives,
    evidence: &Evidence,
    facts: &Facts,
    is_candle: bool,
) {
    if lives.phases(Phase::Optimizer).next().is_some() {
        return;
    }
    let (now, freed) = (lives.end, lives.end + TICK);
    let is_activation = |it: &Life| it.born > 0 && it.grows() && it.phase != Phase::Optimizer;
    let tensor = |life: &Life| life.tensor(evidence);
    let (depth, layers_end) = depth(lives, evidence, facts);
    let mut rest = 0.0;
    let scratch = match is_candle {
        true => scratch_sizes(lives, is_activation),
        false => HashSet::new(),
    };
    let activations = || {
        let all = lives.lives.iter().filter(|it| is_activation(it));
        all.filter(|it| !scratch.contains(&(it.bytes as u64)))
    };
    let mut largest = activations().map(|life| life.bytes).fold(0.0, f64::max);
    if lives.phases(Phase::Backward).next().is_none() {
        let kept =
            |until| lives.sum(|it| is_activation(it) && it.born < until && it.is_alive_at(now - 1));
        rest = match facts.modules.filter(|_| facts.is_widening && depth < 1.0) {
            Some(modules) => {
                let ran: HashSet<_> = lives.spans.iter().filter_map(|span| span.scope).collect();
                let share = (ran.len().max(1) as f64 / modules as f64).min(1.0);
                kept(now) * (share.powf(-DEPTH_POWER_IF_WIDENING) - 1.0)
            }
            None => kept(layers_end) * (1.0 / depth - 1.0),
        };
        // The last layer maps each row of the latest activation to float32 outputs.
        let mut shapes = activations().filter_map(tensor).map(|it| &it.shape);
        let rows = shapes.rfind(|shape| matches!(shape.len(), 2 | 3) && !facts.is_widening);
        let rows = rows.map_or(0.0, |it| {
            it[..it.len() - 1].iter().map(|&it| it as f64).product()
        });
        largest = largest.max(rows * facts.outputs.unwrap_or(0) as f64 * 4.0);
    }
    let in_layers = activations()
        .filter(|it| it.born < layers_end)
        .map(|it| it.bytes);
    let temporaries = match is_candle {
        true => (in_layers.map(|it| it * COPIES_IN_CANDLES_LAYER))
            .fold(largest * COPIES_IN_CANDLES_LOSS, f64::max),
        false => largest * COPIES_OF_LARGEST,
    };
    let temporaries = temporaries + scratch.iter().max().map_or(0.0, |&it| it as f64);
    // Those that the loss has made so far are among the copies.
    for life in &mut lives.lives {
        if is_activation(life) && life.born > layers_end && life.bytes >= largest / 2.0 {
            life.freed = life.freed.min(now);
        }
    }
    let activation = |bytes| Life {
        power: Some(1),
        origin: Origin::Forward,
        phase: Phase::Forward,
        ..Life::new(bytes, now, freed)
    };
    lives.lives.extend([rest, temporaries].map(activation));
}

/// The sizes of the blocks that an operation frees again, such as a convolution's unfolded input.
/// candle's graph keeps all others, and the operation that has failed may still hold one.
fn scratch_sizes(lives: &Lives, is_activation: impl Fn(&Life) -> bool) -> HashSet<u64> {
    let mut counts = HashMap::<u64, [usize; 2]>::new();
    for life in lives.lives.iter().filter(|it| is_activation(it)) {
        let is_kept = life.is_alive_at(lives.end - 1);
        counts.entry(life.bytes as u64).or_default()[usize::from(is_kept)] += 1;
    }
    counts.retain(|_, &mut [freed, kept]| freed > 0 && kept <= 1);
    counts.into_keys().collect()
}

/// The share of the model's numbered layers that have run, and when the last of them ended. A layer
/// that didn't finish counts as half.
fn depth(lives: &Lives, evidence: &Evidence, facts: &Facts) -> (f64, u64) {
    let (mut ran, mut count, mut end) = (HashSet::new(), 0.0_f64, 0);
    for span in lives
        .spans
        .iter()
        .filter(|span| span.phase == Phase::Forward)
    {
        let scope = span.scope.and_then(|it| evidence.scopes.get(it as usize));
        let is_layer = |path: &str| stem(path).is_some_and(|it| facts.layers.contains_key(it));
        if scope.is_some_and(|it| is_layer(&it.path)) && ran.insert(span.scope) {
            count += if span.is_finished { 1.0 } else { 0.5 };
            end = end.max(span.end);
        }
    }
    let all: f64 = facts.layers.values().map(|&count| count as f64).sum();
    match (all > 0.0, count > 0.0) {
        (true, true) => ((count / all).min(1.0), end),
        // No layer has begun, so each is taken to keep a few times as much as the input stage.
        (true, false) => (0.25 / all, lives.end),
        (false, _) if lives.phases(Phase::Backward).next().is_some() => (1.0, 0),
        (false, _) => (0.5, lives.end),
    }
}
