//! What the replay of one run predicts for burn's own transformer comes true.

use crate::model::{flex, update};
use crate::turn;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::optim::{AdamWConfig, SgdConfig};
use burn::prelude::*;
use highwater::status::directory;
use highwater::status::evidence::Evidence;
use highwater::status::facts::{Call, Checkpointing};
use highwater_analysis::replay::{Change, OptimizerChange, Replay, Unknown};
use highwater_burn as hw;
use std::process::Command;

const JOB: &str = "PREDICTIONS_JOB";
/// At a batch of 4, some activations are then exactly as large as weights.
const LENGTH: usize = 32;
const WIDTH: usize = 32;

/// `job` is the batch size, and then any of the words `checkpoint`, `sgd` and `short`.
fn train(job: &str) -> Result<(), hw::StepError> {
    let size = job.split(' ').next().unwrap().parse().unwrap();
    let device = match job.contains("checkpoint") {
        true => flex().gradient_checkpointing(),
        false => flex(),
    };
    let model: TransformerEncoder =
        TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, 2, 3).init(&device);
    let mut model = hw::track(model);
    let mut optimizer = match job.contains("sgd") {
        true => SgdConfig::new().init(),
        false => AdamWConfig::new().init(),
    };
    let length = if job.contains("short") { 8 } else { LENGTH };
    hw::batch_size(size);
    for _ in 0..3 {
        let step = hw::enter_step();
        let input = Tensor::ones([size, length, WIDTH], &device);
        let loss = model
            .forward(TransformerEncoderInput::new(input))
            .square()
            .mean();
        model = update(model, &mut optimizer, loss);
        step.finish()?;
    }
    Ok(())
}

/// Trains in a copy of this process, since facts and libraries' buffers last as long as it does.
fn run(job: &str) -> Evidence {
    let root = tempfile::tempdir().unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .envs([(JOB, job), ("HIGHWATER_STACKS", "off")])
        .env("HIGHWATER_DIR", root.path())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let folder = directory::folders(root.path()).unwrap().next().unwrap();
    directory::read_evidence(&folder).unwrap()
}

/// The matrix library's buffers. A larger product goes to a worker, which then allocates one too.
fn buffers(evidence: &Evidence) -> u64 {
    let worst = evidence.devices[0].measurements.worst.as_ref();
    worst.unwrap().model[highwater::Kind::Other]
}

#[test]
fn for_another_batch_and_optimizer_but_none_is_made_for_checkpointing() {
    if let Ok(job) = std::env::var(JOB) {
        std::process::exit(highwater::run(|| train(&job)).is_err().into());
    }
    let _turn = turn();
    let seen = run("4");
    let replay = Replay::of(&seen, &seen.devices[0]).unwrap();
    let errors = [
        ("32", Change::Batch(32)),
        ("2", Change::Batch(2)),
        ("4 sgd", Change::Optimizer(OptimizerChange::Sgd)),
    ]
    .map(|(job, change)| {
        let real = run(job);
        let predicted = replay.peak(&[change]).unwrap() - buffers(&seen);
        let real = real.devices[0].measurements.peak - buffers(&real);
        let error = 100.0 * (predicted as f64 / real as f64 - 1.0);
        println!("{job}: {predicted} for {real} bytes, {error:+.2}%");
        error
    });
    assert!(errors.iter().all(|error| error.abs() <= 3.0), "{errors:?}");

    // For such sequences, burn takes another path at a batch of 32.
    let short = run("4 short");
    assert_eq!(
        Replay::of(&short, &short.devices[0]).unwrap().batch(),
        Err(Unknown::Jump)
    );

    let (pattern, count) = ("layers.*".into(), None);
    assert!(
        replay
            .peak(&[Change::Checkpoint { pattern, count }])
            .is_err()
    );
    let facts = |evidence: &Evidence| evidence.devices[0].measurements.facts.clone();
    let (plain, checkpointed) = (facts(&seen), facts(&run("4 checkpoint")));
    assert_eq!(plain.checkpointing, Some(Checkpointing::Off));
    assert_eq!(checkpointed.checkpointing, Some(Checkpointing::On));
    assert_eq!(plain.optimizers[0].state_copies, Some(2));
    assert!(plain.calls[&Call::Update].contains("model.rs"));
}
