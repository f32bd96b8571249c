//! The names of tracked weights, in the order in which the model's constructor got them.

use crate::counter;
use candle_core::Tensor;
use highwater::adapter::uncounted;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Past this many names the oldest are forgotten, so that a long sweep of models uses no more memory.
const MAX_NAMES: usize = 1 << 16;

/// The key is the tensor's number. For a tensor that can be in no graph, it is the value of
/// candle's counter when the tensor was loaded.
pub(crate) type WeightNames = BTreeMap<u64, Arc<str>>;

pub(crate) fn all() -> MutexGuard<'static, WeightNames> {
    static NAMES: Mutex<WeightNames> = Mutex::new(BTreeMap::new());
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn remember(name: &str, weight: &Tensor) {
    let key = match weight.track_op() {
        true => counter::number(weight.id()),
        false => counter::now(),
    };
    let mut names = all();
    if names.len() >= MAX_NAMES {
        names.pop_first();
    }
    uncounted(|| names.insert(key, name.into()));
}

/// Whether this is the name of a statistic of `BatchNorm`. candle keeps those among the variables,
/// but they aren't parameters and get no gradient.
pub(crate) fn is_buffer(name: &str) -> bool {
    let field = name.rsplit('.').next();
    matches!(
        field,
        Some("running_mean" | "running_var" | "num_batches_tracked")
    )
}
