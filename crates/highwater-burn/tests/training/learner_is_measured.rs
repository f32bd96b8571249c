use crate::model::{Net, WEIGHT_BYTES, WIDTH, flex};
use crate::{Job, assert_near, in_child, turn};
use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::InMemDataset;
use burn::optim::AdamWConfig;
use burn::prelude::*;
use burn::train::metric::LossMetric;
use burn::train::*;
use highwater::{Kind, Phase};
use highwater_burn::{self as hw, Tracked};
use std::path::Path;
use std::sync::Barrier;

const BATCHES: usize = 6;

impl InferenceStep for Net {
    type Input = Tensor<2>;
    type Output = RegressionOutput;

    fn step(&self, batch: Tensor<2>) -> RegressionOutput {
        let output = self.forward(batch);
        RegressionOutput::new(output.clone().square().mean(), output.clone(), output)
    }
}

impl TrainStep for Net {
    type Input = Tensor<2>;
    type Output = RegressionOutput;

    fn step(&self, batch: Tensor<2>) -> TrainOutput<RegressionOutput> {
        static WORKERS: Barrier = Barrier::new(2);
        let meet = || self.is_in_lockstep.then(|| WORKERS.wait());
        meet();
        let output = InferenceStep::step(self, batch);
        let gradients = hw::backward(&output.loss);
        meet();
        TrainOutput::new(self, gradients, output)
    }
}

#[derive(Clone)]
struct Ones;

impl Batcher<(), Tensor<2>> for Ones {
    fn batch(&self, _: Vec<()>, device: &Device) -> Tensor<2> {
        Tensor::ones([256, WIDTH], device)
    }
}

pub fn training(folder: &Path) -> SupervisedTraining<Tracked<Net>> {
    let loader = || {
        DataLoaderBuilder::new(Ones)
            .batch_size(1)
            .build(InMemDataset::new(vec![(); BATCHES]))
    };
    SupervisedTraining::new(folder, loader(), loader()).metrics((LossMetric::new(),))
}

pub fn learner(model: Net) -> Learner<Tracked<Net>> {
    Learner::new(hw::track(model), AdamWConfig::new().init(), 1e-3)
}

/// The values in the metric's log, in bytes.
pub fn logged_peaks(folder: &Path) -> Vec<u64> {
    let log = std::fs::read_to_string(folder.join("train/epoch-1/Peak_Memory.log")).unwrap();
    let values = log.lines().filter_map(|line| line.parse::<f64>().ok());
    values
        .map(|mebibytes| (mebibytes * 1048576.) as u64)
        .collect()
}

#[test]
fn steps_phases_evaluation_and_the_ledger() {
    let (_turn, job, folder) = (turn(), Job::start(), tempfile::tempdir().unwrap());
    let result = hw::launch(training(folder.path()), learner(Net::new(&flex())));
    assert!(result.error.is_none());
    let (status, device) = (job.tracker.status(), job.device());
    assert_eq!((status.steps, status.running), (BATCHES as u64, None));
    for phase in [Phase::Forward, Phase::Backward, Phase::Eval] {
        assert!(device.scope("blocks.2.up", phase).is_some(), "{phase}");
    }
    assert!(device.phases.iter().any(|it| it.phase == Phase::Optimizer));
    // The old weights are gone when the step ends.
    for step in &status.recent_steps[1..] {
        assert!(
            (3 * WEIGHT_BYTES..4 * WEIGHT_BYTES).contains(&step.peak_model),
            "{step:?}"
        );
    }
    let at_peak = device.last_step.unwrap().peak_model;
    assert_eq!(
        (at_peak[Kind::Parameters], at_peak[Kind::Optimizer]),
        (WEIGHT_BYTES, 2 * WEIGHT_BYTES)
    );
    let last = logged_peaks(folder.path()).pop();
    assert_eq!(last, Some(status.recent_steps[BATCHES - 1].peak));
    assert_eq!(job.problems(), [""; 0]);
}

#[test]
fn accumulated_passes_make_one_step() {
    let (_turn, job, folder) = (turn(), Job::start(), tempfile::tempdir().unwrap());
    let training = training(folder.path())
        .grads_accumulation(3)
        .gradient_checkpointing();
    hw::launch(
        training,
        learner(Net::new(&flex().gradient_checkpointing())),
    );
    assert_eq!(job.tracker.status().steps, 2);
    // At the peak, the sum of the earlier passes waits, and the last pass has just turned around.
    let gradients = job.device().last_step.unwrap().peak_model[Kind::Gradients];
    assert_near(gradients, WEIGHT_BYTES, WEIGHT_BYTES / 4);
    assert_eq!(job.problems(), [""; 0]);
}

#[test]
fn a_resumed_run_counts_the_loaded_state() {
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    let training = || training(folder.path()).with_default_checkpointers();
    training().launch(learner(Net::new(&flex())));
    let job = Job::start();
    hw::launch(
        training().checkpoint(1).num_epochs(2),
        learner(Net::new(&flex())),
    );
    let at_peak = job.device().last_step.unwrap().peak_model;
    assert_eq!(
        (at_peak[Kind::Parameters], at_peak[Kind::Optimizer]),
        (WEIGHT_BYTES, 2 * WEIGHT_BYTES)
    );
    assert_eq!(job.problems(), ["resumed"]);
}

#[test]
fn several_devices_get_a_step_for_each_pass() {
    let _turn = turn();
    for optimizer in [
        MultiDeviceOptim::OptimMainDevice,
        MultiDeviceOptim::OptimSharded,
    ] {
        let (job, folder) = (Job::start(), tempfile::tempdir().unwrap());
        let strategy = ExecutionStrategy::multi(vec![flex(), flex()], optimizer);
        let training = training(folder.path()).with_training_strategy(strategy.into());
        assert!(
            hw::launch(training, learner(Net::new(&flex())))
                .error
                .is_none()
        );
        let (status, device) = (job.tracker.status(), job.device());
        assert_eq!((status.steps, status.running), (BATCHES as u64, None));
        assert!(
            device
                .lifetime_phases
                .iter()
                .any(|it| it.phase == Phase::Optimizer)
        );
        assert_eq!(
            device.last_step.unwrap().peak_model[Kind::Optimizer],
            2 * WEIGHT_BYTES
        );
        assert_eq!(job.problems(), ["several_devices"]);
    }
}

#[test]
fn a_warning_gets_past_the_learners_subscriber() {
    let output = in_child(|| {
        let folder = tempfile::tempdir().unwrap();
        let strategy =
            ExecutionStrategy::multi(vec![flex(), flex()], MultiDeviceOptim::OptimMainDevice);
        let training = training(folder.path()).with_training_strategy(strategy.into());
        hw::launch(training, learner(Net::new(&flex())));
        let log = std::fs::read_to_string(folder.path().join("experiment.log")).unwrap();
        assert!(log.contains("several devices"));
    });
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    assert_eq!(
        errors
            .matches("highwater: warning: the Learner runs several")
            .count(),
        1
    );
}
