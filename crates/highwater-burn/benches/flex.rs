//! What the adapter adds, with its defaults, to the CPU time of a small transformer on flex.

#[path = "../../highwater/benches/adapters/side_by_side.rs"]
mod side_by_side;

use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use highwater_burn as hw;
use side_by_side::Result;

hw::count_allocations!();

const WIDTH: usize = 64;
const BLOCKS: usize = 4;
const BATCH: [usize; 2] = [4, 32];

fn train(steps: usize, width: usize) -> Result<()> {
    let device = Device::flex().autodiff();
    let config = TransformerEncoderConfig::new(width, 4 * width, 4, BLOCKS).with_dropout(0.);
    let (mut model, mut optimizer) = (hw::track(config.init(&device)), AdamWConfig::new().init());
    for _ in 0..steps {
        model = hw::step(|| {
            let input = Tensor::ones([BATCH[0], BATCH[1], width], &device);
            let loss = model.forward(TransformerEncoderInput::new(input)).mean();
            let gradients = GradientsParams::from_grads(hw::backward(&loss), &model);
            hw::optimize(&mut optimizer, 1e-4, model, gradients)
        })?;
    }
    Ok(())
}

fn main() -> Result<()> {
    side_by_side::compare(WIDTH, train, |job| highwater::run(job))
}
