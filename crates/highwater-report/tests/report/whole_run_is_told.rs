//! The peak is the run's worst moment, and its rows blame the right scope.

use crate::runs::{as_both_files, leaking, row};
use crate::*;

#[test]
fn the_peak_is_the_worst_moment_with_its_rows_and_tags() {
    for (file, kind) in as_both_files(&leaking())
        .into_iter()
        .zip(["finished", "recorded"])
    {
        assert_in_order(
            &print("show", &file),
            &[
                "Peak    900 MiB in forward long, step 300",
                "tokens=4096",
                &format!("the last {kind} step peaked at"),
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
fn loading_on_the_host_and_a_long_evaluation_need_no_warning() {
    use recording::{Device, Event};
    let file = record(|t| {
        t.scope("load", |t| t.temporary(MIB));
        t.write(Event::Device(build!(Device {
            device: DeviceId::Cuda(1)
        })));
        t.transformer_step(4, MIB, |_| {});
        t.write(Event::OmittedOutside(7));
        t.phase(Phase::Eval, |t| t.temporary(900 * MIB));
    });
    assert!(!print("show", &file).contains("Note"));
    let page = words_of(&print("html -o -", &file));
    assert_in_order(
        &page,
        &[
            "Memory after step 0",
            "leaves out 7 events",
            "Memory over step 0",
        ],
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
