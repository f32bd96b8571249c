use crate::model::{HIDDEN, Net, WEIGHT_BYTES, WIDTH, flex, train};
use crate::{Job, assert_near, turn};
use burn::module::{Lora, ParamGroup};
use burn::optim::momentum::MomentumConfig;
use burn::optim::*;
use burn::prelude::*;
use highwater::Kind;
use highwater_burn as hw;

/// What burn itself saves of the state.
fn recorded_bytes(optimizer: &ModuleOptimizer) -> u64 {
    let record = burn_pack::Reader::from_bytes(optimizer.into_bytes().unwrap()).unwrap();
    record
        .into_tensors()
        .unwrap()
        .iter()
        .map(|it| it.byte_len() as u64)
        .sum()
}

pub fn assert_ledger_follows_the_step(device: &Device) {
    let job = Job::on(device);
    let ledger = || {
        let model = job.device().model;
        [Kind::Parameters, Kind::Gradients, Kind::Optimizer].map(|kind| model[kind])
    };
    let (mut model, mut optimizer) = (hw::track(Net::new(device)), AdamWConfig::new().init());
    assert_eq!(ledger(), [0; 3]);
    for state in [0, 2 * WEIGHT_BYTES] {
        let step = || {
            // The status cuts the ledger to what is allocated, and the last gradient may wait to be fused.
            let _ballast = Tensor::<1>::empty([1 << 15], device);
            let loss = model.loss(8);
            let gradients = GradientsParams::from_grads(hw::backward(&loss), &model);
            assert_eq!(ledger(), [WEIGHT_BYTES, WEIGHT_BYTES, state]);
            hw::optimize(&mut optimizer, 1e-3, model, gradients)
        };
        model = hw::step(step).unwrap();
        assert_eq!(ledger(), [WEIGHT_BYTES, 0, 2 * WEIGHT_BYTES]);
    }
    drop(model);
    assert_eq!(ledger(), [0; 3]);
}

#[test]
fn weights_gradients_and_state_count_once_they_exist() {
    let _turn = turn();
    assert_ledger_follows_the_step(&flex());
}

#[test]
fn the_state_is_what_each_optimizer_saves() {
    let _turn = turn();
    let mixed = SgdConfig::new().init().with_group(
        ParamGroup::from_predicate("blocks.1"),
        AdamConfig::new().build(),
        None,
    );
    let optimizers = [
        SgdConfig::new()
            .with_momentum(Some(MomentumConfig::new()))
            .init(),
        AdamConfig::new().with_amsgrad(true).init(),
        AdafactorConfig::new().init(),
        RmsPropConfig::new().init(),
        mixed,
    ];
    for mut optimizer in optimizers {
        let job = Job::start();
        let _model = train(hw::track(Net::new(&flex())), &mut optimizer, [4; 3]);
        let counted = job.device().model[Kind::Optimizer];
        assert!(counted > 0);
        assert_eq!(counted, recorded_bytes(&optimizer));
    }
}

#[test]
fn lora_trains_only_its_adapters() {
    let (_turn, job) = (turn(), Job::start());
    let model = hw::track(Net::new(&flex()).apply_lora(Lora::new(2, 4.)));
    let _model = train(model, &mut AdamWConfig::new().init(), [4; 2]);
    let adapters = 4 * 2 * (6 * (WIDTH + HIDDEN) + WIDTH + 1) as u64;
    let counted = job.device().model;
    assert_eq!(counted[Kind::Parameters], WEIGHT_BYTES + adapters);
    assert_eq!(counted[Kind::Optimizer], 2 * adapters);
}

#[test]
fn measuring_keeps_nothing_from_step_to_step() {
    let (_turn, job) = (turn(), Job::start());
    let mut optimizer = AdamWConfig::new().init();
    let model = train(hw::track(Net::new(&flex())), &mut optimizer, [4; 10]);
    let early = job.device().allocated.unwrap();
    let _model = train(model, &mut optimizer, [4; 100]);
    assert_near(job.device().allocated.unwrap(), early, 4096);
}
