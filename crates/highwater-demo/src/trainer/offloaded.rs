//! Training with model data in chunks that move between host and device. The model and the loop
//! are those of `plain.rs`: only the making of the weights and the optimizer differs.

use crate::job::Job;
use crate::plain::run_steps;
use candle_core::{Device, Result};
use highwater_candle::{Offload, Placement};
use highwater_demo::{Gpt, weights};

pub fn train(job: &mut Job, placement: Placement) -> Result<()> {
    let (head, embedding) = Gpt::TIED;
    let (model, mut optimizer) = Offload::new(&job.device)
        .placement(placement)
        .adamw(job.adamw())
        .weights(weights::seeded(job.seed, &Device::Cpu))
        .uses(head, embedding)
        .build(|vb| job.model(vb))?;

    run_steps(job, &model, |gradients| optimizer.step(gradients))
}
