//! Real burn models under a tracker. They share one binary, since each takes long to link.

mod faults_get_their_findings;
#[cfg(feature = "cubecl")]
mod gpus_are_observed;
mod layers_have_their_own_rows;
#[cfg(feature = "train")]
mod learner_is_measured;
#[cfg(feature = "train")]
mod manual_names;
mod memory_has_names;
mod model;
mod model_data_follows_the_shapes;
mod predictions_hold;
mod reported_bugs_are_explained;
mod results_are_unchanged;
mod steps_can_be_guards;

use burn::tensor::{Device, Tensor};
use highwater::status::{DeviceStatus, Finding, FindingKind};
use highwater::{Attached, Builder, DeviceId, Tracker};
use std::process::{Command, Output};
use std::sync::{Mutex, MutexGuard, PoisonError};

highwater_burn::count_allocations!();

const MIB: u64 = 1 << 20;

/// The tests share the heap, the GPU and burn's random numbers.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // A thread's first product of matrices allocates a workspace, whose size depends on the CPU.
    let square = || Tensor::<2>::ones([96, 96], &Device::flex());
    highwater::adapter::uncounted(|| drop(square().matmul(square())));
    turn
}

struct Job {
    tracker: Tracker,
    _attached: Attached,
}

impl Job {
    fn start() -> Self {
        Self::on(&model::flex())
    }

    fn on(device: &Device) -> Self {
        Self::with(device, Tracker::builder())
    }

    /// A GPU that an earlier test has used must not become the main device.
    fn with(device: &Device, builder: Builder) -> Self {
        let builder = match *device == model::flex() {
            true => builder.device(DeviceId::Cpu),
            false => builder,
        };
        let tracker = builder.publish(false).build();
        Self {
            _attached: tracker.attach(),
            tracker,
        }
    }

    fn device(&self) -> DeviceStatus {
        self.tracker.status().devices.remove(0)
    }

    fn finding(&self, kind: FindingKind) -> Finding {
        let findings = self.device().findings;
        let found = findings.iter().find(|it| it.kind == kind);
        found
            .unwrap_or_else(|| panic!("no {kind} in {findings:?}"))
            .clone()
    }

    fn has(&self, kind: FindingKind) -> bool {
        self.device().findings.iter().any(|it| it.kind == kind)
    }

    fn problems(&self) -> Vec<String> {
        let problems = self.tracker.status().problems.into_iter();
        problems.filter(|it| it.1 > 0).map(|it| it.0).collect()
    }
}

/// Runs `job` in a copy of this process that runs only the calling test.
fn in_child(job: impl FnOnce()) -> Output {
    if std::env::var_os("IS_CHILD").is_some() {
        job();
        std::process::exit(0);
    }
    let (_turn, folder) = (turn(), tempfile::tempdir().unwrap());
    Command::new(std::env::current_exe().unwrap())
        .args([
            "--include-ignored",
            "--nocapture",
            "--exact",
            std::thread::current().name().unwrap(),
        ])
        .env("IS_CHILD", "1")
        .env("HIGHWATER_DIR", folder.path())
        .output()
        .unwrap()
}

#[track_caller]
fn assert_near(actual: impl TryInto<i64>, expected: u64, tolerance: u64) {
    let actual = actual.try_into().ok().unwrap();
    assert!(
        actual.abs_diff(expected as i64) <= tolerance,
        "{actual} is not {expected} ± {tolerance}"
    );
}
