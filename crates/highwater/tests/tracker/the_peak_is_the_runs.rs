use crate::fake::{CAPACITY, Done, Fake, GPU, OOM, main_device, problems, tracked};
use highwater::status::{ExitReason, Moment, Origin, ScopeRow};
use highwater::{Kind, ModelData, Phase, Tracker, phase, scope, step, tag};

fn worst(tracker: &Tracker) -> Moment {
    main_device(tracker).worst.unwrap()
}

fn names(rows: &[ScopeRow]) -> Vec<&str> {
    rows.iter().map(|row| row.scope.as_str()).collect()
}

fn forward(work: impl FnOnce() -> Done) -> Done {
    step(|| phase(Phase::Forward, work))
}

#[test]
fn a_spike_in_the_middle_stays_with_its_rows_and_tags() {
    let (fake, tracker) = tracked();
    let _attached = tracker.attach();
    let mut weights = ModelData::new(GPU, Kind::Parameters);
    weights.allocate(100, || fake.allocate(100)).unwrap();
    for number in 0..500 {
        let work = || {
            tag("tokens", number * 2);
            scope("short", || fake.spike(10))?;
            (300..301)
                .filter(|&at| at == number)
                .try_for_each(|_| scope("long", || fake.spike(6500)))
        };
        forward(work).unwrap();
    }
    let worst = worst(&tracker);
    assert_eq!(
        (worst.allocated, worst.model.total(), worst.step),
        (6600, 100, Some(300))
    );
    assert_eq!(
        (worst.location.scope.as_str(), worst.location.phase),
        ("long", Phase::Forward)
    );
    assert_eq!(names(&worst.scopes), ["short", "long"]);
    assert_eq!(worst.tags["tokens"], "600");
    assert_eq!(worst.origins.unwrap()[Origin::Forward], 6500);
    assert!(
        worst.scopes[1]
            .source
            .as_ref()
            .unwrap()
            .contains("the_peak_is_the_runs.rs:")
    );
    assert_eq!(main_device(&tracker).last_step.unwrap().peak, 110);
}

#[test]
fn loading_evaluation_and_the_time_between_steps_count() {
    let (fake, tracker) = tracked();
    let _attached = tracker.attach();
    let place = || {
        let worst = worst(&tracker);
        (
            worst.allocated,
            worst.step,
            worst.steps_before,
            worst.location.scope,
        )
    };
    let train = || forward(|| fake.spike(5)).unwrap();
    scope("load", || fake.spike(50)).unwrap();
    train();
    assert_eq!(place(), (50, None, 0, "load".into()));
    phase(Phase::Eval, || scope("generate", || fake.spike(60))).unwrap();
    assert_eq!(place(), (60, None, 1, "generate".into()));
    train();
    assert_eq!(worst(&tracker).origins.unwrap()[Origin::Eval], 60);
    fake.spike(70).unwrap();
    train();
    assert_eq!(place(), (70, None, 2, String::new()));
    assert_eq!(worst(&tracker).unscoped[0].growth, 70);
    let phases = main_device(&tracker).lifetime_phases;
    let peaks: Vec<_> = phases.iter().map(|row| (row.phase, row.peak)).collect();
    assert_eq!(
        peaks,
        [(Phase::Forward, 5), (Phase::Eval, 60), (Phase::Other, 70)]
    );
}

#[test]
fn tags_are_bounded_and_last_for_one_step() {
    let (fake, tracker) = tracked();
    let _attached = tracker.attach();
    tag("before", "x".repeat(1000));
    step(|| {
        (0..20).for_each(|key| tag(&key.to_string(), key));
        fake.spike(5)
    })
    .unwrap();
    let tags = worst(&tracker).tags;
    assert_eq!((tags.len(), tags["before"].len()), (16, 256));
    assert_eq!(problems(&tracker), [("tags".into(), 5)]);
    step(|| fake.spike(9)).unwrap();
    assert!(worst(&tracker).tags.is_empty());
}

#[test]
fn a_failure_in_the_first_step_shows_the_layers_and_what_the_failing_one_held() {
    let (fake, tracker) = tracked();
    let job = || {
        forward(|| {
            tag("batch", 64);
            scope("a", || fake.spike(9000).and(fake.allocate(300)))?;
            scope("b", || fake.allocate(200))?;
            // The scope's locals are gone by the time that the error leaves it.
            scope("c", || {
                fake.spike(50)
                    .and(Err(format!("{OOM}: Tried to allocate 2.00 GiB")))
            })
        })
    };
    tracker.run(job).unwrap_err();
    let (status, device) = (tracker.status(), main_device(&tracker));
    let (exit, failure) = (status.exit.unwrap(), device.failure.unwrap());
    assert_eq!(
        (exit.requested_bytes, exit.tags["batch"].as_str()),
        (Some(2 << 30), "64")
    );
    assert_eq!(
        (failure.reason, failure.moment.step),
        (ExitReason::OutOfMemory, Some(0))
    );
    assert_eq!(
        (device.allocated, failure.moment.allocated),
        (Some(550), 550)
    );
    let rows = failure
        .moment
        .scopes
        .iter()
        .map(|row| (row.scope.as_str(), row.retained, row.open));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [("a", 300, false), ("b", 200, false), ("c", 50, true)]
    );
    assert_eq!(
        (status.steps, status.failed_steps, device.lifetime_peak),
        (0, 1, Some(9000))
    );
}

#[test]
fn a_reading_by_someone_else_doesnt_lower_a_failures_figure() {
    let (fake, tracker) = tracked();
    let job = || {
        step(|| {
            fake.spike(70)?;
            tracker.status();
            fake.allocate(CAPACITY + 1)
        })
    };
    tracker.run(job).unwrap_err();
    assert_eq!(main_device(&tracker).allocated, Some(70));
}

#[test]
fn memory_in_no_scope_has_a_row_and_a_parent_has_its_own_share() {
    let (fake, tracker) = tracked();
    let _attached = tracker.attach();
    forward(|| {
        scope("block", || {
            fake.allocate(1)?;
            scope("attn", || fake.spike(40).and(fake.allocate(4)))?;
            fake.spike(2)
        })?;
        fake.spike(28).and(fake.allocate(3))
    })
    .unwrap();
    let device = main_device(&tracker);
    let block = device.scope("block", Phase::Forward).unwrap();
    assert_eq!(
        (block.growth, block.retained, block.own_share()),
        (41, 5, (3, 1))
    );
    let [loss] = &device.unscoped[..] else {
        panic!("{:?}", device.unscoped)
    };
    assert_eq!(
        (loss.phase, loss.growth, loss.retained),
        (Phase::Forward, 28, 3)
    );
}

#[test]
fn a_scope_that_keeps_memory_has_a_row_among_larger_temporaries() {
    let (fake, tracker) = tracked();
    let _attached = tracker.attach();
    forward(|| {
        (0..300).try_for_each(|layer| scope(&format!("blocks.{layer}"), || fake.spike(100)))?;
        scope("log_loss", || fake.allocate(50))
    })
    .unwrap();
    let device = main_device(&tracker);
    assert_eq!((device.scopes.len(), device.scopes_omitted), (200, 101));
    assert!(device.scope("log_loss", Phase::Forward).is_some());
}

#[test]
fn rows_outside_steps_dont_crowd_out_the_steps() {
    let fake = Fake::default();
    let tracker = fake.builder().scope_rows(4).build();
    let _attached = tracker.attach();
    let train = || {
        forward(|| {
            ["a", "b"]
                .iter()
                .try_for_each(|name| scope(name, || fake.spike(10)))
        })
    };
    for round in 0..300 {
        phase(Phase::Eval, || {
            scope(&format!("eval-{round}"), || fake.spike(20))
        })
        .unwrap();
        train().unwrap();
    }
    assert_eq!(names(&main_device(&tracker).scopes), ["a", "b", "eval-299"]);
    for round in 0..300 {
        scope(&format!("checkpoint-{round}"), || fake.spike(30)).unwrap();
        train().unwrap();
    }
    assert_eq!(names(&main_device(&tracker).scopes)[..2], ["a", "b"]);
}

#[test]
fn the_gauges_follow_a_long_allocation_of_model_data() {
    let (fake, tracker) = tracked();
    let _attached = tracker.attach();
    fake.allocate(7).unwrap();
    let load = || {
        fake.allocate(400)
            .map(|()| main_device(&tracker))
            .and_then(|halfway| fake.allocate(600).map(|()| halfway))
    };
    let halfway = ModelData::new(GPU, Kind::Parameters)
        .allocate(1000, load)
        .unwrap();
    assert_eq!(
        (halfway.model[Kind::Parameters], halfway.non_model()),
        (400, Some(7))
    );
}

#[test]
fn without_events_origins_are_estimated_from_the_phases() {
    let (fake, tracker) = tracked();
    let _attached = tracker.attach();
    fake.allocate(100).unwrap();
    step(|| fake.allocate(20)).unwrap();
    step(|| {
        phase(Phase::Forward, || fake.allocate(300))?;
        phase(Phase::Backward, || fake.spike(50))
    })
    .unwrap();
    let worst = worst(&tracker);
    let origins: Vec<_> = worst
        .origins
        .unwrap()
        .iter()
        .filter(|part| part.1 > 0)
        .collect();
    use Origin::*;
    assert_eq!(
        origins,
        [(Setup, 100), (Forward, 300), (Backward, 50), (Earlier, 20)]
    );
    assert!(worst.origins_estimated);
}

#[test]
fn what_an_error_frees_on_its_way_out_is_in_no_row() {
    let (fake, tracker) = tracked();
    let layers = || scope("a", || fake.allocate(900)).and(scope("b", || Done::Err(OOM.into())));
    tracker
        .run(|| forward(|| layers().inspect_err(|_| fake.free(900))))
        .unwrap_err();
    assert_eq!(worst(&tracker).unscoped, []);
}

#[test]
fn a_peak_in_an_evaluation_that_fails_keeps_its_rows() {
    let (fake, tracker) = tracked();
    let generate = || scope("generate", || fake.spike(500).and(Done::Err(OOM.into())));
    tracker.run(|| phase(Phase::Eval, generate)).unwrap_err();
    assert_eq!(names(&worst(&tracker).scopes), ["generate"]);
    assert_eq!(main_device(&tracker).scopes, []);
}

#[test]
fn of_equal_peaks_the_one_with_more_known_model_data_is_kept() {
    let (fake, tracker) = tracked();
    let _attached = tracker.attach();
    fake.allocate(100).unwrap();
    highwater::step(|| fake.spike(50)).unwrap();
    let mut state = ModelData::new(GPU, Kind::Optimizer);
    state.add(100);
    (0..2).for_each(|_| highwater::step(|| fake.spike(50)).unwrap());
    let worst = main_device(&tracker).worst.unwrap();
    assert_eq!((worst.step, worst.model.total()), (Some(1), 100));
}
