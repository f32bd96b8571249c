use crate::model::{HIDDEN, Net, WIDTH, flex, train, update};
use crate::{Job, MIB, assert_near, turn};
use burn::module::Param;
use burn::nn::{Embedding, EmbeddingConfig, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams, SgdConfig};
use burn::prelude::*;
use highwater::status::{Finding, FindingKind::*};
use highwater_burn::{self as hw, Tracked};

const ROWS: usize = 1536;

pub fn assert_a_leak_is_found(device: &Device) -> Job {
    let healthy = Job::on(device);
    let mut optimizer = SgdConfig::new().init();
    let mut model = train(hw::track(Net::new(device)), &mut optimizer, [8; 10]);
    assert!(!healthy.has(Leak));
    drop(healthy);

    let job = Job::on(device);
    let mut kept = Vec::with_capacity(25);
    for _ in 0..25 {
        let step = || {
            let loss = model.loss(8);
            kept.push(Tensor::<1>::ones([1 << 16], device));
            update(model, &mut optimizer, loss)
        };
        model = hw::step(step).unwrap();
    }
    assert_near(job.finding(Leak).bytes_per_step.unwrap(), 4 << 16, 8192);
    job.tracker.finish();
    job
}

/// The code of the line that the finding names as its holder.
fn line_of_holder(finding: Finding) -> &'static str {
    let source = finding.holder.as_ref().and_then(|it| it.source.as_ref());
    let number = source.and_then(|it| it.split_once("their_findings.rs:")?.1.parse::<usize>().ok());
    let mut lines = include_str!("faults_get_their_findings.rs").lines();
    lines
        .nth(number.unwrap_or_else(|| panic!("{finding:?}")) - 1)
        .unwrap()
        .trim()
}

pub fn assert_holders_are_named(device: &Device) {
    for (is_average, code) in [(true, "average = average"), (false, "kept.push(")] {
        let (job, mut optimizer) = (Job::on(device), SgdConfig::new().init());
        let mut model = hw::track(LinearConfig::new(64, 64).init(device));
        let (mut average, mut kept) = (model.weight.val().detach(), Vec::new());
        for _ in 0..20 {
            let _step = hw::enter_step();
            let output = model.forward(Tensor::<2>::ones([64, 64], device));
            if is_average {
                average = average * 0.99 + model.weight.val().tanh() * 0.01;
            } else {
                kept.push(output.clone().detach());
            }
            model = update(model, &mut optimizer, output.mean());
        }
        let line = line_of_holder(job.finding(Leak));
        assert!(line.starts_with(code), "{line}");
    }
}

pub fn assert_activations_and_an_outlier_are_found(device: &Device) {
    let job = Job::on(device);
    let mut optimizer = SgdConfig::new().init();
    let model = train(hw::track(Net::new(device)), &mut optimizer, [ROWS; 9]);
    let activations = job.finding(Activations);
    assert_eq!(
        activations.scope.as_deref(),
        Some("blocks.*.up"),
        "{activations:?}"
    );
    assert!(!job.has(OutlierStep));
    let _model = train(model, &mut optimizer, [4 * ROWS, ROWS]);
    let text = job.finding(OutlierStep).text;
    assert!(text.starts_with("Step 9 (rows=6144)"), "{text}");
}

#[test]
fn a_leak_has_its_line() {
    let _turn = turn();
    let source = assert_a_leak_is_found(&flex())
        .finding(Leak)
        .source
        .unwrap();
    assert!(source.contains("faults_get_their_findings.rs"), "{source}");
}

#[test]
fn holders_are_named() {
    let _turn = turn();
    assert_holders_are_named(&flex());
}

#[test]
fn an_episode_that_goes_backward_is_no_unused_graph() {
    let (_turn, job) = (turn(), Job::start());
    let (mut model, mut optimizer) = (hw::track(Net::new(&flex())), SgdConfig::new().init());
    for _ in 0..3 {
        let rewards = Vec::from_iter((0..20).map(|_| model.loss(128)));
        let _step = hw::enter_step();
        model = update(model, &mut optimizer, Tensor::cat(rewards, 0).sum());
    }
    assert!(job.device().lifetime_peak.unwrap() > 2 * MIB && !job.has(GraphKept));
}

#[test]
fn activations_and_an_outlier() {
    let _turn = turn();
    assert_activations_and_an_outlier_are_found(&flex());
}

#[test]
fn a_healthy_run_has_only_activations() {
    let (_turn, job) = (turn(), Job::start());
    let _model = train(
        hw::track(Net::new(&flex())),
        &mut AdamWConfig::new().init(),
        [ROWS; 3],
    );
    let kinds: Vec<_> = job.device().findings.iter().map(|it| it.kind).collect();
    assert_eq!(kinds, [Activations]);
}

#[test]
fn activations_that_are_kept_through_the_update() {
    let (_turn, job) = (turn(), Job::start());
    let (mut model, mut optimizer) = (hw::track(Net::new(&flex())), SgdConfig::new().init());
    for _ in 0..3 {
        let step = || {
            let hidden = model.blocks[0]
                .up
                .forward(Tensor::<2>::ones([4 * ROWS, WIDTH], &flex()));
            let loss = hidden.clone().mean();
            let model = update(model, &mut optimizer, loss);
            // The activation matters only if the peak comes after the backward pass.
            drop(Tensor::<2>::ones([16 * ROWS, HIDDEN], &flex()));
            (model, hidden)
        };
        model = hw::step(step).unwrap().0;
    }
    assert_near(
        job.finding(GraphKept).bytes,
        (16 * ROWS * HIDDEN) as u64,
        MIB / 16,
    );
    assert!(
        job.finding(NoGradient)
            .text
            .contains("blocks.0.down.weight")
    );
}

fn lookup(table: &Tracked<Embedding>) -> Tensor<1> {
    table.forward(Tensor::zeros([1, 2], &flex())).mean()
}

#[test]
fn an_optimizer_that_makes_the_peak_beside_untracked_weights() {
    let (_turn, job) = (turn(), Job::start());
    let _untracked = Tensor::<1>::ones([2 << 20], &flex());
    let mut layer = hw::track(Param::from_tensor(Tensor::<1>::ones([1 << 19], &flex())));
    let mut optimizer = AdamWConfig::new().init();
    for _ in 0..2 {
        let step = || {
            // burn's `Learner` does the same.
            let _old = layer.clone();
            let loss = layer.val().sum();
            update(layer, &mut optimizer, loss)
        };
        layer = hw::step(step).unwrap();
    }
    assert!(job.finding(OptimizerTemporaries).bytes >= MIB);
    assert_near(job.finding(UntrackedWeights).bytes, 8 * MIB, MIB);
}

#[test]
fn gradients_that_no_update_uses() {
    let (_turn, job) = (turn(), Job::start());
    let table = |rows| hw::track(EmbeddingConfig::new(rows, 512).init(&flex()));
    let (mut trained, forgotten) = (table(4), table(1024));
    let mut optimizer = SgdConfig::new().init();
    for _ in 0..2 {
        let step = || {
            let mut all = hw::backward(&(lookup(&trained) + lookup(&forgotten)));
            let gradients = GradientsParams::from_module(&mut all, &trained);
            hw::optimize(&mut optimizer, 1e-3, trained, gradients)
        };
        trained = hw::step(step).unwrap();
    }
    assert_near(job.finding(UnusedGradients).bytes, 2 * MIB, MIB / 16);
}

#[test]
fn a_large_block_has_its_scope() {
    let (_turn, job) = (turn(), Job::start());
    let (mut model, mut optimizer) = (hw::track(Net::new(&flex())), SgdConfig::new().init());
    for _ in 0..3 {
        let step = || {
            let mask = hw::scope("mask", || Tensor::<2>::ones([1024, 2048], &flex()));
            let loss = model.loss(4);
            drop(mask);
            update(model, &mut optimizer, loss)
        };
        model = hw::step(step).unwrap();
    }
    let block = job.finding(LargeBlock);
    assert_eq!(
        (block.bytes, block.scope.as_deref()),
        (8 * MIB, Some("mask"))
    );
}
