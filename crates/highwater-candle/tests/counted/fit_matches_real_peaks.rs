//! `DryRun::fit` against the peaks of real steps, for other loops and models than the usual.

use crate::model::{Net, Seeded, random, tokens};
use crate::{tracked, turn};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{AdamW, Linear, Optimizer, SGD, VarBuilder, VarMap};
use highwater::{DeviceId, Tracker};
use highwater_candle::{self as hw, DryRun, Fit};

const WIDTH: usize = 128;

fn dry() -> DryRun {
    DryRun::new(&Device::Cpu).dtype(DType::F32)
}

fn trainable(varmap: &VarMap) -> VarBuilder<'static> {
    Seeded::builder(Some(varmap), DType::F32)
}

fn frozen() -> VarBuilder<'static> {
    Seeded::builder(None, DType::F32)
}

/// Compares the prediction with the real peak of `step` at each size.
fn assert_peaks(
    (fit, tracker): (&Fit, &Tracker),
    sizes: &[usize],
    tolerance: f64,
    mut step: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    println!("{fit}");
    let mut watch = tracker.watch(DeviceId::Cpu).unwrap();
    let mut errors = Vec::new();
    for &size in sizes {
        // Earlier tests leave memory behind, which would hide an error.
        let before = watch.lap().end;
        hw::step(|| step(size))?;
        let (real, predicted) = (watch.lap().peak, fit.peak_bytes(size));
        println!("size {size}: {predicted} predicted, {real} real");
        errors.push((predicted as f64 - real as f64) / (real - before) as f64);
    }
    let is_close = errors.iter().all(|error| error.abs() < tolerance);
    assert!(is_close, "{errors:?} at {sizes:?}\n{fit}");
    Ok(())
}

fn train(optimizer: &mut impl Optimizer, loss: Tensor) -> Result<()> {
    let gradients = hw::backward(&loss)?;
    hw::optimize(|| optimizer.step(&gradients))
}

/// Frozen layers. Those from `first_adapted` on have a trained low-rank adapter.
struct Lora(Vec<(Linear, Option<[Tensor; 2]>)>);

impl Lora {
    fn new(first_adapted: usize, base: &VarBuilder, adapters: &VarBuilder) -> Result<Self> {
        let layer = |index: usize| {
            let adapter = |shape: (usize, usize), name| adapters.pp(index).get(shape, name);
            let pair = || Ok([adapter((WIDTH, 4), "down")?, adapter((4, WIDTH), "up")?]);
            let pair: Option<Result<_>> = (index >= first_adapted).then(pair);
            let linear = candle_nn::linear(WIDTH, WIDTH, base.pp(index).pp("base"))?;
            Ok((linear, pair.transpose()?))
        };
        (0..12).map(layer).collect::<Result<_>>().map(Self)
    }

    fn batch(size: usize) -> Result<Vec<Tensor>> {
        Ok(vec![random(0, (16 * size, WIDTH))])
    }

    fn loss(&self, batch: &[Tensor]) -> Result<Tensor> {
        let mut x = batch[0].clone();
        for (index, (base, adapter)) in self.0.iter().enumerate() {
            x = hw::scope(&index.to_string(), || match adapter {
                Some([down, up]) => (base.forward(&x)? + x.matmul(down)?.matmul(up)?)?.tanh(),
                None => base.forward(&x)?.tanh(),
            })?;
        }
        x.sqr()?.mean_all()
    }
}

fn check_lora(dry: DryRun, first_adapted: usize, base: fn() -> VarBuilder<'static>) {
    let _turn = turn();
    tracked(|tracker| {
        let constructor = |vb: VarBuilder| Lora::new(first_adapted, &vb, &vb);
        let dry = dry.frozen(|name| name.contains("base"));
        let fit = dry.fit(constructor, Lora::batch, Lora::loss)?;
        let varmap = VarMap::new();
        let model = Lora::new(first_adapted, &base(), &trainable(&varmap))?;
        let mut optimizer = AdamW::new_lr(varmap.all_vars(), 0.01)?;
        assert_peaks((&fit, tracker), &[1, 6, 100], 0.05, |size| {
            train(&mut optimizer, model.loss(&Lora::batch(size)?)?)
        })
    });
}

#[test]
fn with_adapters_on_frozen_weights() {
    check_lora(dry(), 0, frozen);
}

#[test]
fn with_a_frozen_backbone_before_the_trained_layers() {
    check_lora(dry(), 8, frozen);
}

#[test]
fn with_frozen_weights_whose_gradients_are_freed() {
    check_lora(dry().frees_frozen_gradients(), 0, || hw::freeze(frozen()));
}

/// Self-attention, whose scores grow with the square of the length.
struct Attention(Vec<Linear>);

impl Attention {
    fn new(vb: VarBuilder) -> Result<Self> {
        let layer = |index| candle_nn::linear(64, 64, vb.pp(index));
        (0..2).map(layer).collect::<Result<_>>().map(Self)
    }

    fn batch(length: usize) -> Result<Vec<Tensor>> {
        Ok(vec![random(0, (length, 64))])
    }

    fn loss(&self, batch: &[Tensor]) -> Result<Tensor> {
        let mut x = batch[0].clone();
        for (index, layer) in self.0.iter().enumerate() {
            x = hw::scope(&index.to_string(), || {
                let values = layer.forward(&x)?;
                let scores = candle_nn::ops::softmax(&values.matmul(&values.t()?)?, 1)?;
                &x + scores.matmul(&values)?
            })?;
        }
        x.sqr()?.mean_all()
    }
}

#[test]
fn with_the_sequence_length_as_the_size() {
    let _turn = turn();
    tracked(|tracker| {
        let fit = dry().fit(Attention::new, Attention::batch, Attention::loss)?;
        assert!(fit.to_string().contains("the square of the size"), "{fit}");
        assert!(fit.measured().0 <= 512, "{fit}");
        let varmap = VarMap::new();
        let model = Attention::new(trainable(&varmap))?;
        let mut optimizer = AdamW::new_lr(varmap.all_vars(), 0.01)?;
        assert_peaks((&fit, tracker), &[48, 1000], 0.05, |length| {
            train(&mut optimizer, model.loss(&Attention::batch(length)?)?)
        })
    });
}

#[test]
fn growth_that_is_faster_than_a_square_is_refused() {
    let _turn = turn();
    let layer = |vb: VarBuilder| Ok(hw::Scoped::new("l", candle_nn::linear(4, 4, vb.pp("l"))?));
    let cube = |size: usize| Ok(vec![random(0, (size.pow(3), 4))]);
    let fit = dry().fit(layer, cube, |l, batch| l.forward(&batch[0])?.sum_all());
    let error = fit.unwrap_err().to_string();
    assert!(error.contains("faster than the square"), "{error}");
}

/// Checks a loop on the usual network. At a size of 1, gradients and the update make the peak.
fn check_loop<O: Optimizer>(
    dry: DryRun,
    words: &str,
    config: O::Config,
    step: impl Fn(&Net, &mut O, &Tensor) -> Result<()>,
) {
    let _turn = turn();
    tracked(|tracker| {
        let batch = |size: usize| Ok(vec![tokens(0, 16 * size)]);
        let net = |vb: VarBuilder| Net::new(4, 256, vb);
        let dry = dry.uses("head", "embed");
        let fit = dry.fit(net, batch, |net, batch| net.loss(&batch[0]))?;
        for words in [words, "are f32", "straight line"] {
            assert!(fit.to_string().contains(words), "{fit}");
        }
        let (net, varmap) = Net::plain(4, 256);
        let mut optimizer = O::new(varmap.all_vars(), config)?;
        assert_peaks((&fit, tracker), &[1, 50], 0.02, |size| {
            step(&net, &mut optimizer, &batch(size)?[0])
        })
    });
}

#[test]
fn with_sgd() {
    check_loop::<SGD>(dry().sgd(), "SGD", 0.01, |net, optimizer, batch| {
        train(optimizer, net.loss(batch)?)
    });
}

fn accumulate(net: &Net, optimizer: &mut impl Optimizer, batch: &Tensor) -> Result<()> {
    let mut sum = hw::Gradients::default();
    (0..3).try_for_each(|_| sum.accumulate(&net.loss(batch)?))?;
    hw::optimize(|| optimizer.step(&sum))
}

#[test]
fn with_accumulation() {
    check_loop::<AdamW>(
        dry().accumulates(),
        "accumulate",
        Default::default(),
        accumulate,
    );
}

#[test]
fn with_accumulation_and_sgd() {
    check_loop::<SGD>(dry().accumulates().sgd(), "accumulate", 0.01, accumulate);
}

#[test]
fn with_a_graph_that_is_freed_before_the_update() {
    let (dry, config) = (dry().frees_graph(), Default::default());
    check_loop::<AdamW>(dry, "backward_and_free", config, |net, optimizer, batch| {
        let gradients = hw::backward_and_free(net.loss(batch)?)?;
        hw::optimize(|| optimizer.step(&gradients))
    });
}
