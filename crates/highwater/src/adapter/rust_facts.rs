//! Facts that the adapters for frameworks in Rust all tell in the same way.

use super::described::{note_batch, note_ranked_batch};
use super::framework::update_facts;
use highwater_runtime::uncounted;
use highwater_status::facts::{Call, Checkpointing};
use std::panic::Location;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The batch size that the user has told, or 0.
static BATCH_SIZE: AtomicU64 = AtomicU64::new(0);

/// Tells how many samples each training pass has from now on, so that `highwater-report plan` can
/// give the largest batch. Call it before the loop, or in each step if the size changes.
pub fn batch_size(samples: usize) {
    BATCH_SIZE.store(samples as u64, Relaxed);
    note_likely_batch(None);
}

fn told_batch_size() -> Option<u64> {
    Some(BATCH_SIZE.load(Relaxed)).filter(|&size| size > 0)
}

/// Gives the stretch the user's [`batch_size`], or else `guess`, unless it gets another from
/// [`note_trained_batch`]. That serves a step that fails before its backward pass.
pub fn note_likely_batch(guess: Option<u64>) {
    if let Some(size) = told_batch_size().or(guess) {
        note_ranked_batch(size, false);
    }
}

/// Gives the stretch the user's [`batch_size`], or else what `find` finds. Call it as a backward pass
/// begins.
pub fn note_trained_batch(find: impl FnOnce() -> Option<u64>) {
    told_batch_size()
        .or_else(find)
        .into_iter()
        .for_each(note_batch);
}

/// Tells where the user's program makes a call. If that is as before, it costs one load.
#[inline]
pub fn note_call(call: Call, caller: &'static Location<'static>) {
    static LAST: [AtomicUsize; Call::ALL.len()] = [const { AtomicUsize::new(0) }; Call::ALL.len()];
    let (last, address) = (&LAST[call as usize], std::ptr::from_ref(caller).addr());
    if last.load(Relaxed) != address {
        last.store(address, Relaxed);
        let source = || format!("{}:{}", caller.file(), caller.line());
        uncounted(|| update_facts(|facts| _ = facts.calls.insert(call, source())));
    }
}

/// Tells whether a pass checkpoints. Once one has, the loop counts as one that does.
#[inline]
pub fn note_checkpointing(is_on: bool) {
    /// 0 before the first call, and then 1 for off or 2 for on.
    static TOLD: AtomicUsize = AtomicUsize::new(0);
    let (rank, state) = match is_on {
        true => (2, Checkpointing::On),
        false => (1, Checkpointing::Off),
    };
    if TOLD.fetch_max(rank, Relaxed) < rank {
        update_facts(|facts| facts.checkpointing = Some(state));
    }
}

/// Tells one of the model's weights, from which follow its dtype, its numbered layers and the most
/// values that it can give for a row. `dtype` has Rust's spelling.
pub fn note_weight(path: &str, shape: &[usize], dtype: Option<&str>) {
    static LARGEST: AtomicUsize = AtomicUsize::new(0);
    let values = shape.iter().product();
    let is_largest = LARGEST.fetch_max(values, Relaxed) <= values;
    uncounted(|| {
        update_facts(|facts| {
            if is_largest && dtype.is_some() {
                facts.weights_dtype = dtype.map(str::to_owned);
            }
            if let &[rows, columns] = shape {
                facts.outputs = facts.outputs.max(Some(rows.max(columns) as u64));
            }
            if let Some((stem, number)) = numbered_layer(path) {
                let count = facts.layers.entry(stem.to_owned()).or_default();
                *count = (u64::from(number) + 1).max(*count);
            }
        });
    });
}

/// The path before the first number that stands by itself, and that number.
fn numbered_layer(path: &str) -> Option<(&str, u32)> {
    let ends = path.match_indices('.').map(|(end, _)| &path[..end]);
    ends.into_iter().find_map(|layer| {
        let start = layer.rfind(['.', '_']).map_or(0, |separator| separator + 1);
        Some((&layer[..start], layer[start..].parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layers_number_stands_by_itself() {
        for (path, layer) in [
            ("model.layers.11.mlp.0.weight", Some(("model.layers.", 11))),
            ("layer1.2.conv1.weight", Some(("layer1.", 2))),
            ("h_3.attn.bias", Some(("h_", 3))),
            ("0.weight", Some(("", 0))),
            ("fc1.weight", None),
        ] {
            assert_eq!(numbered_layer(path), layer);
        }
    }
}
