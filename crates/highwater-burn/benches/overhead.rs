//! What the adapter adds, with its defaults, to the steps of a GPT-2-sized model.
//!
//! Two equal models take turns in one process: one under a tracker, and one with none. The tracker's
//! time includes its start, its end and all its observed steps.
//!
//! `overhead [STEPS [BATCH [LENGTH [BLOCKS]]]]`

use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use highwater::Tracker;
use highwater::status::text::size;
use highwater_burn as hw;
use std::error::Error;
use std::time::{Duration, Instant};

const VOCABULARY: usize = 50304;
const WIDTH: usize = 768;
const STEPS_IN_A_TURN: usize = 10;

#[derive(Module, Debug)]
struct Gpt {
    tokens: Embedding,
    positions: Embedding,
    blocks: TransformerEncoder,
}

impl Gpt {
    fn new(blocks: usize, device: &Device) -> Self {
        let encoder = TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, 12, blocks);
        Self {
            tokens: EmbeddingConfig::new(VOCABULARY, WIDTH).init(device),
            positions: EmbeddingConfig::new(1024, WIDTH).init(device),
            blocks: encoder.with_norm_first(true).with_dropout(0.).init(device),
        }
    }

    fn loss(&self, [batch, length]: [usize; 2], device: &Device) -> Tensor<1> {
        let count = |to: usize| Tensor::<1, Int>::arange(0..to as i64, device);
        let x = self
            .tokens
            .forward(count(batch * length).reshape([batch, length]))
            + self.positions.forward(count(length).unsqueeze());
        let mask = generate_autoregressive_mask(batch, length, device);
        let x = self
            .blocks
            .forward(TransformerEncoderInput::new(x).mask_attn(mask));
        let logits = x
            .flatten::<2>(0, 1)
            .matmul(self.tokens.weight.val().transpose());
        let criterion = CrossEntropyLossConfig::new().init(device);
        criterion.forward(logits, count(batch * length) + 1)
    }
}

fn timed<T>(device: &Device, work: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    let result = work();
    device.sync().expect("the device works");
    (result, began.elapsed())
}

fn main() -> Result<(), Box<dyn Error>> {
    let given = std::env::args().skip(1).filter(|it| it != "--bench");
    let mut numbers = [1000, 4, 256, 12];
    for (number, text) in numbers.iter_mut().zip(given) {
        *number = text.parse().map_err(|_| format!("{text:?} is no number"))?;
    }
    let ([steps, batch, length, blocks], device) = (numbers, Device::default().autodiff());
    let shape = [batch, length];
    let bare_step = |model: Gpt, optimizer: &mut burn::optim::ModuleOptimizer| {
        let gradients = GradientsParams::from_grads(model.loss(shape, &device).backward(), &model);
        optimizer.step(1e-4, model, gradients)
    };
    // The first steps compile the kernels.
    let warm = || {
        let mut optimizer = AdamWConfig::new().init();
        let model = (0..4).fold(Gpt::new(blocks, &device), |it, _| {
            bare_step(it, &mut optimizer)
        });
        (model, optimizer)
    };
    let (((mut bare, mut bare_optimizer), (model, mut optimizer)), warm_up) =
        timed(&device, || (warm(), warm()));
    println!(
        "{} weights, batch {batch} x {length}, warm-up {warm_up:.1?}",
        bare.num_params()
    );

    let ((tracker, mut model), start) =
        timed(&device, || (Tracker::builder().build(), hw::track(model)));
    let mut turns = Vec::new();
    for turn in 0..steps.div_ceil(STEPS_IN_A_TURN) {
        let mut times = [Duration::ZERO; 2];
        for side in [turn % 2, 1 - turn % 2] {
            let turn = 0..STEPS_IN_A_TURN;
            if side == 0 {
                (bare, times[0]) = timed(&device, || {
                    turn.fold(bare, |it, _| bare_step(it, &mut bare_optimizer))
                });
                continue;
            }
            let _attached = tracker.attach();
            let step = |model: hw::Tracked<Gpt>, _| {
                hw::step(|| {
                    let gradients = hw::backward(&model.loss(shape, &device));
                    let gradients = GradientsParams::from_grads(gradients, &model);
                    hw::optimize(&mut optimizer, 1e-4, model, gradients)
                })
            };
            let (trained, time) = timed(&device, || turn.into_iter().try_fold(model, step));
            (model, times[1]) = (trained?, time);
        }
        turns.push(times.map(|time| time.as_secs_f64()));
    }
    // This gives the driver back the pages that cubecl has given up, so that the reserve is all it holds.
    device.flush()?;
    let ((), end) = timed(&device, || tracker.finish());
    print_times(&turns, (start + end).as_secs_f64());
    print_figures(&tracker);
    Ok(())
}

fn print_times(turns: &[[f64; 2]], start_and_end: f64) {
    let (count, steps) = (turns.len() as f64, turns.len() * STEPS_IN_A_TURN);
    let [bare, tracked] = [0, 1].map(|side| turns.iter().map(|it| it[side]).sum::<f64>());
    let tracked = tracked + start_and_end;
    let mut added: Vec<_> = turns
        .iter()
        .map(|[bare, it]| 100. * (it / bare - 1.))
        .collect();
    println!("the first turn, with its observed steps: {:+.1}%", added[0]);
    added.sort_by(f64::total_cmp);
    let [low, median, high] = [0.25, 0.5, 0.75].map(|share| added[(count * share) as usize]);
    println!(
        "a turn of {STEPS_IN_A_TURN} steps: median {median:+.2}%, quartiles {low:+.2}% and {high:+.2}%"
    );
    println!("the tracker's start and end: {start_and_end:.3} s");
    let total = 100. * (tracked / bare - 1.);
    println!("{steps} steps: {bare:.2} s with no tracker, {tracked:.2} s with one: {total:+.2}%");
}

fn print_figures(tracker: &Tracker) {
    let status = tracker.status();
    let observed: Vec<_> = status
        .recent_steps
        .iter()
        .map(|it| (it.step, size(it.peak), it.seconds as f32))
        .collect();
    println!("steps with a peak, and their seconds: {observed:?}");
    let device = &status.devices[0];
    let reserved = device.allocated.unwrap_or(0) + device.cached.unwrap_or(0);
    println!(
        "{}: {reserved} bytes reserved, {:?}",
        device.device, device.model
    );
}
