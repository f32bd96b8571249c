use super::card::Ballast;
use super::trainer::{
    PARAMETER_BYTES, batch, dry_run, gpt2, loss, offload, plain, plain_losses, step,
};
use super::{is_out_of_memory, on_gpu, status, tracked};
use candle_nn::Optimizer;
use highwater_candle::{DryRun, Offload, Placement};
use highwater_demo::Gpt;

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn each_period_is_within_two_percent_of_a_real_step() {
    on_gpu(|device| {
        tracked(|tracker| {
            let batch = batch(0, 8, device)?;
            let predicted = dry_run(device).profile(gpt2, &batch, loss)?;
            assert_eq!(status(tracker).model.total(), 0);
            let half = DryRun::new(device).uses(Gpt::TIED.0, Gpt::TIED.1);
            let half = half.profile(gpt2, &batch, loss)?.non_model_peak().unwrap();
            assert!(half < predicted.non_model_peak().unwrap() / 10 * 7);

            let (model, varmap, mut optimizer) = plain(device)?;
            let real = || step(&model, &batch, |g| optimizer.step(g)).map(drop);
            let measured = dry_run(device).compare(&varmap, real)?;
            assert_eq!(measured.periods.len(), predicted.periods.len() + 1);
            let mut worst = 0f64;
            for (dry, real) in predicted.periods.iter().zip(&measured.periods) {
                assert_eq!((&dry.scope, dry.phase), (&real.scope, real.phase));
                let (ours, theirs) = (dry.device.unwrap(), real.device.unwrap());
                let error = (ours.non_model as f64 / theirs.non_model as f64 - 1.0).abs();
                assert!(error < 0.02, "{dry:?} against {real:?}");
                assert!(ours.model < PARAMETER_BYTES / 3 * 2, "{dry:?}");
                worst = worst.max(error);
            }
            println!(
                "{} periods, at worst {:.4}% off",
                predicted.periods.len(),
                100.0 * worst
            );
            Ok(())
        })
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn a_model_that_does_not_fit_gets_its_dry_run_and_trains() {
    on_gpu(|device| {
        let expected = plain_losses(device, 6, 1)?;
        // The first has less room than the model data alone takes. A warm-up step needs more.
        for (room, warms_up) in [(1900 << 20, false), (3000 << 20, true)] {
            let _ballast = Ballast::leaving(device, room);
            assert!(is_out_of_memory(&plain_losses(device, 1, 1)));
            tracked(|tracker| {
                let fit = dry_run(device).fit(gpt2, |size| batch(0, size, device), loss)?;
                println!("{fit}");
                assert!(
                    fit.largest_batch() == 0 && fit.largest_offloaded_batch(Placement::Auto) >= 1
                );
                let mut offload = offload(device, Placement::Auto);
                if !warms_up {
                    let profile = dry_run(device).profile(gpt2, &batch(0, 1, device)?, loss)?;
                    offload = offload.profile(profile);
                }
                let (model, mut optimizer) = offload.build(gpt2)?;
                for (n, expected) in (0..).zip(&expected) {
                    let loss = step(&model, &batch(n, 1, device)?, |g| optimizer.step(g));
                    assert_eq!(loss?, *expected, "step {n} in {room} bytes");
                }
                let departures = tracker.status().problems.get("profile_departure").copied();
                assert_eq!(departures.unwrap_or(0), 0);
                Ok(())
            })?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU; run tests/gpu"]
fn the_largest_batch_runs_and_a_tenth_more_does_not() {
    on_gpu(|device| {
        let _ballast = Ballast::leaving(device, 24 << 30);
        tracked(|tracker| {
            let fit = dry_run(device).fit(gpt2, |size| batch(0, size, device), loss)?;
            println!("{fit}\nfrom runs up to a batch of {}", fit.measured().0);
            let sizes = |largest: usize| [largest; 4].into_iter().chain([largest + largest / 10]);

            for placement in [Placement::Auto, Placement::Host] {
                let largest = fit.largest_offloaded_batch(placement);
                // `auto` learns from the first step that a batch takes the tenth that it keeps free.
                let train = |offload: Offload, size| {
                    let (model, mut optimizer) = offload.build(gpt2)?;
                    let batch = batch(0, size, device)?;
                    (0..4).try_for_each(|_| step(&model, &batch, |g| optimizer.step(g)).map(drop))
                };
                let profile = dry_run(device).profile(gpt2, &batch(0, largest, device)?, loss)?;
                let outcome = train(offload(device, placement).profile(profile), largest);
                assert!(outcome.is_ok(), "{largest} under {placement}: {outcome:?}");
                let more = largest + largest / 10;
                let error = train(offload(device, placement), more);
                let error = error.unwrap_err().to_string();
                println!("{placement}: {largest} runs, and {more} gives: {error}");
                let is_full =
                    ["OUT_OF_MEMORY", "out of memory", "too little"].map(|w| error.contains(w));
                assert!(is_full.contains(&true), "{error}");
            }

            let largest = fit.largest_batch();
            let (model, _varmap, mut optimizer) = plain(device)?;
            for size in sizes(largest) {
                let outcome = step(&model, &batch(0, size, device)?, |g| optimizer.step(g));
                assert_eq!(
                    is_out_of_memory(&outcome),
                    size > largest,
                    "{size}: {outcome:?}"
                );
            }
            let (real, predicted) = (
                status(tracker).last_step.unwrap().peak,
                fit.peak_bytes(largest),
            );
            println!("peak at {largest}: {predicted} predicted, {real} real");
            assert!(real.abs_diff(predicted) < real / 50);
            Ok(())
        })
    });
}
