//! What a reader makes of a dead trainer's status and `last.bin`.

use highwater_status::last_state::{LastStateWriter, PackedPath, Place, describe_death};
use highwater_status::{
    DeviceId, DeviceStatus, ExitReason, Failure, Kind, ModelBytes, Moment, Phase, ScopeRow, Status,
    build,
};

fn model(kind: Kind, bytes: u64) -> ModelBytes {
    let mut model = ModelBytes::default();
    model[kind] = bytes;
    model
}

/// A status from the backward pass of step 3.
fn status() -> Status {
    let moment = build!(Moment {
        allocated: 500,
        model: model(Kind::Gradients, 100),
        step: Some(3),
        steps_before: 3,
        scopes: vec![ScopeRow::default()],
    });
    let device = build!(DeviceStatus {
        device: DeviceId::Cpu,
        allocated: Some(500),
        model: moment.model,
        lifetime_peak: Some(500),
        worst: Some(moment.clone()),
        in_progress: Some(moment),
    });
    build!(Status {
        steps: 3,
        written_at: 50.0,
        devices: vec![device]
    })
}

fn place(path: &PackedPath, phase: Phase, step: Option<u64>, is_training: bool) -> Place<'_> {
    Place {
        path: Some(path),
        phase,
        step,
        is_training,
    }
}

/// A trainer that holds 300 bytes in `attn`.
fn trainer_in_step(step: u64) -> LastStateWriter {
    let writer = LastStateWriter::new().unwrap();
    writer.set_steps(step, 0);
    writer.set_level(0, DeviceId::Cpu, 300, &model(Kind::Parameters, 40));
    writer.set_open(
        1,
        Some(place(
            &PackedPath::new("attn"),
            Phase::Forward,
            Some(step),
            true,
        )),
    );
    writer
}

fn killed(mut status: Status, writer: &LastStateWriter) -> Status {
    describe_death(&mut status, Some(writer.read()));
    status
}

#[test]
fn the_total_the_kinds_the_steps_and_the_peak_are_all_from_the_last_boundary() {
    let (writer, path) = (trainer_in_step(20), "p".repeat(480));
    let at_peak = model(Kind::Optimizer, 7);
    let packed = PackedPath::new(&path);
    writer.set_peak(
        0,
        900,
        &at_peak,
        12,
        place(&packed, Phase::Eval, None, true),
    );
    let status = killed(status(), &writer);
    let device = &status.devices[0];
    assert_eq!((status.steps, status.exit.unwrap().step), (20, Some(20)));
    assert_eq!(
        (device.allocated, device.model),
        (Some(300), model(Kind::Parameters, 40))
    );

    let worst = device.worst.as_ref().unwrap();
    assert_eq!(
        (worst.allocated, worst.model, device.lifetime_peak),
        (900, at_peak, Some(900))
    );
    assert_eq!((worst.step, worst.steps_before), (None, 12));
    assert_eq!(
        (&worst.location.scope, worst.location.phase),
        (&path, Phase::Eval)
    );
    // The rows of step 3 say nothing about step 20.
    let failure = device.failure.as_ref().unwrap();
    assert_eq!(
        (failure.reason, failure.moment.allocated),
        (ExitReason::Killed, 300)
    );
    assert!(failure.moment.scopes.is_empty() && worst.scopes.is_empty());
}

#[test]
fn the_rows_of_the_same_step_stay_and_are_dated() {
    let writer = trainer_in_step(3);
    // The statuses of the last four seconds could not be written.
    writer.set_status_time(54.0);
    let dead = killed(status(), &writer);
    let failure = dead.devices[0].failure.as_ref().unwrap();
    assert_eq!(
        (failure.moment.allocated, failure.moment.scopes.len()),
        (300, 1)
    );
    assert_eq!((failure.at, failure.details_age), (54.0, Some(5.0)));
    assert_eq!(dead.devices[0].worst, status().devices[0].worst);
}

#[test]
fn the_training_loop_is_named_before_a_waiting_loader() {
    let (loader, own) = (PackedPath::new("load_batch"), PackedPath::new("save"));
    let none = PackedPath::default();
    for (path, phase, scope) in [(&none, Phase::Eval, ""), (&own, Phase::Other, "save")] {
        let writer = LastStateWriter::new().unwrap();
        writer.set_open(0, Some(place(&loader, Phase::Other, None, false)));
        writer.set_open(1, Some(place(path, phase, None, true)));
        let at = killed(status(), &writer).exit.unwrap().location.unwrap();
        assert_eq!((at.scope.as_str(), at.phase), (scope, phase));
    }
}

#[test]
fn a_refusal_is_the_cause_unless_the_trainer_lived_on() {
    for thread in [Some(1), None] {
        let writer = trainer_in_step(3);
        writer.set_refused(thread, 1 << 40, 49.5);
        let mut told = status();
        told.devices[0].failure = Some(build!(Failure {
            reason: ExitReason::OutOfMemory,
            at: 50.0,
            requested_bytes: Some(1 << 40),
            source: Some("src/main.rs:9".into()),
        }));
        let dead = killed(told, &writer);
        let (exit, device) = (dead.exit.unwrap(), &dead.devices[0]);
        assert_eq!(
            (exit.reason, exit.requested_bytes),
            (ExitReason::OutOfMemory, Some(1 << 40))
        );
        assert!(device.failure.as_ref().unwrap().source.is_some());
        assert_eq!(
            device.last_oom.as_ref().unwrap().requested_bytes,
            Some(1 << 40)
        );

        writer.set_status_time(60.0);
        let exit = killed(status(), &writer).exit.unwrap();
        assert_eq!(
            (exit.reason, exit.requested_bytes),
            (ExitReason::Killed, None)
        );
    }
}
