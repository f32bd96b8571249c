use burn::nn::{Linear, LinearConfig};
use burn::optim::{GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use highwater_burn::{self as hw, Tracked};

pub const WIDTH: usize = 16;
pub const HIDDEN: usize = 64;
pub const WEIGHT_BYTES: u64 = 4 * (3 * (2 * WIDTH * HIDDEN + HIDDEN + WIDTH) + WIDTH + 1) as u64;

#[derive(Module, Debug)]
pub struct Block {
    pub up: Linear,
    pub down: Linear,
    /// The bytes of a temporary that follows `up`.
    pub scratch: usize,
}

#[derive(Module, Debug)]
pub struct Net {
    pub blocks: Vec<Block>,
    pub head: Linear,
    /// Whether two workers of a `Learner` begin and end their passes together.
    pub is_in_lockstep: bool,
}

impl Block {
    pub fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        let mut hidden = self.up.forward(x);
        if self.scratch > 0 {
            let device = hidden.device().inner();
            let scratch = match device == Device::flex() {
                // There `empty` allocates twice.
                true => Tensor::<1>::ones([self.scratch / 4], &device),
                false => Tensor::<1>::empty([self.scratch / 4], &device),
            };
            let row = scratch.slice(s![0..HIDDEN]).unsqueeze();
            hidden = hidden + row;
        }
        self.down.forward(hidden)
    }
}

impl Net {
    pub fn new(device: &Device) -> Self {
        let block = |_| Block {
            up: LinearConfig::new(WIDTH, HIDDEN).init(device),
            down: LinearConfig::new(HIDDEN, WIDTH).init(device),
            scratch: 0,
        };
        Self {
            blocks: (0..3).map(block).collect(),
            head: LinearConfig::new(WIDTH, 1).init(device),
            is_in_lockstep: false,
        }
    }

    pub fn with_scratch(mut self, bytes: u64) -> Self {
        self.blocks[1].scratch = bytes as usize;
        self
    }

    pub fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        self.head
            .forward(self.blocks.iter().fold(x, |x, it| it.forward(x)))
    }

    pub fn loss(&self, rows: usize) -> Tensor<1> {
        let x = Tensor::ones([rows, WIDTH], &self.head.weight.lazy_device());
        self.forward(x).square().mean()
    }
}

pub fn flex() -> Device {
    Device::flex().autodiff()
}

pub fn update<M: Module>(
    model: Tracked<M>,
    optimizer: &mut ModuleOptimizer,
    loss: Tensor<1>,
) -> Tracked<M> {
    let gradients = GradientsParams::from_grads(hw::backward(&loss), &model);
    hw::optimize(optimizer, 1e-3, model, gradients)
}

/// One step for each size of batch.
pub fn train(
    model: Tracked<Net>,
    optimizer: &mut ModuleOptimizer,
    batches: impl IntoIterator<Item = usize>,
) -> Tracked<Net> {
    batches.into_iter().fold(model, |model, rows| {
        let step = || {
            highwater::tag("rows", rows);
            let loss = model.loss(rows);
            update(model, optimizer, loss)
        };
        hw::step(step).unwrap()
    })
}
