//! An offloaded run warns of a larger batch only when there is one.

use crate::model::random;
use crate::{problems, tracked, turn};
use candle_core::{Device, Module, Result};
use candle_nn::{Sequential, VarBuilder};
use highwater_candle::{self as hw, Offload, Placement, Scoped};

fn cnn(vb: VarBuilder) -> Result<Sequential> {
    let conv = |name, from, to| -> Result<_> {
        let layer = candle_nn::conv2d(from, to, 5, Default::default(), vb.pp(name))?;
        Ok(Scoped::new(name, layer))
    };
    let head = candle_nn::linear(16 * 16, 10, vb.pp("head"))?;
    Ok(candle_nn::seq()
        .add(conv("conv1", 1, 8)?)
        .add_fn(|x| x.max_pool2d(2))
        .add(conv("conv2", 8, 16)?)
        .add_fn(|x| x.max_pool2d(2)?.flatten_from(1))
        .add(Scoped::new("head", head)))
}

/// Trains on a new thread, so that the matrix library allocates its buffers in the first step.
fn warnings(placement: Placement, sizes: &[usize]) -> u64 {
    let train = || {
        tracked(|tracker| {
            let (model, mut optimizer) =
                Offload::new(&Device::Cpu).placement(placement).build(cnn)?;
            for &size in sizes {
                hw::step(|| {
                    let loss = model.forward(&random(0, (size, 1, 28, 28)))?;
                    let gradients = hw::backward(&loss.sqr()?.mean_all()?)?;
                    hw::optimize(|| optimizer.step(&gradients))
                })?;
            }
            Ok(problems(tracker, "profile_departure"))
        })
    };
    std::thread::scope(|threads| threads.spawn(train).join().unwrap())
}

#[test]
fn equal_batches_draw_no_warning() {
    let _turn = turn();
    let placements = [Placement::Host, Placement::Device, Placement::Auto];
    assert_eq!(placements.map(|p| warnings(p, &[16; 8])), [0; 3]);
}

#[test]
fn a_larger_batch_draws_one() {
    let _turn = turn();
    assert_eq!(warnings(Placement::Auto, &[16, 16, 16, 32]), 1);
}
