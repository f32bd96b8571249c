//! Made-up runs whose trainers tell of their worst moment, their failure and their findings.

use crate::*;
use highwater_status::recording::{Event, Totals};

pub fn row(scope: &str, growth: u64, retained: i64) -> ScopeRow {
    build!(ScopeRow {
        scope: scope.into(),
        phase: Phase::Forward,
        depth: scope.matches('.').count().saturating_sub(1) as u32,
        peak: (100 + growth) * MIB,
        growth: growth * MIB,
        retained: retained * MIB as i64,
    })
}

/// A moment in forward, with 100 MiB of parameters, 50 MiB from setup and the rest from forward.
pub fn moment(size: u64, step: u64, scope: &str, scopes: Vec<ScopeRow>) -> Moment {
    let (mut model, mut origins) = (ModelBytes::default(), OriginBytes::default());
    model[Kind::Parameters] = 100 * MIB;
    origins[Origin::Setup] = 50 * MIB;
    origins[Origin::Forward] = (size - 150) * MIB;
    let phase = Phase::Forward;
    build!(Moment {
        allocated: size * MIB,
        model,
        origins: Some(origins),
        step: Some(step),
        steps_before: step,
        location: build!(Location {
            scope: scope.into(),
            phase
        }),
        tags: [("tokens".into(), "4096".into())].into(),
        phases: vec![build!(PhasePeak {
            phase,
            peak: size * MIB
        })],
        scopes,
    })
}

/// A run of 500 steps. It peaked at 900 MiB in step 300, and its steps now peak at 400 MiB.
pub fn leaking() -> Status {
    let mut status = status("attn");
    status.steps = 500;
    status
        .recent_steps
        .iter_mut()
        .for_each(|step| step.step += 494);
    let device = &mut status.devices[0];
    device.lifetime_peak = Some(900 * MIB);
    device.worst = Some(moment(900, 300, "long", vec![row("long", 640, 0)]));
    device.findings = vec![
        build!(Finding {
            kind: FindingKind::Leak,
            bytes: 70 * MIB,
            phase: Some(Phase::Other),
            source: Some("src/train.rs:63".into()),
            text: "+2.00 MiB a step, allocated between steps at src/train.rs:63.".into(),
            cure: "If these tensors hold a graph, detach() them.".into(),
            bytes_per_step: Some(2 * MIB),
        }),
        build!(Finding {
            kind: FindingKind::GraphKept,
            bytes: 290 * MIB,
            source: Some("src/train.rs:40".into()),
            text: "The loss is still alive in the optimizer.".into(),
            cure: "Drop it before the optimizer's step.".into(),
        }),
    ];
    status
}

/// A run that finished two layers of its first step, and ran out in the third one's attention.
pub fn out_of_memory_in_step_0() -> Status {
    let open = |mut row: ScopeRow| {
        row.open = true;
        row
    };
    let rows = vec![
        row("blocks.0", 310, 300),
        row("blocks.0.attn", 210, 200),
        row("blocks.1", 310, 300),
        row("blocks.1.attn", 210, 200),
        open(row("blocks.2", 150, 150)),
        row("blocks.2.norm", 10, 10),
        open(row("blocks.2.attn", 140, 140)),
    ];
    let moment = moment(900, 0, "blocks.2.attn", rows);
    let mut status = status("gpt");
    (status.steps, status.recent_steps, status.running) = (0, Vec::new(), None);
    status.exit = Some(build!(Exit {
        reason: ExitReason::OutOfMemory,
        location: Some(moment.location.clone()),
        step: Some(0),
        requested_bytes: Some(300 * MIB),
    }));
    let device = &mut status.devices[0];
    (device.last_step, device.phases, device.scopes) = (None, Vec::new(), Vec::new());
    (device.lifetime_peak, device.worst) = (Some(900 * MIB), Some(moment.clone()));
    device.failure = Some(build!(Failure {
        reason: ExitReason::OutOfMemory,
        requested_bytes: Some(300 * MIB),
        source: Some("src/model.rs:80".into()),
        moment,
    }));
    device.findings = vec![build!(Finding {
        kind: FindingKind::Activations,
        bytes: 750 * MIB,
        text: "Activations make 83% of the peak.".into(),
        cure: "Use a smaller batch.".into(),
    })];
    status
}

/// Writes into a recording what the trainer of `status` would write about its whole run.
pub fn write_account(t: &mut InMemory, status: &Status) {
    let device = status.devices[0].clone();
    let events = [
        device.worst.map(|worst| Event::Worst(worst.into())),
        device.failure.map(|failure| Event::Failure(failure.into())),
        Some(Event::Totals(
            build!(Totals {
                steps: status.steps,
                findings: device.findings
            })
            .into(),
        )),
    ];
    events
        .into_iter()
        .flatten()
        .for_each(|event| t.write(event));
}

/// The run of `status` as a status, and as a recording that holds the events of one other step.
pub fn as_both_files(status: &Status) -> [Vec<u8>; 2] {
    let mut recording = Vec::new();
    let mut t = Trainer::new(&mut recording, "gpt");
    if status.steps > 0 {
        t.transformer_step(4, MIB, |_| {});
    }
    write_account(&mut t, status);
    let finished = build!(Exit {
        reason: ExitReason::Finished
    });
    t.write(Event::End(status.exit.clone().unwrap_or(finished)));
    [status.to_json(), recording]
}
