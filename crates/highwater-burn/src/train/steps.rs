//! A tracked model as the `Learner` calls it.

use super::run::{end_step, end_updated_step};
use super::warnings;
use crate::session::{self, Purpose, Running, Session};
use crate::tracked::{Tracked, memories};
use crate::update::Update;
use crate::verbs::{as_evaluation, as_phase};
use burn::module::Module;
use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLearningRate;
use burn::optim::{GradientsParams, ModuleOptimizer, MultiGradientsParams};
use burn::train::{InferenceStep, TrainOutput, TrainStep};
use std::sync::Arc;

impl<M: Module + TrainStep> Tracked<M> {
    fn begin(&self, purpose: Purpose) -> Option<Running> {
        session::begin(purpose, || memories(self.devices.iter()))
    }

    fn pass(&self, item: M::Input) -> TrainOutput<M::Output> {
        let output = TrainStep::step(&**self, item);
        session::with(Session::end_phase);
        output
    }

    /// A step lasts until its update, so with gradient accumulation it has several passes.
    fn pass_at_home(&self, item: M::Input) -> TrainOutput<M::Output> {
        end_updated_step();
        let running = match session::purpose() {
            None => self.begin(Purpose::LearnerStep { is_updated: false }),
            Some(Purpose::LearnerStep { .. }) => Some(Running::resume()),
            Some(_) => None,
        };
        let output = self.pass(item);
        running.into_iter().for_each(Running::suspend);
        output
    }

    fn pass_on_worker(&self, item: M::Input) -> TrainOutput<M::Output> {
        let tracker = self.member.tracker();
        let device = tracker
            .as_ref()
            .and_then(|_| memories(self.devices.iter()).pop());
        let _attached = tracker
            .zip(device)
            .map(|(it, device)| it.attach_to(device.id()));
        highwater::warn(
            "several_devices",
            "the Learner runs several devices, so each device's forward and backward pass counts \
             as a step of its own. The update lies between steps, where a GPU's peak isn't observed",
        );
        let running = self.begin(Purpose::Step);
        let output = self.pass(item);
        running.into_iter().for_each(end_step);
        output
    }

    /// `parts` lists the gradients of each device.
    fn update<G>(
        self,
        optimizer: &mut ModuleOptimizer,
        gradients: G,
        parts: fn(&G) -> Vec<&GradientsParams>,
        optimize: impl FnOnce(M, &mut ModuleOptimizer, G) -> M,
    ) -> Self {
        let is_in_step = matches!(session::purpose(), Some(Purpose::LearnerStep { .. }));
        let (running, ledger) = (is_in_step.then(Running::resume), Arc::clone(&self.ledger));
        let updated = as_phase(|| {
            self.with(|model| {
                let update = Update::begin(&model, &ledger, optimizer, &parts(&gradients));
                let model = optimize(model, optimizer, gradients);
                update.end(&model);
                model
            })
        });
        if let Some(running) = running {
            session::with(|it| it.purpose = Purpose::LearnerStep { is_updated: true });
            running.suspend();
        }
        updated
    }
}

impl<M: Module + TrainStep> TrainStep for Tracked<M> {
    type Input = M::Input;
    type Output = M::Output;

    fn step(&self, item: M::Input) -> TrainOutput<M::Output> {
        warnings::echo();
        match self.member.is_at_home() {
            true => self.pass_at_home(item),
            false => self.pass_on_worker(item),
        }
    }

    fn optimize(
        self,
        optimizer: &mut ModuleOptimizer,
        rate: ModuleLearningRate,
        gradients: GradientsParams,
    ) -> Self {
        let optimize = |model: M, it: &mut _, gradients| model.optimize(it, rate, gradients);
        self.update(optimizer, gradients, |it| vec![it], optimize)
    }

    fn optimize_multi(
        self,
        optimizer: &mut ModuleOptimizer,
        rate: ModuleLearningRate,
        gradients: MultiGradientsParams,
    ) -> Self {
        let optimize = |model: M, it: &mut _, gradients| model.optimize_multi(it, rate, gradients);
        let parts: fn(&MultiGradientsParams) -> Vec<&GradientsParams> =
            |it| it.grads.iter().map(|it| &it.0).collect();
        self.update(optimizer, gradients, parts, optimize)
    }
}

impl<M: Module + InferenceStep> InferenceStep for Tracked<M> {
    type Input = M::Input;
    type Output = M::Output;

    fn step(&self, item: M::Input) -> M::Output {
        end_updated_step();
        self.announce();
        as_evaluation(|| InferenceStep::step(&**self, item))
    }
}
