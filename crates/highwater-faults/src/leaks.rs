//! Trainers whose memory keeps growing, and three that only seem to.

use crate::trainer::{Setting, TOKENS, Trainer, Vocabulary, WIDTH};
use candle_core::{DType, Result, Tensor};
use highwater_candle as hw;
use std::collections::VecDeque;

pub fn kept_losses(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut losses = Vec::new();
    for _ in 0..setting.steps {
        let batch = trainer.batch(TOKENS)?;
        hw::step(|| {
            let loss = trainer.loss(&batch)?;
            losses.push(if setting.is_cured {
                loss.detach()
            } else {
                loss.clone()
            });
            trainer.update(loss)
        })?;
    }
    Ok(())
}

pub fn running_total(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut total = Tensor::zeros((), DType::F32, &setting.device)?;
    for _ in 0..setting.steps {
        let batch = trainer.batch(TOKENS)?;
        hw::step(|| {
            let loss = trainer.loss(&batch)?;
            total = (&total
                + if setting.is_cured {
                    loss.detach()
                } else {
                    loss.clone()
                })?;
            trainer.update(loss)
        })?;
    }
    Ok(())
}

pub fn moving_average(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let weights = trainer.weights.all_vars();
    let zeros = weights.iter().map(|weight| weight.zeros_like());
    let mut averages = zeros.collect::<Result<Vec<Tensor>>>()?;
    for _ in 0..setting.steps {
        trainer.step(TOKENS)?;
        for (average, weight) in averages.iter_mut().zip(&weights) {
            *average = ((&*average * 0.99)? + (weight.as_tensor() * 0.01)?)?;
            if setting.is_cured {
                *average = average.detach();
            }
        }
    }
    Ok(())
}

pub fn hidden_state(setting: &Setting) -> Result<()> {
    struct Score(#[expect(dead_code)] (usize, f64));
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut state = Tensor::zeros((TOKENS, WIDTH), DType::F32, &setting.device)?;
    let (mut scores, mut log) = (Vec::new(), Vec::new());
    for step in 0..setting.steps {
        let batch = trainer.batch(TOKENS)?;
        let _step = hw::enter_step()?;
        state = (trainer.features(&batch)? + &state)?.tanh()?;
        let loss = trainer.loss_of(&state, &batch)?;
        if setting.is_cured {
            state = state.detach();
        }
        scores.push(Score((step, loss.to_scalar::<f32>()?.into())));
        log.push(format!("step {step}"));
        trainer.update(loss)?;
    }
    Ok(())
}

/// The twin's cache grows too, but it has a name.
pub fn growing_cache(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut cache = Tensor::zeros((1, WIDTH), DType::F32, &setting.device)?;
    for _ in 0..setting.steps {
        let batch = trainer.batch(TOKENS)?;
        hw::step(|| {
            let features = trainer.features(&batch)?;
            cache = hw::scope("cache", || Tensor::cat(&[&cache, &features.detach()], 0))?;
            if setting.is_cured {
                hw::name("feature cache", &cache);
            }
            let loss = trainer.loss_of(&features, &batch)?;
            drop(features);
            trainer.update(loss)
        })?;
    }
    Ok(())
}

pub fn rare_jumps(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut samples = Vec::new();
    for step in 0..setting.steps {
        if step % 100 == 99 {
            if setting.is_cured {
                samples.clear();
            }
            samples.push(Tensor::ones(8 << 20, DType::U8, &setting.device)?);
        }
        trainer.step(4)?;
    }
    Ok(())
}

pub fn small_leak(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut histograms = Vec::new();
    for _ in 0..setting.steps {
        trainer.step(fastrand::usize(16..=TOKENS))?;
        if setting.is_cured {
            histograms.clear();
        }
        histograms.push(Tensor::zeros(1024, DType::F32, &setting.device)?);
    }
    Ok(())
}

pub fn varying_batches(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut random = fastrand::Rng::with_seed(1);
    (0..setting.steps).try_for_each(|_| trainer.step(random.usize(16..=2 * TOKENS)))
}

pub fn replay_buffer(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let (mut buffer, mut random) = (VecDeque::new(), fastrand::Rng::with_seed(1));
    for _ in 0..setting.steps {
        trainer.step(16)?;
        let rows = random.usize(TOKENS..2 * TOKENS);
        buffer.push_back(Tensor::zeros((rows, WIDTH), DType::F32, &setting.device)?);
        if buffer.len() > 20 {
            buffer.pop_front();
        }
    }
    Ok(())
}

/// Runs a step, and returns its loss. The twin's has no graph.
fn step_with_loss(trainer: &mut Trainer, setting: &Setting) -> Result<Tensor> {
    let batch = trainer.batch(TOKENS)?;
    hw::step(|| {
        let loss = trainer.loss(&batch)?;
        let kept = if setting.is_cured {
            loss.detach()
        } else {
            loss.clone()
        };
        trainer.update(loss)?;
        Ok(kept)
    })
}

pub fn epoch_total(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    for _ in 0..setting.steps / 6 {
        let mut total = Tensor::zeros((), DType::F32, &setting.device)?;
        // An unrolled loop would give each step stack traces of its own.
        for _ in 0..std::hint::black_box(6) {
            total = (total + step_with_loss(&mut trainer, setting)?)?;
        }
    }
    Ok(())
}

pub fn recent_losses(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut recent = VecDeque::new();
    for _ in 0..setting.steps {
        recent.push_front(step_with_loss(&mut trainer, setting)?);
        recent.truncate(5);
    }
    Ok(())
}

/// The twin has the sawtooth too.
pub fn leak_under_sawtooth(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let (mut pool, mut scratch) = (Vec::new(), Vec::new());
    for step in 0..setting.steps {
        trainer.step(4)?;
        if step % 5 == 0 {
            scratch.clear();
        }
        scratch.push(Tensor::zeros(128 << 10, DType::U8, &setting.device)?);
        if !setting.is_cured {
            pool.push(Tensor::zeros(32 << 10, DType::U8, &setting.device)?);
        }
    }
    Ok(())
}

/// The twin drops the items of the step before.
pub fn tiny_items(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut items = Vec::with_capacity(50 * setting.steps);
    for _ in 0..setting.steps {
        if setting.is_cured {
            items.clear();
        }
        for _ in 0..50 {
            items.push(Tensor::zeros(4, DType::F32, &setting.device)?);
        }
        trainer.step(4)?;
    }
    Ok(())
}

pub fn old_models(setting: &Setting) -> Result<()> {
    let mut finished = Vec::new();
    for _ in 0..setting.steps / 4 {
        let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
        (0..4).try_for_each(|_| trainer.step(4))?;
        if !setting.is_cured {
            finished.push(trainer);
        }
    }
    Ok(())
}

/// Each batch is alive until the next has been made.
pub fn longer_batches(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let mut inputs = Tensor::zeros(1, DType::F32, &setting.device)?;
    for step in 1..=setting.steps {
        inputs = Tensor::zeros((16 * step, WIDTH), DType::F32, &setting.device)?;
        trainer.step(inputs.dim(0)?)?;
    }
    drop(inputs);
    Ok(())
}
