//! `--placement off`: ordinary candle training. The lines with `hw::` are the whole integration, along with
//! the scopes in the model and `highwater::run` in `main`.

use crate::job::Job;
use candle_core::Result;
use candle_core::backprop::GradStore;
use candle_nn::{AdamW, Optimizer, VarMap};
use highwater_candle as hw;
use highwater_demo::{Gpt, weights};

pub fn train(job: &mut Job) -> Result<()> {
    let varmap = VarMap::new();
    let vb = weights::trainable(job.seed, &varmap, &job.device);
    let model = job.model(vb)?;

    // Parameters and the optimizer's state are model data from here on.
    hw::track(&varmap);
    let mut optimizer =
        hw::optimizer_state(varmap.all_vars(), |vars| AdamW::new(vars, job.adamw()))?;

    run_steps(job, &model, |gradients| optimizer.step(gradients))
}

pub fn run_steps(
    job: &mut Job,
    model: &Gpt,
    mut update: impl FnMut(&GradStore) -> Result<()>,
) -> Result<()> {
    while job.goes_on() {
        let loss = hw::step(|| {
            let batch = job.next_batch()?;
            let loss = model.loss(&batch.inputs, &batch.targets)?;
            job.inject_fault()?;
            // The loss holds all activations, so only a detached copy lives through the optimizer.
            let value = loss.detach();
            let gradients = hw::backward_and_free(loss)?;
            hw::optimize(|| update(&gradients))?;
            value.to_scalar::<f32>()
        })?;
        job.finish_step(loss);
        if job.is_due_for_evaluation() {
            hw::evaluate(|| job.evaluate(model))?;
        }
    }
    Ok(())
}
