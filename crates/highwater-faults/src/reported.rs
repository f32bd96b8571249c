//! Bugs that users of candle have reported. The test's table has the address of each report.

use crate::trainer::{Setting, TOKENS, Trainer, Vocabulary, WIDTH};
use candle_core::{DType, Module, Result, Tensor, Var};
use candle_nn::{Optimizer, SGD, Sequential, VarBuilder, VarMap, linear, ops, seq};
use highwater_candle as hw;
use std::collections::HashMap;

fn encoder(vb: VarBuilder<'_>) -> Result<Sequential> {
    let up = linear(WIDTH, 8 * WIDTH, vb.pp("up"))?;
    let down = linear(8 * WIDTH, WIDTH, vb.pp("down"))?;
    Ok(seq().add(up).add_fn(Tensor::relu).add(down))
}

/// An encoder from variables, and their map.
fn variables(setting: &Setting) -> Result<(Sequential, VarMap)> {
    let weights = VarMap::new();
    let model = encoder(VarBuilder::from_varmap(
        &weights,
        DType::F32,
        &setting.device,
    ))?;
    hw::track(&weights);
    Ok((model, weights))
}

fn rows(setting: &Setting, count: usize) -> Result<Tensor> {
    Tensor::ones((count, WIDTH), DType::F32, &setting.device)
}

/// A model for generation is loaded into a `VarMap`, so its cache keeps each token's graph.
pub fn generation_from_variables(setting: &Setting) -> Result<()> {
    let (mut model, weights) = variables(setting)?;
    if setting.is_cured {
        model = encoder(hw::detached(&weights, DType::F32, &setting.device))?;
    }
    let mut cache = rows(setting, 1)?;
    for _ in 0..setting.steps {
        hw::step(|| {
            let keys = model.forward(&rows(setting, 64)?)?;
            cache = Tensor::cat(&[&cache, &keys], 0)?;
            cache.mean_all()?.to_scalar::<f32>()
        })?;
    }
    Ok(())
}

/// `let` gives a large tensor's name to another, and the first lives on.
pub fn shadowed_tensor(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let scores = Tensor::ones((2048, 1024), DType::F32, &setting.device)?;
    let weights = scores.sum(1)?;
    if setting.is_cured {
        drop(scores);
    }
    let scores = ops::softmax_last_dim(&weights)?;
    (0..setting.steps).try_for_each(|_| trainer.step(scores.dim(0)? / 2))
}

/// A data set is encoded once, and each cached result keeps the encoder's graph.
pub fn cached_latents(setting: &Setting) -> Result<()> {
    let (encoder, _weights) = variables(setting)?;
    let mut latents = Vec::new();
    for _ in 0..24 {
        let latent = encoder.forward(&rows(setting, TOKENS)?)?;
        latents.push(if setting.is_cured {
            latent.detach()
        } else {
            latent
        });
    }
    let (model, weights) = variables(setting)?;
    let mut optimizer = hw::optimizer_state(weights.all_vars(), |vars| SGD::new(vars, 1e-3))?;
    for latent in latents.iter().cycle().take(setting.steps) {
        hw::step(|| optimizer.backward_step(&model.forward(latent)?.sqr()?.mean_all()?))?;
    }
    Ok(())
}

/// Only an adapter trains, but the backward pass makes a gradient for each weight of the base.
pub fn frozen_base(setting: &Setting) -> Result<()> {
    let mut base = Vec::new();
    for _ in 0..12 {
        let weight = Tensor::zeros((256, 256), DType::F32, &setting.device)?;
        hw::track(&weight);
        base.push(if setting.is_cured {
            hw::freeze_tensor(&weight)?
        } else {
            weight
        });
    }
    let adapter = Var::ones((WIDTH, 256), DType::F32, &setting.device)?;
    hw::track(&adapter);
    let mut optimizer = hw::optimizer_state(vec![adapter.clone()], |vars| SGD::new(vars, 1e-3))?;
    for _ in 0..setting.steps {
        hw::step(|| {
            let input = rows(setting, 4)?.matmul(&adapter)?;
            let output = base.iter().try_fold(input, |x, weight| x.matmul(weight))?;
            let gradients = hw::backward(&output.sum_all()?)?;
            hw::optimize(|| optimizer.step(&gradients))
        })?;
    }
    Ok(())
}

/// A frozen model normalizes with statistics that are variables, so inference builds graphs.
pub fn statistics_are_variables(setting: &Setting) -> Result<()> {
    let model = encoder(VarBuilder::zeros(DType::F32, &setting.device))?;
    let mean = Var::zeros(WIDTH, DType::F32, &setting.device)?;
    let mut embeddings = Vec::new();
    for _ in 0..setting.steps {
        let embedding = hw::step(|| {
            let inputs = rows(setting, TOKENS)?.broadcast_sub(&mean)?;
            model.forward(&inputs)?.mean(0)
        })?;
        embeddings.push(if setting.is_cured {
            embedding.detach()
        } else {
            embedding
        });
    }
    Ok(())
}

/// A causal mask is cached for each length that a batch has had.
pub fn mask_for_each_length(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let (mut masks, mut random) = (HashMap::new(), fastrand::Rng::with_seed(1));
    for _ in 0..setting.steps {
        let length = random.usize(100..400);
        if setting.is_cured && masks.len() == 2 {
            masks.clear();
        }
        masks.insert(length, Tensor::tril2(length, DType::F32, &setting.device)?);
        trainer.step(length)?;
    }
    Ok(())
}
