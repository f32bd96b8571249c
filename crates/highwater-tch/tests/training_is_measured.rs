//! With `HIGHWATER_TEST_DEVICE=cuda`, these tests train on a GPU.

use highwater_tch::highwater::status::{DeviceStatus, ExitReason, FindingKind, Status};
use highwater_tch::highwater::{DeviceId, Kind as Data, Phase, Tracker};
use highwater_tch::{self as hw, Scoped};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};
use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, TchError, Tensor};

const ROWS: i64 = 2048;
const HIDDEN_BYTES: u64 = 2048 * 256 * 4;
const WEIGHT_BYTES: u64 = 4 * (2 * 64 * 256 + 256 + 64);

fn devices() -> (Device, DeviceId) {
    match std::env::var("HIGHWATER_TEST_DEVICE").as_deref() {
        Ok("cuda") => (Device::Cuda(0), DeviceId::Cuda(0)),
        _ => (Device::Cpu, DeviceId::Cpu),
    }
}

struct Trainer {
    weights: nn::VarStore,
    model: Scoped<nn::Sequential>,
    optimizer: nn::Optimizer,
    batch: Tensor,
}

impl Trainer {
    fn new() -> Self {
        tch::manual_seed(0);
        let weights = nn::VarStore::new(devices().0);
        let linear = |name, inputs, outputs| {
            Scoped::new(
                name,
                nn::linear(weights.root() / name, inputs, outputs, Default::default()),
            )
        };
        let layers = nn::seq()
            .add(linear("up", 64, 256))
            .add(linear("down", 256, 64));
        hw::track(&weights);
        Self {
            model: Scoped::new("mlp", layers),
            optimizer: nn::AdamW::default().build(&weights, 1e-3).unwrap(),
            batch: Tensor::randn([ROWS, 64], (Kind::Float, weights.device())),
            weights,
        }
    }

    fn step(&mut self) -> Result<Tensor, TchError> {
        hw::step(|| {
            self.optimizer.zero_grad();
            let loss = self.model.forward(&self.batch).square().mean(None);
            hw::backward(&loss)?;
            hw::optimize(|| self.optimizer.step());
            Ok(loss)
        })
    }
}

/// Runs a job, and returns its last status. The allocators and the seed are the process's, so the
/// tests take turns.
fn measure(job: impl FnOnce(&Tracker) -> Result<(), TchError>) -> Status {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let tracker = Tracker::builder().publish(false).build();
    let _outcome = catch_unwind(AssertUnwindSafe(|| {
        tracker.run(|| {
            hw::install();
            job(&tracker)
        })
    }));
    let status = tracker.status();
    assert!(
        status.problems.values().all(|&count| count == 0),
        "{:?}",
        status.problems
    );
    status
}

fn measure_to_the_end(job: impl FnOnce(&Tracker) -> Result<(), TchError>) -> Status {
    let status = measure(job);
    let exit = status.exit.as_ref().unwrap();
    assert_eq!(exit.reason, ExitReason::Finished, "{:?}", exit.message);
    status
}

fn device(status: &Status) -> &DeviceStatus {
    assert_eq!(status.devices[0].device, devices().1);
    &status.devices[0]
}

#[test]
fn model_data_and_scopes_have_their_tensors_sizes() {
    measure_to_the_end(|tracker| {
        let mut trainer = Trainer::new();
        for _ in 0..3 {
            drop(trainer.step()?);
        }
        let status = tracker.status();
        let (figures, model) = (device(&status), device(&status).model);
        assert_eq!(status.steps, 3);
        assert_eq!(
            (model[Data::Parameters], model[Data::Gradients]),
            (WEIGHT_BYTES, WEIGHT_BYTES)
        );
        assert_eq!(model[Data::Optimizer], 2 * WEIGHT_BYTES);
        let up = figures.scope("mlp.up", Phase::Forward).unwrap();
        assert_eq!(up.retained, HIDDEN_BYTES as i64);
        let worst = &figures.worst.as_ref().unwrap().scopes;
        let up = worst.iter().find(|row| row.scope == "mlp.up").unwrap();
        assert!(up.source.as_ref().unwrap().contains("training_is_measured"));
        // The gradient of its input has the hidden size.
        assert!(figures.scope("mlp.down", Phase::Backward).unwrap().growth >= HIDDEN_BYTES);

        drop(trainer);
        let status = tracker.status();
        // On a GPU, cuBLAS keeps its workspaces.
        let workspaces = device(&status).named.iter().map(|it| it.bytes).sum::<u64>();
        assert_eq!(device(&status).model.total(), workspaces);
        Ok(())
    });
}

#[test]
fn new_and_converted_variables_count_in_the_next_step() {
    measure_to_the_end(|tracker| {
        let mut trainer = Trainer::new();
        let parameters = || device(&tracker.status()).model[Data::Parameters];
        drop(trainer.step()?);
        let _added = trainer.weights.root().zeros("added", &[1000]);
        drop(trainer.step()?);
        assert_eq!(parameters(), WEIGHT_BYTES + 4000);
        trainer.weights.double();
        hw::step(|| Ok::<_, TchError>(()))?;
        assert_eq!(parameters(), 2 * (WEIGHT_BYTES + 4000));
        Ok(())
    });
}

#[test]
fn a_peak_between_two_boundaries_is_exact() {
    measure_to_the_end(|tracker| {
        let zeros = |count| Tensor::f_zeros([count], (Kind::Uint8, devices().0));
        let cache = zeros(777)?;
        hw::name("cache", [&cache]);
        let before = device(&tracker.status()).allocated.unwrap();
        hw::step(|| zeros(1_000_003).and(zeros(2001)).map(drop))?;
        let status = tracker.status();
        assert_eq!(
            device(&status).last_step.as_ref().unwrap().peak,
            before + 1_002_004
        );
        let named = device(&status).named.iter().find(|it| it.name == "cache");
        assert_eq!(named.unwrap().bytes, 777);
        Ok(())
    });
}

#[test]
fn losses_are_those_of_a_plain_loop() {
    measure_to_the_end(|_| {
        let (mut measured, mut plain) = (Trainer::new(), Trainer::new());
        for _ in 0..3 {
            let loss = plain
                .model
                .get_ref()
                .forward(&plain.batch)
                .square()
                .mean(None);
            plain.optimizer.backward_step(&loss);
            assert_eq!(f64::try_from(measured.step()?)?, f64::try_from(loss)?);
        }
        Ok(())
    });
}

#[test]
fn a_refusal_names_its_size_and_layer() {
    let status = measure(|_| {
        let greedy = Scoped::new(
            "greedy",
            nn::func(|input| input.new_empty([1 << 47], (Kind::Float, input.device()))),
        );
        let batch = Trainer::new().batch;
        hw::step(|| hw::scope("model", || Ok(greedy.forward(&batch)))).map(drop)
    });
    let exit = status.exit.unwrap();
    assert_eq!(
        (exit.reason, exit.requested_bytes),
        (ExitReason::OutOfMemory, Some(4 << 47))
    );
    assert_eq!(exit.location.unwrap().scope, "model.greedy");
}

#[test]
fn a_sum_of_losses_is_a_leak_and_an_unused_weight_is_named() {
    measure_to_the_end(|tracker| {
        let mut trainer = Trainer::new();
        let _forgotten = trainer.weights.root().zeros("forgotten", &[256, 256]);
        let mut total = Tensor::zeros([], (Kind::Float, devices().0));
        for _ in 0..40 {
            total += trainer.step()?;
        }
        let devices = tracker.status().devices;
        let findings: Vec<_> = devices.iter().flat_map(|device| &device.findings).collect();
        let find = |kind| findings.iter().find(|finding| finding.kind == kind);
        let leak = find(FindingKind::Leak).unwrap_or_else(|| panic!("{findings:?}"));
        assert_eq!(leak.scope.as_deref(), Some("(autograd graph)"));
        let source = leak.source.as_deref().unwrap_or_default();
        assert!(source.contains("training_is_measured"), "{leak:?}");
        let unused = find(FindingKind::NoGradient).unwrap();
        assert!(unused.text.contains("forgotten"), "{unused:?}");
        Ok(())
    });
}

#[test]
fn a_described_step_tells_the_batch_and_what_grows_with_it() {
    let status = measure_to_the_end(|_| {
        let mut trainer = Trainer::new();
        (0..3).try_for_each(|_| trainer.step().map(drop))
    });
    let device = device(&status);
    assert_eq!(device.batch, Some(ROWS as u64));
    assert!(
        device.largest_batch > device.batch,
        "{:?}",
        device.largest_batch
    );
    // On a GPU, the scratch space of a sum is larger.
    let blocks = device.worst.iter().flat_map(|worst| &worst.blocks);
    let mut tensors = blocks.map(|block| block.tensor.as_deref());
    let largest = tensors.find(|it| it.is_none_or(|it| !it.starts_with("u8")));
    assert_eq!(largest, Some(Some("f32 [2048, 256]")));
}
