//! With the `cuda` feature these run on a GPU. Otherwise wgpu runs them, and a software driver will do.

use crate::faults_get_their_findings::*;
use crate::memory_has_names::named;
use crate::model::{Net, train, update};
use crate::{Job, MIB, assert_near, turn};
use burn::optim::SgdConfig;
use burn::prelude::*;
use highwater::status::ExitReason;
use highwater::{DeviceId, Phase, Tracker};
use highwater_burn as hw;

#[cfg(feature = "cuda")]
mod on_cuda;

/// More than a card has, or than wgpu gives at once. wgpu's kernels can't count more elements.
const TOO_MUCH: u64 = if cfg!(feature = "cuda") {
    1 << 40
} else {
    15 << 30
};

#[cfg(feature = "cuda")]
fn gpu() -> (Device, DeviceId) {
    (Device::cuda(0).autodiff(), DeviceId::Cuda(0))
}

#[cfg(not(feature = "cuda"))]
fn gpu() -> (Device, DeviceId) {
    (
        Device::wgpu(DeviceKind::DefaultDevice).autodiff(),
        DeviceId::Wgpu(0),
    )
}

macro_rules! gpu_tests {
    ($($(#[$meta:meta])* fn $name:ident() $body:block)*) => {$(
        #[test]
        #[cfg_attr(feature = "cuda", ignore = "needs a GPU; run tests/gpu burn")]
        #[cfg_attr(not(feature = "cuda"), ignore = "needs a Vulkan driver; run tests/run burn")]
        $(#[$meta])*
        fn $name() {
            let _turn = turn();
            $body
        }
    )*};
}

gpu_tests! {
    fn a_temporary_is_its_layers() {
        let (device, id) = gpu();
        let job = Job::on(&gpu().0);
        let model = hw::track(Net::new(&device).with_scratch(64 * MIB));
        let model = train(model, &mut SgdConfig::new().init(), [4; 3]).valid();
        let status = job.device();
        assert_eq!((status.device, status.probe.as_str()), (id, "cubecl"));
        println!("{id} has the UUID {:?} and the headroom {:?}", status.uuid, status.headroom);
        let growth = |path| status.scope(path, Phase::Forward).unwrap().growth;
        println!("a temporary of {} bytes: its layer grew by {}", 64 * MIB, growth("blocks.1.up"));
        assert_near(growth("blocks.1.up"), 64 * MIB, MIB / 16);
        assert!(growth("blocks.1.down").max(growth("blocks.2")) < MIB / 16);
        assert_eq!(status.worst.as_ref().unwrap().location.scope, "blocks.1.up");
        assert!(status.scope("blocks.1.up", Phase::Backward).is_some());
        let usage = device.memory_pool_usage().unwrap();
        assert_near(status.allocated.unwrap(), usage.bytes_in_use, MIB / 16);

        hw::evaluate(|| model.loss(4));
        assert_near(job.device().scope("blocks.1", Phase::Eval).unwrap().growth, 64 * MIB, MIB / 16);
        assert_eq!(job.problems(), [""; 0]);
    }

    fn a_named_cache_counts_by_its_shapes_until_it_is_named_again() {
        let (device, job) = (gpu().0, Job::on(&gpu().0));
        let (model, mut cache) = (hw::track(Net::new(&device)), Vec::new());
        // The first two steps are observed, and the others aren't.
        for rows in 1..5 {
            let step = || {
                cache.push(Tensor::<1>::ones([MIB as usize / 4], &device));
                hw::name("KV cache", &cache);
                hw::backward(&model.loss(4));
            };
            hw::step(step).unwrap();
            assert_eq!(named(&job, "KV cache"), rows * MIB);
        }
        hw::name("KV cache", &cache[..0]);
        assert_eq!(named(&job, "KV cache"), 0);
        assert_eq!(job.problems(), [""; 0]);
    }

    fn only_observed_steps_have_peaks() {
        let job = Job::with(&gpu().0, Tracker::builder().observe_every(8));
        let mut optimizer = SgdConfig::new().init();
        let model = train(hw::track(Net::new(&gpu().0)), &mut optimizer, [64; 11]);
        let last_observed = || job.device().last_step.unwrap().step.unwrap();
        assert_eq!((last_observed(), job.tracker.status().steps), (8, 11));
        assert_eq!(job.device().observed.unwrap().at, "kernel launches");

        let reserved = || job.device().allocated.unwrap() + job.device().cached.unwrap();
        let before = reserved();
        let grow = || {
            let count = before / (32 * MIB) + 1;
            let blocks = (0..count).map(|_| Tensor::<1>::empty([8 << 20], &gpu().0));
            let blocks: Vec<_> = blocks.collect();
            gpu().0.flush().unwrap();
            drop(blocks);
        };
        hw::step(grow).unwrap();
        assert!(reserved() > before);
        let _model = train(model, &mut optimizer, [64; 2]);
        assert_eq!(last_observed(), 12);
        gpu().0.memory_cleanup();
    }

    fn model_data_follows_the_shapes() {
        crate::model_data_follows_the_shapes::assert_ledger_follows_the_step(&gpu().0);
    }

    fn results_are_unchanged() {
        crate::results_are_unchanged::assert_same_bits(&gpu().0, false);
    }

    fn a_leak_is_found() {
        assert_a_leak_is_found(&gpu().0);
    }

    fn holders_are_named_by_what_stays_on_the_host() {
        assert_holders_are_named(&gpu().0);
    }

    fn activations_and_an_outlier_are_found() {
        assert_activations_and_an_outlier_are_found(&gpu().0);
    }

    fn a_refusal_fails_its_step_though_nothing_is_read() {
        for steps_before in [0, 5] {
            let job = Job::on(&gpu().0);
            let mut optimizer = SgdConfig::new().init();
            let model = train(hw::track(Net::new(&gpu().0)), &mut optimizer, vec![4; steps_before]);
            let model = hw::track(model.into_inner().with_scratch(TOO_MUCH));
            let step = || {
                let loss = model.loss(4);
                update(model, &mut optimizer, loss)
            };
            job.tracker.run(|| hw::step(step)).unwrap_err();
            let exit = job.tracker.status().exit.unwrap();
            assert_eq!((exit.reason, exit.step), (ExitReason::OutOfMemory, Some(steps_before as u64)));
            assert_eq!(exit.requested_bytes, Some(TOO_MUCH), "{exit:?}");
            assert_eq!(exit.location, None);
            assert_eq!(job.device().failure.unwrap().moment.at_least, steps_before > 0);
        }
    }

    fn a_loop_goes_on_from_its_copies_after_a_refusal() {
        let job = Job::on(&gpu().0);
        let mut optimizer = SgdConfig::new().init();
        let model = train(hw::track(Net::new(&gpu().0)), &mut optimizer, [4]);
        let attempt = |scratch| {
            let model = hw::track(model.clone().into_inner().with_scratch(scratch));
            let step = hw::enter_step();
            let loss = model.loss(4);
            let model = update(model, &mut optimizer.clone(), loss);
            step.finish().map(|()| model)
        };
        assert!(hw::is_out_of_memory(&attempt(TOO_MUCH).unwrap_err()));
        assert!(attempt(0).unwrap().loss(4).into_scalar::<f32>().is_finite());
        assert_eq!((job.tracker.status().steps, job.device().ooms), (2, 1));
    }

    fn a_read_that_panics_blames_no_layer() {
        let job = Job::on(&gpu().0);
        let model = hw::track(Net::new(&gpu().0).with_scratch(TOO_MUCH));
        let read = || job.tracker.run(|| hw::step(|| model.loss(4).into_scalar::<f32>()));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)).is_err());
        let exit = job.tracker.status().exit.unwrap();
        assert_eq!((exit.reason, exit.requested_bytes), (ExitReason::OutOfMemory, Some(TOO_MUCH)));
        assert_eq!((exit.step, exit.location), (Some(0), None));
    }

    #[cfg(feature = "train")]
    fn the_learner_is_observed_and_ends_as_out_of_memory() {
        use crate::learner_is_measured::{learner, logged_peaks, training};
        let (job, folder) = (Job::on(&gpu().0), tempfile::tempdir().unwrap());
        hw::launch(training(folder.path()), learner(Net::new(&gpu().0)));
        let status = job.tracker.status();
        assert!(status.steps == 6 && status.recent_steps.len() < 6);
        assert!(job.device().scope("blocks.2.up", Phase::Eval).is_some());
        let logged = logged_peaks(folder.path());
        let is_observed = |peak: &u64| status.recent_steps.iter().any(|it| it.peak == *peak);
        assert!(!logged.is_empty() && logged.iter().all(is_observed));
        drop(job);

        let job = Job::on(&gpu().0);
        hw::launch(training(folder.path()), learner(Net::new(&gpu().0).with_scratch(TOO_MUCH)));
        let exit = job.tracker.status().exit.unwrap();
        assert_eq!((exit.reason, exit.step), (ExitReason::OutOfMemory, Some(0)));
        assert_eq!((exit.requested_bytes, job.device().ooms), (Some(TOO_MUCH), 1));
    }

    /// The other worker's step ends while this one's scopes still wait for their kernels.
    fn a_worker_keeps_its_peak_while_another_ends_a_step() {
        let job = Job::on(&gpu().0);
        let model = hw::track(Net::new(&gpu().0));
        let tracker = &job.tracker;
        let other_step = || {
            let _attached = tracker.attach();
            train(hw::track(Net::new(&gpu().0)), &mut SgdConfig::new().init(), [4]);
        };
        let step = || {
            let loss = model.loss(4);
            let scratch = || Tensor::<1>::empty([16 << 20], &gpu().0).slice(s![0..1]);
            let loss = hw::scope("late", || loss + scratch());
            gpu().0.flush().unwrap();
            std::thread::scope(|threads| drop(threads.spawn(other_step)));
            hw::backward(&loss)
        };
        hw::step(step).unwrap();
        let worst = job.device().worst.unwrap();
        assert_eq!(worst.location.scope, "late", "{worst:?}");
    }

    #[cfg(feature = "train")]
    fn workers_are_observed_side_by_side() {
        use crate::learner_is_measured::{learner, training};
        use burn::train::{ExecutionStrategy, MultiDeviceOptim};
        let (job, folder) = (Job::on(&gpu().0), tempfile::tempdir().unwrap());
        let strategy = ExecutionStrategy::multi(vec![gpu().0; 2], MultiDeviceOptim::OptimMainDevice);
        let training = training(folder.path()).with_training_strategy(strategy.into());
        // A moment lists only the scopes between two ends of steps, whichever worker's they are. Either
        // worker may see the other's peak, so neither may end its step before both have gone backward.
        let mut model = Net::new(&gpu().0);
        (model.blocks[2].scratch, model.is_in_lockstep) = (64 * MIB as usize, true);
        assert!(hw::launch(training, learner(model)).error.is_none());
        assert_eq!((job.tracker.status().steps, job.problems()), (6, vec!["several_devices".into()]));
        let worst = job.device().worst.unwrap();
        assert!(worst.scopes.iter().any(|row| row.scope == "blocks.2.up"), "{worst:?}");
    }
}

/// In distributed training, a GPU's thread stays in NCCL until the other GPUs have come there too.
#[test]
#[cfg(not(feature = "cuda"))]
#[ignore = "needs a Vulkan driver; run tests/run burn"]
fn a_parked_gpu_holds_up_no_other() {
    use burn::backend::DispatchDevice;
    use std::sync::mpsc::channel;
    use std::time::Duration;
    // A second device would change the numbers that the other tests expect.
    let output = crate::in_child(|| {
        // cubecl runs the same software driver as two devices under these two names.
        let (parked, other) = (Device::wgpu(DeviceKind::Cpu), gpu().0);
        let DispatchDevice::Cube(cube) = parked.as_dispatch() else {
            unreachable!()
        };
        let (client, parked) = (cube.client(), parked.clone().autodiff());
        let (arrive, arrived) = channel();
        let train_other = move || {
            let job = Job::on(&other);
            train(
                hw::track(Net::new(&other).with_scratch(MIB)),
                &mut SgdConfig::new().init(),
                [4; 3],
            );
            let growth = job
                .device()
                .scope("blocks.1.up", Phase::Forward)
                .unwrap()
                .growth;
            arrive.send(growth).unwrap();
        };
        let _job = Job::on(&parked);
        let model = hw::track(Net::new(&parked));
        let all_reduce = move || {
            std::thread::spawn(train_other);
            arrived.recv_timeout(Duration::from_secs(90))
        };
        let step = || {
            drop(hw::backward(&model.loss(4)));
            client.exclusive(all_reduce).unwrap()
        };
        assert_near(hw::step(step).unwrap().unwrap(), MIB, MIB / 16);
    });
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
#[cfg(not(feature = "cuda"))]
#[ignore = "needs a Vulkan driver; run tests/run burn"]
fn the_threads_that_tracking_starts_take_no_signal() {
    const SIGTERM_BIT: u64 = 1 << 14;
    let output = crate::in_child(|| {
        let _job = Job::on(&gpu().0);
        let _model = hw::track(Net::new(&gpu().0));
        hw::step(|| ()).unwrap();
        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let statuses = threads.flat_map(|it| std::fs::read_to_string(it?.path().join("status")));
        let of_cubecl: Vec<_> = statuses.filter(|it| it.starts_with("Name:\tDS")).collect();
        // The driver's own threads inherit these names.
        assert!(of_cubecl.len() >= 2);
        for status in of_cubecl {
            let blocked = status.lines().find_map(|it| it.strip_prefix("SigBlk:\t"));
            let blocked = u64::from_str_radix(blocked.unwrap(), 16).unwrap();
            assert_ne!(blocked & SIGTERM_BIT, 0, "{status}");
        }
    });
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
