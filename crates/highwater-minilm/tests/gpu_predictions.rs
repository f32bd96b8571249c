//! On a GPU, what `plan` and `fit` predict for real candle trainers comes true.
#![cfg(feature = "cuda")]

#[path = "../../highwater-demo/tests/gpu/card.rs"]
mod card;
mod predictions;

use candle_core::Device;
use card::Ballast;
use highwater_demo::Config;
use predictions::SmallDevice;
use predictions::trainer::Model;

/// The commands must find out by themselves how much of the GPU is left.
impl SmallDevice for Ballast {
    fn flags(&self) -> String {
        String::new()
    }
}

fn check(model: Model) {
    let gpu = || Device::new_cuda(0).expect("this test needs a GPU");
    model.train_if_asked(gpu);
    let device = gpu();
    predictions::check(4, || Ballast::leaving(&device, 12 << 30));
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn for_gpt2() {
    check(Model::Gpt(Config::GPT2, 64));
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn for_a_denoiser() {
    check(Model::Denoiser(128, 32));
}
