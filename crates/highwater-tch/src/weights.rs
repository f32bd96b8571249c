//! The variable stores whose tensors are model data.

use crate::shim::{borrow, install};
use highwater::adapter::note_gradient;
use highwater::{DeviceId, Kind};
use highwater_libtorch::{expect_gradient, mark, mark_named};
use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak};
use tch::nn::{VarStore, Variables};
use tch::{Device, Tensor};

/// A store is looked at again this often, in case it has new variables or another dtype.
const STEPS_BETWEEN_LOOKS: u64 = 64;

struct Tracked {
    variables: Weak<Mutex<Variables>>,
    /// What tells its names from those of the stores before it.
    prefix: String,
    steps: u64,
    /// The variables that have had no gradient yet. `None` before the first update.
    without_gradient: Option<Vec<String>>,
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
            steps: 0,
            without_gradient: None,
        });
        with_variables(&new.variables, mark_all);
    });
}

/// Shows tensors under a name of their own, such as "KV cache", until they are freed.
pub fn name<'a>(name: &str, tensors: impl IntoIterator<Item = &'a Tensor>) {
    install();
    (tensors.into_iter().filter_map(borrow)).for_each(|tensor| mark_named(tensor, name));
}

/// Does nothing if the store is gone, or if the program holds its lock.
fn with_variables(store: &Weak<Mutex<Variables>>, then: impl FnOnce(&Variables)) {
    if let Some(store) = store.upgrade()
        && let Ok(variables) = store.try_lock()
    {
        then(&variables);
    }
}

fn mark_all(variables: &Variables) {
    for weight in variables.named_variables.values().filter_map(borrow) {
        mark(weight, Kind::Parameters);
        expect_gradient(weight);
    }
}

pub(crate) fn before_step() {
    TRACKED.with_borrow_mut(|tracked| {
        for store in tracked {
            if store.steps % STEPS_BETWEEN_LOOKS == 0 {
                with_variables(&store.variables, mark_all);
            }
            store.steps += 1;
        }
    });
}

/// Whether a store is in its first step, in which its optimizers make their state.
pub(crate) fn has_new_store() -> bool {
    TRACKED.with_borrow(|tracked| tracked.iter().any(|store| store.steps == 1))
}

pub(crate) fn before_update() {
    TRACKED.with_borrow_mut(|tracked| {
        for store in tracked {
            with_variables(&store.variables, |variables| {
                let named = &variables.named_variables;
                let waiting =
                    (store.without_gradient).get_or_insert_with(|| named.keys().cloned().collect());
                waiting.retain(|name| {
                    let weight = named.get(name).filter(|weight| weight.requires_grad());
                    weight.is_some_and(|weight| !report_gradient(&store.prefix, name, weight))
                });
            });
        }
    });
}

/// Returns whether the weight has a gradient.
fn report_gradient(prefix: &str, name: &str, weight: &Tensor) -> bool {
    let device = match weight.device() {
        Device::Cuda(ordinal) => DeviceId::Cuda(ordinal as u32),
        _ => DeviceId::Cpu,
    };
    let bytes = weight.numel() * weight.f_kind().map_or(0, |kind| kind.elt_size_in_bytes());
    let has_gradient = weight.f_grad().is_ok_and(|gradient| gradient.defined());
    note_gradient(
        device,
        &format!("{prefix}{name}"),
        bytes as u64,
        has_gradient,
    );
    has_gradient
}
