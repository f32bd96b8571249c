//! The peak is the run's worst moment, and a failed run leads with its failure.

use crate::runs::{as_both_files, leaking, out_of_memory_in_step_0, row};
use crate::*;

#[test]
fn the_peak_is_the_worst_moment_with_its_rows_and_tags() {
    for file in as_both_files(&leaking()) {
        assert_in_order(
            &print("show", &file),
            &[
                "Peak    900 MiB in forward long, step 300",
                "tokens=4096",
                "the last finished step peaked at",
                "800 MiB  non-model data",
                "50.0 MiB    from setup",
                "750 MiB    from forward",
                "grew most in step 300",
                "640 MiB         0 B     740 MiB  forward    long",
            ],
        );
        let summary = json("show --json", &file);
        let (peak, origins) = (
            &summary["peak"],
            summary["peak"]["origins"].as_object().unwrap(),
        );
        assert_eq!([&peak["bytes"], &summary["highest_bytes"]], [900 * MIB; 2]);
        assert_eq!([&peak["step"], &summary["step"]], [300; 2]);
        assert_eq!(peak["tags"]["tokens"], "4096");
        assert_eq!((origins.len(), &origins["eval"]), (8, &0.into()));
        assert_eq!(
            origins.values().filter_map(Value::as_u64).sum::<u64>(),
            800 * MIB
        );
        let page = words_of(&print("html -o -", &file));
        assert_has(
            &page,
            &[
                "Peak 900 MiB in forward long step 300",
                "from forward 750 MiB",
            ],
        );
    }
}

#[test]
fn a_status_of_the_first_release_has_its_lifetime_peak() {
    let sample = include_bytes!("../../../highwater-status/tests/samples/status-v1.json");
    let summary = json("show --json", sample);
    assert_eq!(
        [
            &summary["peak"]["bytes"],
            &summary["latest_step"]["peak"]["bytes"]
        ],
        [9500, 9000]
    );
    assert_eq!(
        [&summary["peak"]["parts"], &summary["peak"]["step"]],
        [&Value::Null; 2]
    );
    assert_eq!(
        (&summary["step"], &summary["findings"]),
        (&12.into(), &Value::Array(vec![]))
    );
    assert_in_order(
        &print("show", sample),
        &[
            "Peak    9.28 KiB (59% of 15.6 KiB)",
            "peaked at 8.79 KiB in backward blocks.0.attn, step 12",
            "only the size of the run's peak",
            "The peak in step 12 was made of",
        ],
    );
}

#[test]
fn a_peak_outside_steps_is_placed_between_them() {
    let of = |spike_before| {
        record(|t| {
            for step in 0..4 {
                if step == spike_before {
                    t.phase(Phase::Eval, |t| {
                        t.scope("generate", |t| t.temporary(900 * MIB))
                    });
                }
                t.transformer_step(4, MIB, |_| {});
            }
        })
    };
    assert_has(
        &print("show", &of(0)),
        &["900 MiB in eval generate, before the first step"],
    );
    let file = of(3);
    assert_in_order(
        &print("show", &file),
        &[
            "1020 MiB in eval generate, after step 2",
            "grew most after step 2",
            "grew most in step 3",
        ],
    );
    assert_eq!(json("show --json", &file)["peak"]["step"], Value::Null);
    assert_has(
        &print("html -o -", &file),
        &["Memory after step 2<", "Memory over step 3<"],
    );
}

#[test]
fn a_scope_around_whole_steps_does_not_take_their_peak() {
    let file = record(|t| t.scope("epoch", |t| t.transformer_step(4, MIB, |_| {})));
    assert_has(
        &print("show", &file),
        &["Peak    336 MiB in optimizer, step 0"],
    );
}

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
                "blocks.2.norm\n",
                "blocks.2  (open)\n",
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
        assert_has(&page, &[r#"<code class="marked" title="blocks.2.attn">"#]);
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
fn memory_in_no_scope_has_a_row_and_parents_make_room_for_children() {
    let file = record(|t| {
        t.step(|t| {
            t.phase(Phase::Forward, |t| {
                t.scope("model", |t| {
                    t.scope("attn", |t| t.allocate(5 * MIB));
                    t.temporary(MIB);
                    t.scope("mlp", |t| t.allocate(4 * MIB));
                });
                t.temporary(28 * MIB);
            })
        })
    });
    assert_in_order(
        &print("show --top 4", &file),
        &[
            "scope\n    28.0 MiB         0 B    37.0 MiB  forward    (no scope)\n",
            "5.00 MiB   +5.00 MiB    5.00 MiB  forward    model.attn\n",
            "model.mlp\n",
            "1.00 MiB         0 B    9.00 MiB  forward    model  (with its children 9.00 MiB, +9.00 MiB)",
        ],
    );
}

#[test]
fn alike_layers_share_a_row_and_a_bystander_comes_last() {
    let mut status = leaking();
    let mut rows: Vec<_> = (0..12)
        .map(|n| row(&format!("blocks.{n}"), 50, 0))
        .collect();
    let mut loader = row("load_batch", 700, 0);
    (loader.phase, loader.estimate) = (Phase::Other, true);
    rows.extend([loader, row("head", 20, 0)]);
    status.devices[0].worst = Some(runs::moment(900, 300, "blocks.7", rows));
    assert_in_order(
        &print("show --top 3", &status.to_json()),
        &[
            "blocks.7  (and 11 more alike)\n",
            "head\n",
            "load_batch  (estimate)\n",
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
fn with_no_argument_the_latest_run_is_shown() {
    // These are dated after any real run that the machine's status directory may hold.
    let [older, newer] = [("older", 1e11), ("newer", 2e11)].map(|(name, at)| {
        let mut status = dead(name);
        status.written_at = at;
        status.to_json()
    });
    let files: [(&str, &[u8]); 4] = [
        ("state/highwater/a/status.json", &newer),
        ("state/highwater/a/lock", b""),
        ("state/highwater/b/status.json", &older),
        ("state/highwater/b/lock", b""),
    ];
    assert_has(
        &report("show", &files).out,
        &["Run     newer", "state/highwater/a\n"],
    );
}

#[test]
fn a_page_names_its_trainer_and_date_and_a_copy_says_what_it_cannot_know() {
    let mut status = status("gpt");
    (status.trainer, status.pid) = ("0a1b2c3d".into(), 4242);
    (status.started_at, status.written_at) = (1_798_000_000.0, 1_798_000_060.0);
    for command in ["show", "html -o -"] {
        assert_has(
            &print(command, &status.to_json()),
            &[
                "0a1b2c3d, pid 4242 on gpt, started 2026-12-23 04:26:40 UTC",
                "(2026-12-23 04:27:40 UTC). The job may have been killed since",
            ],
        );
    }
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
