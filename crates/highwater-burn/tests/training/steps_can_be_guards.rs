use crate::model::{Net, WEIGHT_BYTES, WIDTH, flex, update};
use crate::{Job, turn};
use burn::nn::LinearConfig;
use burn::optim::SgdConfig;
use burn::prelude::*;
use highwater::{Kind, Phase};
use highwater_burn as hw;

#[test]
fn a_gan_trains_both_models_in_one_step() {
    let (_turn, job) = (turn(), Job::start());
    let mut critic = hw::track(Net::new(&flex()));
    let mut generator = hw::track(LinearConfig::new(4, WIDTH).init(&flex()));
    let mut optimizers = [(); 2].map(|()| SgdConfig::new().init());
    job.tracker.run(|| {
        for _ in 0..3 {
            let _step = hw::enter_step();
            let fake = generator.forward(Tensor::<2>::ones([8, 4], &flex()));
            let loss = critic.forward(fake.clone().detach()).mean();
            critic = update(critic, &mut optimizers[0], loss);
            let loss = -critic.forward(fake).mean();
            generator = update(generator, &mut optimizers[1], loss);
        }
    });
    assert_eq!((job.tracker.status().steps, job.problems()), (3, vec![]));
    let device = job.device();
    let weights = device.worst.as_ref().unwrap().model[Kind::Parameters];
    assert_eq!(weights, WEIGHT_BYTES + 4 * 5 * WIDTH as u64);
    for scope in ["blocks.0.up", "Linear"] {
        assert!(device.scope(scope, Phase::Forward).is_some(), "{scope}");
    }
}
