use super::trainer::{PARAMETER_BYTES, batch, gpt2, offload, step};
use super::{on_gpu, tracked};
use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, VarMap};
use highwater_candle::Placement;
use highwater_demo::weights;

const STEPS: u64 = 6;
const LIMIT: f64 = 0.5;

/// With the usual `eps`, AdamW hardly notices the gradients' scale.
fn settings() -> ParamsAdamW {
    ParamsAdamW {
        lr: 1e-3,
        eps: 0.01,
        ..ParamsAdamW::default()
    }
}

/// Each step's loss and gradient norm, with plain candle.
fn clip_plainly(device: &Device, limit: f64) -> Result<Vec<[f64; 2]>> {
    let varmap = VarMap::new();
    let model = gpt2(weights::trainable(1, &varmap, device))?;
    let variables = varmap.all_vars();
    let mut optimizer = AdamW::new(variables.clone(), settings())?;
    let square = |g: &Tensor| g.to_dtype(DType::F64)?.sqr()?.sum_all()?.to_scalar::<f64>();
    let train = |n| {
        let mut norm = 0.0;
        let loss = step(&model, &batch(n, 2, device)?, |gradients| {
            let each = || variables.iter().map(|v| (v, gradients.get(v).unwrap()));
            norm = each().map(|(_, g)| square(g)).sum::<Result<f64>>()?.sqrt();
            let mut clipped = GradStore::default();
            for (variable, gradient) in each() {
                clipped.insert(variable, (gradient * f64::min(1.0, limit / norm))?);
            }
            optimizer.step(&clipped)
        })?;
        Ok([loss.into(), norm])
    };
    (0..STEPS).map(train).collect()
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn offloaded_training_clips_as_a_plain_run_does() {
    on_gpu(|device| {
        let expected = clip_plainly(device, LIMIT)?;
        let unclipped = clip_plainly(device, f64::INFINITY)?;
        let last_loss = |steps: &[[f64; 2]]| steps[steps.len() - 1][0];
        let effect = last_loss(&expected) / last_loss(&unclipped) - 1.0;
        assert!(effect.abs() > 1e-2, "{expected:?} against {unclipped:?}");

        let budget = Placement::Budget(PARAMETER_BYTES / 2);
        for placement in [Placement::Device, Placement::Host, budget, Placement::Auto] {
            tracked(|_| {
                let offload = offload(device, placement).adamw(settings());
                let (model, mut optimizer) = offload.build(gpt2)?;
                for (n, expected) in (0..).zip(&expected) {
                    let mut norm = 0.0;
                    let loss = step(&model, &batch(n, 2, device)?, |_| {
                        norm = optimizer.gradient_norm()?;
                        optimizer.step_scaled(f64::min(1.0, LIMIT / norm))
                    })?;
                    for (found, expected) in [loss.into(), norm].into_iter().zip(expected) {
                        assert!(
                            (found / expected - 1.0).abs() < 1e-3,
                            "step {n} under {placement}: {found} and {expected}"
                        );
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    });
}
