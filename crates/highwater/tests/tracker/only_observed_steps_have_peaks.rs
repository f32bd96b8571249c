//! A probe that sees peaks only while it is observed, as burn's does on a GPU.

use crate::fake::{Done, Fake, main_device, problems, row};
use highwater::adapter::Observation;
use highwater::probe::{Details, Probe, ProbeError, Reading};
use highwater::status::{ExitReason, FindingKind};
use highwater::{Builder, DeviceId, Phase, Tracker};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const GPU: DeviceId = DeviceId::Wgpu(0);
const MIB: u64 = 1 << 20;
const REFUSAL: &str = "out of device memory allocating 104857600 bytes";

#[derive(Clone, Default)]
struct Paged {
    memory: Fake,
    reserved: Arc<AtomicU64>,
}

impl Probe for Paged {
    fn name(&self) -> &str {
        "paged"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        self.memory.read()
    }

    fn details(&mut self) -> Result<Details, ProbeError> {
        let reserved = self.reserved.load(Relaxed);
        Ok(Details::default()
            .reserved(reserved, reserved)
            .capacity(1024 * MIB))
    }

    fn observation_point(&self) -> Option<&str> {
        Some("kernel launches")
    }
}

impl Paged {
    fn builder(&self) -> Builder {
        self.reserved.store(512 * MIB, Relaxed);
        Tracker::builder()
            .probe(GPU, self.clone())
            .publish(false)
            .observe_every(10)
    }

    /// Keeps `kept` MiB for the backward pass. Only an observer sees the temporary of 5 MiB.
    fn step(&self, kept: u64, end: Done) -> bool {
        let observation = Observation::of_step(GPU);
        let _ = highwater::step(|| {
            highwater::phase(Phase::Forward, || {
                highwater::scope("layer", || {
                    self.memory.allocate(kept * MIB)?;
                    self.memory
                        .spike(observation.as_ref().map_or(0, |_| 5 * MIB))
                })
            })?;
            highwater::phase(Phase::Backward, || {
                self.memory.free(kept * MIB);
                highwater::scope("layer", || end)
            })
        });
        observation.is_some()
    }

    fn train(&self, sizes: impl IntoIterator<Item = u64>) -> Vec<usize> {
        let steps = sizes.into_iter().enumerate();
        let observed = steps.filter(|(_, kept)| self.step(*kept, Ok(())));
        observed.map(|(step, _)| step).collect()
    }
}

fn kinds(tracker: &Tracker) -> Vec<FindingKind> {
    main_device(tracker)
        .findings
        .iter()
        .map(|it| it.kind)
        .collect()
}

#[test]
fn the_figures_are_those_of_the_last_observed_step() {
    let gpu = Paged::default();
    let tracker = gpu.builder().build();
    let _attached = tracker.attach();
    assert_eq!(gpu.train([20; 11]), [0, 1, 10]);
    gpu.memory.allocate(MIB).unwrap();
    assert!(gpu.train([3; 4]).is_empty());

    let (status, device) = (tracker.status(), main_device(&tracker));
    let (last, observed) = (
        device.last_step.clone().unwrap(),
        device.observed.clone().unwrap(),
    );
    assert_eq!((last.step, last.peak), (Some(10), 25 * MIB));
    assert_eq!(
        row(&tracker, "layer", Phase::Forward),
        Some((25 * MIB, 25 * MIB, 20 << 20))
    );
    assert_eq!(
        (observed.at.as_str(), observed.steps),
        ("kernel launches", 3)
    );
    assert_eq!((observed.step_end, observed.higher_step), (Some(MIB), None));
    let recent: Vec<_> = status.recent_steps.iter().map(|it| it.step).collect();
    assert_eq!((status.steps, recent), (15, vec![0, 1, 10]));
    assert_eq!(tracker.last_step().map(|it| it.step), Some(10));
    assert_eq!(device.margin(), Some(512 * MIB));
    assert_eq!(problems(&tracker), []);
}

#[test]
fn without_an_observation_there_is_no_peak() {
    let gpu = Paged::default();
    let tracker = gpu.builder().build();
    let _attached = tracker.attach();
    highwater::step(|| highwater::scope("layer", || gpu.memory.allocate(MIB))).unwrap();
    let _open = highwater::enter_step();
    let device = main_device(&tracker);
    assert_eq!(device.allocated, Some(MIB));
    assert_eq!((device.lifetime_peak, device.recent_peak), (None, None));
    assert_eq!(
        (device.worst, device.in_progress, device.last_step),
        (None, None, None)
    );
    assert_eq!(
        (device.scopes, device.phases, device.lifetime_phases),
        (vec![], vec![], vec![])
    );
}

#[test]
fn growth_brings_an_observation() {
    let gpu = Paged::default();
    let tracker = gpu.builder().observe_every(0).build();
    let _attached = tracker.attach();
    assert_eq!(gpu.train([20, 20, 20, 40, 40, 40]), [0, 1, 4]);
    gpu.reserved.store(600 * MIB, Relaxed);
    assert_eq!(gpu.train([20; 3]), [0]);
    assert!(Observation::of_evaluation(GPU).is_some());
    assert!(Observation::of_evaluation(GPU).is_none());
}

#[test]
fn an_unobserved_outlier_is_found_and_a_varied_run_has_none() {
    let gpu = Paged::default();
    let tracker = gpu.builder().build();
    let _attached = tracker.attach();
    gpu.train((0..40).map(|step| 5 + step * 7 % 30));
    assert!(!kinds(&tracker).contains(&FindingKind::OutlierStep));
    gpu.train([20, 20, 200, 20]);
    let device = main_device(&tracker);
    let outlier = device
        .findings
        .iter()
        .find(|it| it.kind == FindingKind::OutlierStep);
    assert!(
        outlier
            .unwrap()
            .text
            .starts_with("Step 42 needed at least 200 MiB")
    );
    let observed = device.observed.unwrap();
    assert_eq!(
        (observed.higher_step, observed.higher_bytes),
        (Some(42), Some(200 * MIB))
    );
    assert!(device.lifetime_peak < Some(40 * MIB));
}

#[test]
fn a_leak_shows_in_unobserved_steps() {
    let gpu = Paged::default();
    let tracker = gpu.builder().observe_every(0).build();
    let _attached = tracker.attach();
    for _ in 0..30 {
        gpu.train([200]);
        gpu.memory.allocate(MIB / 4).unwrap();
    }
    let device = main_device(&tracker);
    let leak = device
        .findings
        .iter()
        .find(|it| it.kind == FindingKind::Leak);
    assert_eq!(leak.unwrap().bytes_per_step, Some(MIB / 4));
    assert_eq!(device.observed.unwrap().steps, 2);
}

#[test]
fn a_late_refusal_blames_no_scope() {
    for (steps_before, held, at_least) in [(0, 25 * MIB, false), (4, 20 * MIB, true)] {
        let gpu = Paged::default();
        let tracker = gpu.builder().build();
        let _attached = tracker.attach();
        gpu.train(vec![20; steps_before]);
        gpu.step(20, Err(REFUSAL.into()));
        tracker.fail(&REFUSAL);
        let (exit, device) = (tracker.status().exit.unwrap(), main_device(&tracker));
        assert_eq!(
            (exit.reason, exit.step),
            (ExitReason::OutOfMemory, Some(steps_before as u64))
        );
        assert_eq!(
            (exit.requested_bytes, exit.location),
            (Some(100 * MIB), None)
        );
        let moment = device.failure.unwrap().moment;
        assert_eq!((moment.allocated, moment.at_least), (held, at_least));
        assert!(kinds(&tracker).contains(&FindingKind::Cache));
        let block = device
            .findings
            .iter()
            .find(|it| it.kind == FindingKind::LargeBlock);
        assert_eq!(
            block.map(|it| (it.phase, it.scope.clone())),
            Some((None, None))
        );
    }
}
