//! Trains a small transformer for a few steps on flex, and prints where its memory went.
//!
//! `cargo run --example train`, and then `highwater-report show` for the whole account.

use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use highwater_burn as hw;
use hw::highwater::probe::CountingAllocator;
use hw::highwater::status::text::size;
use hw::highwater::{self, Tracker};

// This makes the host's figures exact.
#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

const VOCABULARY: usize = 64;
const WIDTH: usize = 32;
const BATCH: [usize; 2] = [4, 32];

#[derive(Module, Debug)]
struct Model {
    embedding: Embedding,
    encoder: TransformerEncoder,
    head: Linear,
}

impl Model {
    fn new(device: &Device) -> Self {
        Self {
            embedding: EmbeddingConfig::new(VOCABULARY, WIDTH).init(device),
            encoder: TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, 4, 2).init(device),
            head: LinearConfig::new(WIDTH, VOCABULARY).init(device),
        }
    }

    /// The model learns to count: each token's target is the next number.
    fn loss(&self, device: &Device) -> Tensor<1> {
        let numbers = Tensor::<1, Int>::arange(0..(BATCH[0] * BATCH[1]) as i64, device);
        let tokens = numbers.clone().remainder_scalar(VOCABULARY as i64);
        let targets = (numbers + 1).remainder_scalar(VOCABULARY as i64);
        let input = TransformerEncoderInput::new(self.embedding.forward(tokens.reshape(BATCH)));
        let logits = self.head.forward(self.encoder.forward(input));
        // The loss has no weights, so without a scope it would count toward `head`.
        hw::scope("loss", || {
            let criterion = CrossEntropyLossConfig::new().init(device);
            criterion.forward(logits.flatten(0, 1), targets)
        })
    }
}

fn main() -> Result<(), hw::StepError> {
    highwater::run(|| {
        let device = Device::flex().autodiff();
        let mut model = hw::track(Model::new(&device));
        let mut optimizer = AdamWConfig::new().init();
        for step in 0..5 {
            model = hw::step(|| {
                let loss = model.loss(&device);
                let gradients = GradientsParams::from_grads(hw::backward(&loss), &model);
                println!("step {step}: loss {:.3}", loss.into_scalar::<f32>());
                hw::optimize(&mut optimizer, 1e-2, model, gradients)
            })?;
        }
        Tracker::current().iter().for_each(print_layers);
        Ok(())
    })
}

fn print_layers(tracker: &Tracker) {
    let host = tracker.status().devices.remove(0);
    println!(
        "\n{:<9}{:<18}{:>10}{:>10}",
        "phase", "layer", "peak", "growth"
    );
    for row in host.scopes.iter().filter(|row| row.depth <= 1) {
        let (peak, growth) = (size(row.peak), size(row.growth));
        println!("{:<9}{:<18}{peak:>10}{growth:>10}", row.phase, row.scope);
    }
    println!();
    for (kind, bytes) in host.model.iter().filter(|(_, bytes)| *bytes > 0) {
        println!("{kind}: {}", size(bytes));
    }
}
