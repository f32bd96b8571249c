//! What the adapter adds, with its defaults, to the CPU time of a small transformer on flex.
//!
//! `taskset -c 0 flex [STEPS [WIDTH]]`. A tracker gets the blocks of its whole process, so three
//! processes train: one with a tracker, one without, and a control. They share one core at the same
//! time, so that the machine's noise meets all alike.

use burn::nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use highwater_burn as hw;
use std::error::Error;
use std::process::{Child, Command, Stdio};

hw::count_allocations!();

const WORKER: &str = "worker";
const BLOCKS: usize = 4;
const BATCH: [usize; 2] = [4, 32];
/// The kernel counts a process's CPU time in hundredths of a second.
const MILLISECONDS_PER_TICK: f64 = 10.;

fn train(steps: usize, width: usize) -> Result<(), hw::StepError> {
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

/// The user and system time of all threads.
fn cpu_milliseconds() -> Result<f64, Box<dyn Error>> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split(' ');
    let ticks = fields.skip(12).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? * MILLISECONDS_PER_TICK)
}

fn main() -> Result<(), Box<dyn Error>> {
    let given = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    let number = |place: usize, default| given.get(place).map_or(Ok(default), |it| it.parse());
    let (steps, width): (usize, usize) = (number(0, 1000)?, number(1, 64)?);
    if given.get(2).is_some_and(|it| it == WORKER) {
        highwater::run(|| train(steps, width))?;
        println!("{}", cpu_milliseconds()? / steps as f64);
        return Ok(());
    }
    let start = |is_disabled: &str| {
        Command::new(std::env::current_exe()?)
            .args([&steps.to_string(), &width.to_string(), WORKER])
            .env("HIGHWATER_DISABLED", is_disabled)
            .stdout(Stdio::piped())
            .spawn()
    };
    let finish = |worker: Child| -> Result<f64, Box<dyn Error>> {
        Ok(String::from_utf8(worker.wait_with_output()?.stdout)?
            .trim()
            .parse()?)
    };
    let workers = [start("1")?, start("0")?, start("1")?];
    let [plain, tracked, control] = workers.map(finish);
    let plain = plain?;
    let [tracked, control] = [tracked?, control?].map(|time| 100. * (time / plain - 1.));
    println!(
        "{steps} steps of {plain:.2} ms: {tracked:+.1}% with a tracker, {control:+.1}% without"
    );
    Ok(())
}
