//! One timed step, and what a list of times says.

use candle_core::Result;
use candle_core::backprop::GradStore;
use highwater_candle as hw;
use highwater_demo::{Batch, Gpt};
use std::time::Instant;

/// In milliseconds. Reading the loss waits for the GPU, as in a trainer that logs it.
pub fn step(
    model: &Gpt,
    batch: &Batch,
    update: impl FnOnce(&GradStore) -> Result<()>,
) -> Result<f64> {
    let start = Instant::now();
    hw::step(|| {
        let loss = model.loss(&batch.inputs, &batch.targets)?;
        let value = loss.detach();
        let gradients = hw::backward_and_free(loss)?;
        hw::optimize(|| update(&gradients))?;
        value.to_scalar::<f32>()
    })?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

/// The median, and the half-width of its 95% confidence interval, from order statistics.
pub fn median(mut values: Vec<f64>) -> (f64, f64) {
    values.sort_by(f64::total_cmp);
    let middle = values.len() / 2;
    let reach = ((0.98 * (values.len() as f64).sqrt()).ceil() as usize).min(middle - 1);
    let half_width = (values[middle + reach] - values[middle - reach]) / 2.0;
    (values[middle], half_width)
}
