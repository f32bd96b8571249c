use super::card::Ballast;
use super::trainer::{PARAMETER_BYTES, batch, loss, plain, plain_losses, step};
use super::{GPU, is_out_of_memory, on_gpu, status, tracked};
use candle_core::{Device, Result, Var};
use candle_nn::Optimizer;
use highwater::status::ExitReason;
use highwater::{Kind, Phase, Status, Tracker};
use highwater_candle as hw;

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn gradients_losses_and_peaks_are_the_same() {
    on_gpu(|device| {
        assert_eq!(
            tracked(|_| plain_losses(device, 5, 2))?,
            plain_losses(device, 5, 2)?
        );

        let (model, varmap, _optimizer) = plain(device)?;
        let batch = batch(0, 8, device)?;
        let meter = Tracker::builder().device(GPU).publish(false).build();
        let mut watch = meter.watch(GPU).unwrap();
        let mut pass = || {
            watch.lap();
            let gradients = hw::step(|| hw::backward(&loss(&model, &batch)?))?;
            let usage = watch.lap();
            let values = |v: &Var| gradients.get(v).unwrap().flatten_all()?.to_vec1::<f32>();
            let values: Result<Vec<_>> = varmap.all_vars().iter().map(values).collect();
            Result::Ok((usage.peak - usage.start, values?))
        };
        let (plain, hooked) = (pass()?, tracked(|_| pass())?);
        println!(
            "peak above the start: {} plain, {} hooked",
            plain.0, hooked.0
        );
        assert!(plain.0 > 1 << 30 && plain.0.abs_diff(hooked.0) < 4096);
        assert!(plain.1 == hooked.1);
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn model_data_is_exact_and_every_layer_is_measured() {
    on_gpu(|device| {
        tracked(|tracker| {
            let (model, _varmap, mut optimizer) = plain(device)?;
            assert_eq!(status(tracker).allocated, Some(3 * PARAMETER_BYTES));
            step(&model, &batch(0, 2, device)?, |gradients| {
                let model = status(tracker).model;
                let kinds = [Kind::Parameters, Kind::Gradients, Kind::Optimizer];
                assert_eq!(
                    kinds.map(|kind| model[kind]),
                    [1, 1, 2].map(|n| n * PARAMETER_BYTES)
                );
                optimizer.step(gradients)
            })?;
            let status = status(tracker);
            assert_eq!(status.non_model(), Some(0));
            for phase in [Phase::Forward, Phase::Backward] {
                let rows = status.scopes.iter().filter(|row| row.phase == phase);
                assert_eq!(rows.filter(|row| row.growth > 0).count(), 4 + 12 * 5);
            }
            assert_eq!(tracker.status().problems.values().sum::<u64>(), 0);
            Ok(())
        })
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn a_frozen_weight_counts_until_it_is_freed_and_keeps_no_gradient() {
    on_gpu(|device| {
        tracked(|tracker| {
            let frozen = hw::freeze_tensor(&Var::new(&[3f32, 4.], device)?.detach())?;
            let trained = Var::new(&[1f32, 2.], device)?;
            hw::track(&trained);
            assert_eq!(status(tracker).model[Kind::Parameters], 16);
            let gradients =
                hw::step(|| hw::backward(&hw::scope("layer", || trained.mul(&frozen))?))?;
            assert_eq!(gradients.get_ids().count(), 1);
            assert_eq!(gradients.get(&trained).unwrap().to_vec1::<f32>()?, [3., 4.]);
            drop((gradients, frozen));
            assert_eq!(status(tracker).model[Kind::Parameters], 8);
            Ok(())
        })
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn a_graph_can_span_the_host_and_the_gpu() {
    on_gpu(|device| {
        tracked(|tracker| {
            let weight = Var::new(&[1f32, 2.], &Device::Cpu)?;
            let gradients = hw::step(|| {
                let x = hw::scope("before", || weight.sqr())?;
                let x = hw::scope("gpu", || x.to_device(device)?.sqr())?;
                hw::backward(&hw::scope("after", || {
                    x.to_device(&Device::Cpu)?.sum_all()
                })?)
            })?;
            assert_eq!(gradients.get(&weight).unwrap().to_vec1::<f32>()?, [4., 32.]);
            assert!(status(tracker).scope("gpu", Phase::Backward).is_some());
            assert_eq!(tracker.status().problems.values().sum::<u64>(), 0);
            Ok(())
        })
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn running_out_of_memory_is_published_with_its_scope() {
    on_gpu(|device| {
        let (model, _varmap, mut optimizer) = plain(device)?;
        let batch = batch(0, 32, device)?;
        let measured = tracked(|tracker| {
            step(&model, &batch, |g| optimizer.step(g))?;
            Ok(status(tracker))
        })?;
        let row = |scope, phase| measured.scope(scope, phase).unwrap();
        let (head, last) = (row("head", Phase::Forward), row("loss", Phase::Backward));
        assert!(last.peak - last.growth / 2 > row("loss", Phase::Forward).peak + (256 << 20));
        // Room for half of what the scope adds.
        for row in [head, last] {
            let room = row.peak - row.growth / 2 - 3 * PARAMETER_BYTES;
            let _ballast = Ballast::leaving(device, room);
            let directory = tempfile::tempdir()?;
            let tracker = Tracker::builder()
                .device(GPU)
                .status_dir(directory.path())
                .build();
            let outcome = tracker.run(|| step(&model, &batch, |g| optimizer.step(g)));
            assert!(is_out_of_memory(&outcome), "{outcome:?}");

            let folder = std::fs::read_dir(directory.path())?.next().unwrap()?.path();
            let published = Status::from_json(&std::fs::read(folder.join("status.json"))?).unwrap();
            let exit = published.exit.clone().unwrap();
            let location = exit.location.unwrap();
            assert_eq!(exit.reason, ExitReason::OutOfMemory);
            assert_eq!((&location.scope, location.phase), (&row.scope, row.phase));
            assert_eq!(published.device(GPU).unwrap().ooms, 1);
        }
        Ok(())
    });
}
