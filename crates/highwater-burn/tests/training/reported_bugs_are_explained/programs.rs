use crate::model::{Net, WIDTH, flex, update};
use burn::module::{ModuleVisitor, Param};
use burn::optim::SgdConfig;
use burn::prelude::*;
use highwater_burn::{self as hw, Tracked};

const STEPS: usize = 20;

fn rows(count: usize, device: &Device) -> Tensor<2> {
    Tensor::ones([count, WIDTH], device)
}

/// The model and the device for passes that don't go backward.
fn for_inference(model: &Tracked<Net>, is_cured: bool) -> (Tracked<Net>, Device) {
    match is_cured {
        true => (model.valid(), flex().inner()),
        false => (model.clone(), flex()),
    }
}

/// An agent plays whole episodes with the model that it trains.
pub fn acting_on_the_trained_model(is_cured: bool) {
    let (mut model, mut optimizer) = (hw::track(Net::new(&flex())), SgdConfig::new().init());
    for _ in 0..4 {
        let (actor, device) = for_inference(&model, is_cured);
        for _ in 0..40 {
            actor.forward(rows(64, &device)).argmax(0).into_data();
        }
        let _step = hw::enter_step();
        let loss = model.loss(64);
        model = update(model, &mut optimizer, loss);
    }
}

/// A loop only runs forward, on a device that builds graphs.
pub fn forward_passes_alone(is_cured: bool) {
    let (model, device) = for_inference(&hw::track(Net::new(&flex())), is_cured);
    for _ in 0..STEPS {
        let _step = hw::enter_step();
        let output = model.forward(rows(128, &device));
        output.into_data();
    }
}

/// The loss is detached and dropped, in the belief that this frees its graph.
pub fn detached_losses(is_cured: bool) {
    let (model, device) = for_inference(&hw::track(Net::new(&flex())), is_cured);
    for _ in 0..STEPS {
        let _step = hw::enter_step();
        let loss = model.forward(rows(128, &device)).square().mean();
        drop(loss.detach());
    }
}

struct Largest(f32);

impl ModuleVisitor for Largest {
    fn visit_float<const D: usize>(&mut self, weight: &Param<Tensor<D>>) {
        self.0 = self.0.max(weight.val().abs().max().into_scalar());
    }
}

/// A check of the weights computes with them, again and again.
pub fn visits_of_the_weights(is_cured: bool) {
    let (model, _) = for_inference(&hw::track(Net::new(&flex())), is_cured);
    for _ in 0..STEPS {
        let _step = hw::enter_step();
        model.visit(&mut Largest(0.));
    }
}
