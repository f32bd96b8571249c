//! Trainers whose peak is higher than it has to be, and one that trains too little.

use crate::trainer::{Setting, TOKENS, Trainer, Vocabulary, WIDTH};
use candle_core::{DType, Result, Tensor};
use candle_nn::{Optimizer, ops};
use highwater_candle as hw;

pub fn evaluation_sum(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    for step in 0..setting.steps {
        trainer.step(TOKENS)?;
        if step % 10 == 1 {
            hw::evaluate(|| {
                let mut sum = Tensor::zeros((), DType::F32, &setting.device)?;
                for _ in 0..12 {
                    let loss = trainer.loss(&trainer.batch(TOKENS)?)?;
                    sum = (sum
                        + if setting.is_cured {
                            loss.detach()
                        } else {
                            loss
                        })?;
                }
                sum.to_scalar::<f32>()
            })?;
        }
    }
    Ok(())
}

pub fn long_batch(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    for step in 0..setting.steps {
        let is_long = step == 7 && !setting.is_cured;
        trainer.step(if is_long { 6 * TOKENS } else { TOKENS })?;
    }
    Ok(())
}

/// The embedding is large, so the optimizer's temporaries make the peak.
pub fn loss_in_optimizer(setting: &Setting) -> Result<()> {
    keep_loss(setting, |trainer, loss| {
        let gradients = hw::backward(loss)?;
        hw::optimize(|| trainer.optimizer.step(&gradients))
    })
}

pub fn backward_step(setting: &Setting) -> Result<()> {
    keep_loss(setting, |trainer, loss| {
        trainer.optimizer.backward_step(loss)
    })
}

fn keep_loss(setting: &Setting, update: fn(&mut Trainer, &Tensor) -> Result<()>) -> Result<()> {
    let vocabulary = Vocabulary {
        inputs: 16_384,
        ..Vocabulary::SMALL
    };
    let mut trainer = Trainer::new(setting, vocabulary)?;
    for _ in 0..setting.steps {
        let batch = trainer.batch(4 * TOKENS)?;
        hw::step(|| {
            let loss = trainer.loss(&batch)?;
            match setting.is_cured {
                true => trainer.update(loss),
                false => update(&mut trainer, &loss),
            }
        })?;
    }
    Ok(())
}

/// Only the last tokens count toward the loss. The twin computes no logits for the others.
pub fn upcast_logits(setting: &Setting) -> Result<()> {
    const ANSWER: usize = 8;
    let vocabulary = Vocabulary {
        outputs: 4096,
        ..Vocabulary::SMALL
    };
    let mut trainer = Trainer::new(setting, vocabulary)?;
    let answer = |rows: &Tensor| rows.narrow(0, rows.dim(0)? - ANSWER, ANSWER);
    let loss = |trainer: &Trainer, batch: &Tensor| {
        let mut features = trainer.features(batch)?;
        if setting.is_cured {
            features = answer(&features)?;
        }
        let logits = trainer.logits(&features)?;
        let wide = logits.to_dtype(DType::F64)?;
        candle_nn::loss::cross_entropy(&answer(&wide)?, &answer(batch)?)
    };
    for _ in 0..setting.steps {
        let batch = trainer.batch(TOKENS)?;
        hw::step(|| trainer.update(loss(&trainer, &batch)?))?;
    }
    Ok(())
}

/// The fused norm has no backward pass, so nothing before it is trained.
pub fn cut_graph(setting: &Setting) -> Result<()> {
    let mut trainer = Trainer::new(setting, Vocabulary::SMALL)?;
    let scale = Tensor::ones(WIDTH, DType::F32, &setting.device)?;
    let norm = match setting.is_cured {
        true => ops::rms_norm_slow,
        false => ops::rms_norm,
    };
    for _ in 0..setting.steps {
        let batch = trainer.batch(TOKENS)?;
        hw::step(|| {
            let loss = trainer.loss_of(&norm(&trainer.features(&batch)?, &scale, 1e-5)?, &batch)?;
            trainer.update(loss)
        })?;
    }
    Ok(())
}
