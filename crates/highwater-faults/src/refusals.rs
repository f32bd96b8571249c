//! Trainers that run out of memory.

use crate::trainer::{Setting, TOKENS, Trainer, Vocabulary};
use candle_core::{DType, Error, Result, Tensor, bail};
use highwater_candle as hw;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

/// On the CPU, Rust aborts the process at the refusal.
pub fn too_large(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let side = if setting.is_cured { TOKENS } else { 1 << 23 };
    for _ in 0..setting.steps {
        let batch = trainer.batch(4 * TOKENS)?;
        hw::step(|| {
            let loss = trainer.loss(&batch)?;
            hw::scope("mask", || {
                Tensor::zeros((side, side), DType::F32, &setting.device)
            })?;
            trainer.update(loss)
        })?;
    }
    Ok(())
}

/// After a few steps another process takes the rest of the GPU, and then the batches get larger.
pub fn neighbour(setting: &Setting) -> Result<()> {
    if !setting.device.is_cuda() {
        bail!("this case fills a GPU: pass --gpu");
    }
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    (0..3).try_for_each(|_| trainer.step(TOKENS))?;
    let mut train = || (3..setting.steps).try_for_each(|_| trainer.step(256 * TOKENS));
    if setting.is_cured {
        return train();
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["fill-card", "--gpu"]);
    let mut other = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let is_full = other.stdout.take().map(|mut out| out.read_exact(&mut [0]));
    let outcome = is_full
        .transpose()
        .map_err(Error::from)
        .and_then(|_| train());
    // This closes the other's input, which ends it.
    other.wait()?;
    outcome
}

/// Takes all that is free on the GPU, says so, and holds it until standard input is closed.
pub fn fill_card(setting: &Setting) -> Result<()> {
    if !setting.device.is_cuda() {
        bail!("this case fills a GPU: pass --gpu");
    }
    let mut held = Vec::new();
    for bytes in [1 << 30, 32 << 20] {
        let block = || Tensor::zeros(bytes, DType::U8, &setting.device).ok();
        held.extend(std::iter::from_fn(block));
    }
    writeln!(io::stdout(), "full")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
