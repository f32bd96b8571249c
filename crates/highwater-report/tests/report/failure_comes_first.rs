//! A failed run leads with its failure, and with the figures of that moment.

use crate::runs::{as_both_files, out_of_memory_in_step_0};
use crate::*;

#[test]
fn a_failure_in_the_first_step_shows_the_layers_that_were_done() {
    for file in as_both_files(&out_of_memory_in_step_0()) {
        let shown = print("show", &file);
        assert!(shown.starts_with("Ended   out of memory in forward blocks.2.attn, step 0\n"));
        assert_in_order(
            &shown,
            &[
                "It asked for 300 MiB at src/model.rs:80, with 900 MiB allocated.",
                "tokens=4096",
                "Use a smaller batch.",
                "Memory at the failure, 900 MiB",
                "750 MiB    from forward",
                "Scopes up to the failure in step 0",
                "+300 MiB     410 MiB  forward    blocks.0\n",
                "+300 MiB     410 MiB  forward    blocks.1\n",
                "blocks.2  (open)\n",
                "blocks.2.norm\n",
                "+140 MiB     240 MiB  forward    blocks.2.attn  (open)\n",
            ],
        );
        assert!(!shown.contains("last reading"), "{shown}");
        let summary = json("show --json", &file);
        for ending in ["exit", "failure"] {
            assert_eq!(summary[ending]["requested_bytes"], 300 * MIB);
        }
        let page = print("html -o -", &file);
        assert!(words_of(&page).starts_with("Out of memory in forward blocks.2.attn step 0"));
        assert_has(
            &page,
            &[r#"<code class="marked"><span class="muted">blocks.2</span>.attn</code>"#],
        );
    }
}

#[test]
fn a_step_that_was_aborted_is_rebuilt_from_its_events() {
    let mut file = Vec::new();
    let mut t = Trainer::new(&mut file, "gpt");
    t.transformer_step(4, MIB, |t| t.mute = true);
    t.mute = false;
    let location = build!(Location {
        scope: "blocks.1.mlp".into(),
        phase: Phase::Forward
    });
    let reason = ExitReason::OutOfMemory;
    t.write(recording::Event::End(build!(Exit {
        reason,
        step: Some(0),
        location: Some(location)
    })));
    assert_in_order(
        &print("show", &file),
        &[
            "at the failure, 152 MiB",
            "+24.0 MiB",
            "blocks.0\n",
            "blocks.1  (open)",
            "mlp  (open)",
        ],
    );
}

#[test]
fn a_failed_scope_has_the_figures_from_before_its_locals_were_dropped() {
    let file = record(|t| {
        t.step(|t| {
            t.scope("block", |t| {
                t.scope("attn", |t| {
                    t.temporary(100 * MIB);
                    t.run_out_of_memory();
                })
            })
        })
    });
    let open = "+100 MiB     100 MiB  other      block";
    let parts = [
        "at the failure, 100 MiB",
        open,
        "(open)",
        open,
        ".attn  (open)",
    ];
    assert_in_order(&print("show", &file), &parts);
}

#[test]
fn a_workers_out_of_memory_error_is_told_beside_the_error_that_followed() {
    let mut status = out_of_memory_in_step_0();
    status.exit.as_mut().unwrap().reason = ExitReason::Error;
    let device = &mut status.devices[0];
    device.failure.as_mut().unwrap().reason = ExitReason::Error;
    let location = build!(Location {
        scope: "load".into()
    });
    device.last_oom = Some(build!(OutOfMemory { location }));
    let lines = [
        "Ended   error in forward",
        "Failed  out of memory in load\n",
    ];
    assert_in_order(&print("show", &status.to_json()), &lines);
}

#[test]
fn after_a_kill_the_older_figures_are_said_to_be_older() {
    let mut status = out_of_memory_in_step_0();
    status.exit.as_mut().unwrap().reason = ExitReason::Killed;
    let failure = status.devices[0].failure.as_mut().unwrap();
    (failure.reason, failure.details_age) = (ExitReason::Killed, Some(1.0));
    failure.moment.allocated = 990 * MIB;
    assert_in_order(
        &print("show", &status.to_json()),
        &[
            "Peak    990 MiB",
            "90.0 MiB    of unknown origin",
            "up to 1.00 s older",
        ],
    );
}

#[test]
fn the_device_that_ran_out_is_shown_first() {
    let mut status = out_of_memory_in_step_0();
    status.devices[0].device = DeviceId::Cuda(1);
    status.devices[0].last_oom = Some(OutOfMemory::default());
    let main = build!(DeviceStatus {
        device: DeviceId::Cuda(0),
        lifetime_peak: Some(MIB)
    });
    status.devices.insert(0, main);
    let shown = print("show", &status.to_json());
    assert_has(
        &shown,
        &[
            "Peak    900 MiB",
            "cuda:0 peaked at 1.00 MiB: see --device cuda:0",
        ],
    );
}

#[test]
fn chunks_that_were_dropped_are_not_called_zero_chunks() {
    let mut status = dead("attn");
    status.chunks = Some(ChunkStatus::default());
    let page = words_of(&print("html -o -", &status.to_json()));
    assert!(
        page.contains("had dropped its chunks") && !page.contains("0 chunks"),
        "{page}"
    );
}
