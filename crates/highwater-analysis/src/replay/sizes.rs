//! Tells by their sizes whether blocks grow with the batch, where no graph shows them.
//!
//! candle's graph has only the activations, and burn's has no sizes. But in both frameworks a block
//! that doesn't grow is nearly always as large as a weight. Powers of two often make an activation
//! that large too, and then a block's place among the others decides.

use super::lives::{Life, Lives, NEVER};
use highwater_status::evidence::Evidence;
use highwater_status::{Kind, Origin, Phase};
use std::collections::{HashMap, HashSet};

/// The host lists every block of this size or more.
const LISTED_BYTES: u64 = 512;

fn size(life: &Life) -> u64 {
    life.bytes as u64
}

/// On the host, the graph's own tables are blocks too. Each has 16 bytes beyond its buckets.
fn is_hash_table(life: &Life) -> bool {
    size(life) % 64 == 16 && size(life) < 1 << 20
}

fn is_undescribed(life: &Life) -> bool {
    life.kind.is_none() && life.block.is_some_and(|block| block.batch_power.is_none())
}

/// Gives a power to the blocks of the passes that the adapter didn't describe. One that could be
/// either an activation or a copy of a frozen weight gets none.
pub(super) fn tell(lives: &mut Lives, batch: u64) {
    // For each size that weights have, how many of them get no gradient.
    let mut weights = HashMap::<u64, i64>::new();
    for life in &lives.lives {
        let is_replacement = life.born > 0 && life.phase == Phase::Optimizer;
        match life.kind {
            Some(Kind::Parameters) if !is_replacement => {
                *weights.entry(size(life)).or_default() += 1
            }
            Some(Kind::Gradients) => *weights.entry(size(life)).or_default() -= 1,
            _ => {}
        }
    }
    let is_finished = !lives.is_unfinished;
    let is_frozen = |life: &Life| is_finished && weights.get(&size(life)) > Some(&0);
    let by_divisor =
        |life: &Life| u8::from(size(life).is_multiple_of(batch) && !is_hash_table(life));
    let is_in = |life: &Life, phase| life.phase == phase && life.origin != Origin::Setup;

    let mut forward = HashMap::<u64, u8>::new();
    for life in lives
        .lives
        .iter_mut()
        .filter(|it| is_in(it, Phase::Forward))
    {
        if is_undescribed(life) {
            life.power = match is_finished && life.freed == NEVER {
                // It is a library's buffer.
                true => Some(0),
                false => life.power.or((!is_frozen(life)).then(|| by_divisor(life))),
            };
        }
        if life.kind.is_none() {
            let highest = forward.entry(size(life)).or_default();
            *highest = life.power.unwrap_or(1).max(*highest);
        }
    }
    // Going backward, a block is a gradient or a temporary of something that the forward pass had.
    let is_open = |life: &Life| is_in(life, Phase::Backward) && is_undescribed(life);
    for life in lives.lives.iter_mut().filter(|it| is_open(it)) {
        life.power = match forward.get(&size(life)) {
            Some(1..) if is_frozen(life) => None,
            Some(&power) => Some(power),
            None if weights.contains_key(&size(life)) => Some(0),
            None => Some(by_divisor(life)),
        };
    }
    for index in 0..lives.lives.len() {
        for term in terms_of_gradient(&lives.lives, index) {
            if is_open(&lives.lives[term]) {
                lives.lives[term].power = Some(0);
            }
        }
    }
}

/// The blocks from which the weight's gradient at `index` has just been summed, if it is one.
///
/// candle adds each gradient to zeros, so two terms come right before it. For a transposed weight
/// the second of those is such a sum too, whose own terms are freed along with it.
fn terms_of_gradient(lives: &[Life], index: usize) -> Vec<usize> {
    let gradient = &lives[index];
    if gradient.kind != Some(Kind::Gradients) || gradient.born == 0 {
        return Vec::new();
    }
    let before = (0..index).rev().take(8);
    let large = before.filter(|&it| lives[it].bytes >= gradient.bytes / 2.0);
    let alike =
        large.take_while(|&it| lives[it].bytes == gradient.bytes && lives[it].kind.is_none());
    let mut terms: Vec<_> = alike.take(4).collect();
    let next_born = lives.get(index + 1).map_or(NEVER, |next| next.born);
    let is_done = |&term: &usize| lives[term].freed < next_born;
    if !terms.iter().all(is_done) {
        terms.truncate(2);
    }
    terms
}

/// Whether a `Linear` of burn's has folded a batch of sequences into one matrix. It stops doing so at
/// some larger batch, and its backward pass then has a copy of the weight's gradient for each sample.
pub(super) fn will_jump(lives: &Lives, evidence: &Evidence, batch: u64) -> bool {
    let batch = lives.batch.unwrap_or(batch);
    // For each size of such a weight, the output's size if each sample is one row.
    let mut flat_outputs = HashMap::<u64, HashSet<u64>>::new();
    for weight in lives
        .lives
        .iter()
        .filter(|it| it.kind == Some(Kind::Parameters))
    {
        let tensor = weight.tensor(evidence);
        let linear = tensor.filter(|it| it.operation.as_deref() == Some("linear"));
        if let Some(&[inputs, _]) = linear.map(|it| &it.shape[..]) {
            let output = size(weight).saturating_mul(batch).checked_div(inputs);
            flat_outputs.entry(size(weight)).or_default().extend(output);
        }
    }
    if flat_outputs.is_empty() {
        return false;
    }
    let made = || {
        lives
            .lives
            .iter()
            .filter(|it| it.born > 0 && it.scope.is_some())
    };
    let sizes: HashSet<_> = made().map(|it| (it.scope, it.phase, size(it))).collect();
    made()
        .filter(|it| it.kind == Some(Kind::Gradients))
        .any(|gradient| {
            let has = |phase, bytes| sizes.contains(&(gradient.scope, phase, bytes));
            let has_sequences = |outputs: &HashSet<u64>| {
                outputs
                    .iter()
                    .all(|&it| it >= LISTED_BYTES && !has(Phase::Forward, it))
            };
            flat_outputs.get(&size(gradient)).is_some_and(has_sequences)
                && !has(Phase::Backward, size(gradient).saturating_mul(batch))
        })
}
