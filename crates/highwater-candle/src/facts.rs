//! Tells Highwater of the loop's optimizers.

use crate::device::bytes_of;
use candle_core::Var;
use highwater::adapter::facts::{Optimizer, Update};
use highwater::adapter::{uncounted, update_facts};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The optimizers that have been dropped. They stay among the facts until another is made, since a
/// job drops its optimizer before it ends.
static DROPPED: Mutex<Vec<Optimizer>> = Mutex::new(Vec::new());

fn dropped() -> MutexGuard<'static, Vec<Optimizer>> {
    DROPPED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An optimizer that is among the facts.
pub(crate) struct KnownOptimizer(Optimizer);

impl KnownOptimizer {
    /// `state_copies` is known for candle's own optimizers.
    pub(crate) fn new<O>(variables: &[Var], state_copies: Option<u64>) -> Self {
        let path = std::any::type_name::<O>().split('<').next();
        let name = path.and_then(|path| path.rsplit("::").next());
        let trained = variables.iter().filter(|it| it.dtype().is_float());
        uncounted(|| {
            let mut optimizer = Optimizer::default();
            optimizer.name = name.unwrap_or_default().to_owned();
            optimizer.update = state_copies.map(|_| Update::Single);
            optimizer.weight_bytes = trained.map(|variable| bytes_of(variable)).sum();
            optimizer.state_copies = state_copies;
            let replaced = std::mem::take(&mut *dropped());
            update_facts(|facts| {
                for old in replaced {
                    let index = facts.optimizers.iter().position(|it| *it == old);
                    index.map(|index| facts.optimizers.remove(index));
                }
                facts.optimizers.push(optimizer.clone());
            });
            Self(optimizer)
        })
    }
}

impl Drop for KnownOptimizer {
    fn drop(&mut self) {
        uncounted(|| dropped().push(std::mem::take(&mut self.0)));
    }
}
