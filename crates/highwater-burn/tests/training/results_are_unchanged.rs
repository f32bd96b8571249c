use crate::model::flex;
use crate::{Job, turn};
use burn::module::{Lora, ModuleVisitor, Param};
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;
use highwater::{Phase, Tracker};
use highwater_burn as hw;

#[derive(Module, Debug)]
struct Stock {
    encoder: TransformerEncoder,
    norm: BatchNorm,
    head: Linear,
}

impl Stock {
    fn new(device: &Device, has_lora: bool) -> Self {
        device.seed(7);
        let model = Self {
            encoder: TransformerEncoderConfig::new(16, 32, 2, 2).init(device),
            norm: BatchNormConfig::new(5).init(device),
            head: LinearConfig::new(16, 4).init(device),
        };
        if has_lora {
            model.apply_lora(Lora::new(2, 4.))
        } else {
            model
        }
    }

    fn loss(&self, device: &Device) -> Tensor<1> {
        let x = Tensor::<3>::random([2, 5, 16], Distribution::Default, device);
        let x = self
            .norm
            .forward(self.encoder.forward(TransformerEncoderInput::new(x)));
        // The loss doesn't depend on this.
        let _unused = hw::scope("aside", || x.clone().exp());
        let y = self.head.forward(x);
        hw::scope("loss", || y.square().mean())
    }
}

fn bits<const D: usize>(tensor: Tensor<D>) -> Vec<u32> {
    tensor.into_data().iter::<f32>().map(f32::to_bits).collect()
}

/// All weights, and their gradients.
struct Bits<'a>(&'a GradientsParams, &'a mut Vec<Vec<u32>>);

impl ModuleVisitor for Bits<'_> {
    fn visit_float<const D: usize>(&mut self, weight: &Param<Tensor<D>>) {
        self.1.push(bits(weight.val()));
        self.1.extend(self.0.get::<D>(weight.id).map(bits));
    }
}

pub fn assert_same_bits(device: &Device, has_lora: bool) {
    let (mut plain, mut measured) = (Vec::new(), Vec::new());
    let (mut model, mut optimizer) = (Stock::new(device, has_lora), AdamWConfig::new().init());
    for _ in 0..3 {
        let loss = model.loss(device);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model.visit(&mut Bits(&gradients, &mut plain));
        model = optimizer.step(1e-2, model, gradients);
        plain.push(bits(loss));
    }

    let job = Job::with(device, Tracker::builder().observe_every(0));
    let (mut model, mut optimizer) = (
        hw::track(Stock::new(device, has_lora)),
        AdamWConfig::new().init(),
    );
    for _ in 0..3 {
        let step = || {
            let loss = model.loss(device);
            let gradients = GradientsParams::from_grads(hw::backward(&loss), &model);
            model.visit(&mut Bits(&gradients, &mut measured));
            let model = hw::optimize(&mut optimizer, 1e-2, model, gradients);
            measured.push(bits(loss));
            model
        };
        model = hw::step(step).unwrap();
    }
    assert!(plain == measured);
    assert!(
        job.device()
            .scope("encoder.layers.1.mha.query", Phase::Forward)
            .is_some()
    );
    for layer in [
        "encoder.layers.0.pwff.linear_inner",
        "encoder.layers.1.norm_1",
        "loss",
    ] {
        assert!(
            job.device().scope(layer, Phase::Backward).is_some(),
            "{layer}"
        );
    }
    assert_eq!(job.problems(), [""; 0]);

    let wrapped = model.clone().into_record().into_bytes().unwrap();
    assert!(wrapped[..] == model.into_inner().into_record().into_bytes().unwrap()[..]);
}

#[test]
fn with_dropout_and_lazy_weights() {
    let _turn = turn();
    assert_same_bits(&flex(), false);
}

#[test]
fn with_gradient_checkpointing() {
    let _turn = turn();
    assert_same_bits(&flex().gradient_checkpointing(), false);
}

#[test]
fn with_lora() {
    let _turn = turn();
    assert_same_bits(&flex(), true);
}
