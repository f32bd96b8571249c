//! The variable stores whose tensors are model data.

use crate::shim::{borrow, install};
use highwater::adapter::{note_gradient, note_weight};
use highwater::{DeviceId, Kind};
use highwater_libtorch::{Weights, mark, mark_named, take_replaced, watch_for_replacement};
use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};
use tch::nn::{VarStore, Variables};
use tch::{Device, Tensor};

struct Tracked {
    variables: Weak<Mutex<Variables>>,
    /// What tells its names from those of the stores before it.
    prefix: String,
    weights: Weights,
    /// How many variables it had when they were last marked, and at its last update.
    marked: usize,
    updated: usize,
    /// The steps that have begun since it last gained a variable.
    steps: u64,
}

impl Tracked {
    /// What `take_replaced` calls this store.
    fn key(&self) -> usize {
        self.variables.as_ptr().addr()
    }

    /// Does nothing if the store is gone, or if the program holds its lock.
    fn with_variables(&mut self, then: impl FnOnce(&mut Self, &Variables)) {
        if let Some(store) = self.variables.upgrade()
            && let Ok(variables) = store.try_lock()
        {
            then(self, &variables);
        }
    }

    fn mark_all(&mut self, variables: &Variables) {
        for weight in variables.named_variables.values().filter_map(borrow) {
            mark(weight, Kind::Parameters);
            watch_for_replacement(weight, self.key());
            self.weights.add(weight);
        }
        let count = variables.named_variables.len();
        if std::mem::replace(&mut self.marked, count) != count {
            self.steps = 0;
            (variables.named_variables.iter())
                .for_each(|(name, weight)| report_weight(name, weight));
        }
    }

    fn report_gradient(&mut self, name: &str, weight: &Tensor) {
        let device = match weight.device() {
            Device::Cuda(ordinal) => DeviceId::Cuda(ordinal as u32),
            _ => DeviceId::Cpu,
        };
        let bytes = weight.numel() * weight.f_kind().map_or(0, |kind| kind.elt_size_in_bytes());
        let name = format!("{}{name}", self.prefix);
        if weight.f_grad().is_ok_and(|gradient| gradient.defined()) {
            note_gradient(device, &name, bytes as u64, true);
        } else if let Some(weight) = borrow(weight) {
            (self.weights).add_waiting(weight, device, &name, bytes as u64);
        }
    }
}

fn report_weight(name: &str, weight: &Tensor) {
    let dtype = match weight.f_kind() {
        Ok(tch::Kind::Double) => Some("f64"),
        Ok(tch::Kind::Float) => Some("f32"),
        Ok(tch::Kind::Half) => Some("f16"),
        Ok(tch::Kind::BFloat16) => Some("bf16"),
        _ => None,
    };
    let shape = Vec::from_iter(weight.size().into_iter().map(|size| size as usize));
    note_weight(name, &shape, dtype);
}

thread_local! {
    static TRACKED: RefCell<Vec<Tracked>> = RefCell::default();
}

/// Counts the store's variables as parameters, and their gradients as gradients, until they are
/// freed. Call it on the thread that runs the steps. It keeps nothing alive.
pub fn track(store: &VarStore) {
    install();
    if !highwater::is_active() {
        return;
    }
    let variables = Arc::downgrade(&store.variables_);
    TRACKED.with_borrow_mut(|tracked| {
        tracked.retain(|other| {
            other.variables.strong_count() > 0 && !other.variables.ptr_eq(&variables)
        });
        let prefix = match tracked.len() {
            0 => String::new(),
            before => format!("store {}: ", before + 1),
        };
        let new = tracked.push_mut(Tracked {
            variables,
            prefix,
            weights: Weights::default(),
            marked: 0,
            updated: 0,
            steps: 0,
        });
        new.with_variables(Tracked::mark_all);
    });
}

/// Shows tensors under a name of their own, such as "KV cache", until they are freed.
pub fn name<'a>(name: &str, tensors: impl IntoIterator<Item = &'a Tensor>) {
    install();
    (tensors.into_iter().filter_map(borrow)).for_each(|tensor| mark_named(tensor, name));
}

/// Marks the variables that are new, or whose data has been replaced. Call it before each step.
pub(crate) fn mark_changes() {
    let replaced = take_replaced();
    TRACKED.with_borrow_mut(|tracked| {
        for store in tracked {
            store.with_variables(|store, variables| {
                if store.marked != variables.named_variables.len()
                    || replaced.contains(&store.key())
                {
                    store.mark_all(variables);
                }
            });
            store.steps += 1;
        }
    });
}

/// Tells the core which new variables have no gradient. Returns whether a store is in its first
/// step, in which its optimizers make their state.
pub(crate) fn before_update() -> bool {
    TRACKED.with_borrow_mut(|tracked| {
        for store in tracked.iter_mut() {
            store.with_variables(|store, variables| {
                let named = &variables.named_variables;
                if std::mem::replace(&mut store.updated, named.len()) != named.len() {
                    for (name, weight) in named.iter().filter(|(_, weight)| weight.requires_grad())
                    {
                        store.report_gradient(name, weight);
                    }
                }
            });
        }
        tracked.iter().any(|store| store.steps == 1)
    })
}
