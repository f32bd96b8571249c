//! Trainers with a large frozen base, and small trained adapters beside it.

use crate::trainer::Setting;
use candle_core::{DType, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer};
use highwater_candle as hw;

const LAYERS: usize = 16;
const WIDTH: usize = 256;
const RANK: usize = 4;

/// The base takes exactly 4 MiB.
fn load_base(setting: &Setting) -> Result<Vec<Tensor>> {
    let layer = |_| Tensor::randn(0f32, 0.05, (WIDTH, WIDTH), &setting.device);
    (0..LAYERS).map(layer).collect()
}

fn train(
    setting: &Setting,
    base: &[Tensor],
    backward: fn(Tensor) -> Result<hw::Gradients>,
) -> Result<()> {
    let adapter = |_| Var::randn(0f32, 0.05, (WIDTH, RANK), &setting.device);
    let adapters = (0..LAYERS).map(adapter).collect::<Result<Vec<Var>>>()?;
    hw::track(&adapters);
    let mut optimizer = hw::optimizer_state(adapters.clone(), |vars| AdamW::new_lr(vars, 1e-3))?;
    let loss = || {
        let mut x = Tensor::ones((8, WIDTH), DType::F32, &setting.device)?;
        for (index, (weight, adapter)) in base.iter().zip(&adapters).enumerate() {
            x = hw::scope(&format!("layers.{index}"), || {
                x.matmul(weight)? + x.matmul(adapter)?.matmul(&adapter.t()?)?
            })?;
        }
        x.sqr()?.mean_all()
    };
    for _ in 0..setting.steps {
        hw::step(|| {
            let gradients = backward(loss()?)?;
            hw::optimize(|| optimizer.step(&gradients))
        })?;
    }
    Ok(())
}

pub fn untracked_base(setting: &Setting) -> Result<()> {
    let base = load_base(setting)?;
    if setting.is_cured {
        hw::track(&base);
    }
    train(setting, &base, hw::backward_and_free)
}

pub fn lora_gradients(setting: &Setting) -> Result<()> {
    let base = load_base(setting)?;
    if setting.is_cured {
        let frozen = base.into_iter().map(|weight| hw::freeze_tensor(&weight));
        let frozen = frozen.collect::<Result<Vec<Tensor>>>()?;
        return train(setting, &frozen, hw::backward_and_free);
    }
    hw::track(&base);
    train(setting, &base, |loss| hw::backward(&loss))
}
