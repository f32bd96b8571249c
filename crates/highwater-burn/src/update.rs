//! An optimizer's update: its phase, and what it changes in the ledger.

use crate::device::Memory;
use crate::facts;
use crate::ledger::Ledger;
use crate::optimizer_state::Rehearsal;
use crate::primitive::Extent;
use crate::session;
use crate::watch::Reach;
use crate::weights::{self, EachWeight, Place};
use burn::backend::DispatchTensor;
use burn::module::{Module, ModuleVisitor, Param, ParamId};
use burn::optim::{GradientsParams, ModuleOptimizer};
use burn::tensor::Tensor;
use highwater::adapter::{is_described, note_gradient, uncounted};
use highwater::{DeviceId, Phase};
use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// An update that is under way, in this thread's session.
pub(crate) struct Update<'a> {
    ledger: &'a Ledger,
    /// The weights that get updated, each with its gradient's device and memory. It is `None` in a
    /// step that is like the one before, and isn't observed.
    gradients: Option<Vec<(DeviceId, ParamId, Extent)>>,
}

impl<'a> Update<'a> {
    /// `gradients` has one entry for each device that computed some.
    pub fn begin(
        model: &impl Module,
        ledger: &'a Ledger,
        optimizer: &ModuleOptimizer,
        gradients: &[&GradientsParams],
    ) -> Self {
        let is_detailed = session::with(|session| {
            session.prepare_update();
            session.watch.is_detailed()
        });
        let count = gradients.iter().map(|it| it.len()).max().unwrap_or(0);
        let gradients = uncounted(|| {
            let mut entries = ledger.open()?;
            let is_new = std::mem::replace(&mut entries.gradient_count, count) != count;
            (is_detailed? || is_new)
                .then(|| survey(model, optimizer, gradients, &mut entries.state_sizes))
        });
        if let Some(gradients) = &gradients {
            ledger.count(model);
            session::with(|session| {
                let used: HashSet<_> = gradients.iter().map(|(_, id, _)| *id).collect();
                session.gradients.keep_only(|id| used.contains(&id));
                for &(device, id, extent) in gradients {
                    session.gradients.count(device, id, extent);
                }
            });
        }
        session::with(|session| session.switch_to(Some(Phase::Optimizer)));
        Self { ledger, gradients }
    }

    /// `model` has the new weights.
    pub fn end(self, model: &impl Module) {
        session::with(|session| {
            match self.gradients {
                Some(_) => session.settle_fully(Reach::All),
                None => session.settle_fully(Reach::Observed),
            }
            session.gradients.keep_only(|_| false);
            if session.watch.has_gpu() {
                let mut witnesses = Witnesses::new(self.gradients.is_some());
                model.visit(&mut witnesses);
                // The weights depend on all that the loss does.
                session.witnesses.retain(|_| witnesses.takes_all);
                session.witnesses.extend(witnesses.tensors);
            }
        });
        if let Some(gradients) = self.gradients {
            uncounted(|| {
                let mut entries = self.ledger.open()?;
                // burn's `Learner` still holds the old weights.
                entries.weights.unmark();
                weights::walk(model, &mut *entries);
                for (device, id, _) in gradients {
                    let bytes = entries.state_sizes.get(&id).copied().unwrap_or(0);
                    let address = None;
                    entries.state.count(device, id, Extent { address, bytes });
                }
                Some(())
            });
        }
        session::with(|session| session.switch_to(None));
    }
}

/// Lists the gradients, and learns the state's size for the weights that are new.
fn survey(
    model: &impl Module,
    optimizer: &ModuleOptimizer,
    gradients: &[&GradientsParams],
    state_sizes: &mut HashMap<ParamId, u64>,
) -> Vec<(DeviceId, ParamId, Extent)> {
    let mut survey = Survey {
        gradients,
        is_described: is_described(),
        found: Vec::new(),
    };
    weights::walk(model, &mut survey);
    if (survey.found.iter()).any(|(_, id, _)| !state_sizes.contains_key(id)) {
        let rehearse = || {
            let mut rehearsal = Rehearse(Rehearsal::new(optimizer), gradients);
            weights::walk(model, &mut rehearsal);
            rehearsal.0.finish()
        };
        let sizes = catch_unwind(AssertUnwindSafe(rehearse)).ok().flatten();
        let weight_bytes = survey.found.iter().map(|(_, _, it)| it.bytes).sum();
        facts::note_optimizer(
            model,
            weight_bytes,
            sizes.as_ref().map(|it| it.values().sum()),
        );
        state_sizes.extend(sizes.unwrap_or_else(|| {
            highwater::warn(
                "optimizer_state",
                "the optimizer can't update a small stand-in for a weight on the CPU, so the size \
                 of its state is unknown, and the state counts as non-model data",
            );
            survey.found.iter().map(|(_, id, _)| (*id, 0)).collect()
        }));
    }
    survey.found
}

fn gradient_of<const D: usize>(gradients: &[&GradientsParams], id: ParamId) -> Option<Tensor<D>> {
    gradients.iter().find_map(|it| it.get(id))
}

struct Survey<'a> {
    gradients: &'a [&'a GradientsParams],
    is_described: bool,
    found: Vec<(DeviceId, ParamId, Extent)>,
}

impl EachWeight for Survey<'_> {
    fn visit<const D: usize>(&mut self, place: &Place, weight: &Param<Tensor<D>>) {
        let Some(device) = Memory::of(&weight.lazy_device()).map(Memory::id) else {
            return;
        };
        let gradient = gradient_of::<D>(self.gradients, weight.id);
        if weight.is_initialized() && weight.is_require_grad() {
            let extent = Extent::of(&weight.base().into_dispatch());
            note_gradient(device, place.path(), extent.bytes, gradient.is_some());
            if self.is_described {
                facts::describe(device, place, weight, extent);
            }
        }
        let extent = gradient.map(|gradient| Extent::of(&gradient.into_dispatch()));
        self.found.extend(extent.map(|it| (device, weight.id, it)));
    }
}

struct Rehearse<'a>(Rehearsal, &'a [&'a GradientsParams]);

impl EachWeight for Rehearse<'_> {
    fn visit<const D: usize>(&mut self, place: &Place, weight: &Param<Tensor<D>>) {
        if let Some(gradient) = gradient_of::<D>(self.1, weight.id) {
            self.0.update(place.path().to_owned(), weight.id, &gradient);
        }
    }
}

/// The new weights that are checked for an error. Each check is a trip to the device's thread, so a
/// usual step checks only the largest. An error that spoils only others reaches it in the next step.
struct Witnesses {
    takes_all: bool,
    tensors: Vec<DispatchTensor>,
    largest: usize,
}

impl Witnesses {
    fn new(takes_all: bool) -> Self {
        Self {
            takes_all,
            tensors: Vec::new(),
            largest: 0,
        }
    }
}

impl ModuleVisitor for Witnesses {
    fn visit_float<const D: usize>(&mut self, weight: &Param<Tensor<D>>) {
        if !weight.is_initialized() || !weight.is_require_grad() {
            return;
        }
        let elements = weight.shape().num_elements();
        if !self.takes_all {
            if elements <= self.largest {
                return;
            }
            self.tensors.clear();
        }
        self.largest = elements;
        self.tensors.push(weight.base().into_dispatch());
    }
}
