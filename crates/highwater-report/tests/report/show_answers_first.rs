use crate::*;

fn first_line(file: &[u8]) -> String {
    print("show", file).lines().next().unwrap().into()
}

fn out_of_memory() -> Vec<u8> {
    transformer(|t, step| {
        if step == 3 {
            t.run_out_of_memory()
        }
    })
}

#[test]
fn a_steady_run_shows_its_last_step() {
    assert_has(
        &print("show", &clean()),
        &[
            "Peak    336 MiB in optimizer, step 4 (0.4% of 80.0 GiB)\nEnded   finished\n",
            "40.0 MiB  gradients",
            "80.0 MiB  optimizer state",
            "176 MiB  non-model data     52%",
            "4 chunks, 128 MiB in all; moved 1.25 GiB (16 µs) to the device",
        ],
    );
}

#[test]
fn the_first_line_names_a_spike() {
    let file = transformer(|t, step| {
        if step == 2 {
            t.temporary(344 * MIB)
        }
    });
    assert_has(
        &first_line(&file),
        &["512 MiB in forward blocks.1.mlp, step 2"],
    );
    assert_has(
        &print("show --step 4", &file),
        &["336 MiB in optimizer", "higher in step 2: 512 MiB"],
    );
    assert_has(
        &print("html -o -", &file),
        &["peak 512 MiB · forward blocks.1.mlp"],
    );
}

#[test]
fn the_first_line_names_where_memory_ran_out() {
    let file = out_of_memory();
    assert_eq!(
        first_line(&file),
        "Ended   out of memory in forward blocks.1.mlp, step 3"
    );
    assert_has(
        &print("html -o -", &file),
        &["Memory over step 2<", "step 3, which failed"],
    );
}

#[test]
fn a_failure_that_the_job_survived_is_named() {
    let file = record(|t| {
        t.transformer_step(4, MIB, |t| t.run_out_of_memory());
        t.failure = None;
    });
    let expected = "Ended   finished\nFailed  out of memory in forward blocks.1.mlp, step 0";
    assert_has(&print("show", &file), &[expected]);
}

#[test]
fn a_failure_keeps_its_place_through_a_guard_that_did_not_see_it() {
    let file = record(|t| {
        t.step(|t| {
            let mut failure = None;
            t.scope("guard", |t| {
                t.scope("attn", |t| t.run_out_of_memory());
                failure = t.failure.take();
            });
            t.failure = failure;
        })
    });
    assert_eq!(json("show --json", &file)["failure"]["scope"], "guard.attn");
}

#[test]
fn figures_of_two_devices_are_never_mixed() {
    let file = record(|t| {
        t.step(|t| t.temporary(9 * MIB));
        t.write(recording::Event::Device(build!(recording::Device {
            device: DeviceId::Cuda(1)
        })));
        t.step(|t| t.temporary(MIB));
    });
    assert_has(
        &print("show", &file),
        &[
            "Peak    1.00 MiB in step 1",
            "before cuda:1 was used are left out",
        ],
    );
}

#[test]
fn a_leak_is_pointed_out() {
    let leaking = print("show", &transformer(|t, _| t.allocate(MIB)));
    assert_has(&leaking, &["each step ends 1.00 MiB higher"]);
    assert!(!print("show", &clean()).contains("Leak"));
}

#[test]
fn a_peak_among_dropped_events_keeps_its_size_and_claims_no_parts() {
    let file = record(|t| {
        t.step(|t| {
            t.scope("outer", |t| {
                t.mute = true;
                t.scope("lost", |t| t.temporary(9 * MIB));
                t.mute = false;
                t.write(recording::Event::Dropped(2));
            })
        });
    });
    let summary = json("show --json", &file);
    assert_eq!(summary["peak"]["bytes"], 9 * MIB);
    assert_eq!(summary["peak"]["scope"], "outer");
    assert_eq!(summary["peak"]["parts"], Value::Null);
    assert_has(&print("show", &file), &["dropped 2 events"]);
}

#[test]
fn a_failed_step_that_lost_its_beginning_is_still_a_step() {
    let file = record(|t| {
        t.step(|_| {});
        t.mute = true;
        t.step(|t| {
            t.mute = false;
            t.write(recording::Event::Dropped(1));
            t.scope("head", |t| {
                t.allocate(3 * MIB);
                t.run_out_of_memory();
            });
        });
    });
    assert_has(
        &print("show", &file),
        &[
            "3.00 MiB in head, step 1",
            "3.00 MiB  other",
            "didn't finish",
        ],
    );
}

#[test]
fn a_peak_goes_to_the_thread_that_opened_the_step() {
    use recording::{Enter, Event, Name};
    let file = record(|t| {
        t.step(|t| {
            t.scope("main", |t| {
                t.write(Event::Name(build!(Name {
                    id: 9,
                    path: "loader".into()
                })));
                t.write(Event::Enter(build!(Enter {
                    thread: 1,
                    scope: Some(9)
                })));
                t.temporary(3 * MIB);
            })
        })
    });
    assert_has(&first_line(&file), &["3.00 MiB in main"]);
}

#[test]
fn traffic_is_what_was_copied() {
    use recording::{Chunk, ChunkOp, Event};
    let moved = build!(Chunk {
        op: ChunkOp::Move,
        place: Place::Host,
        bytes: 100,
        copied: Some(60)
    });
    let file = record(|t| t.step(|t| t.write(Event::Chunk(moved))));
    assert_eq!(json("show --json", &file)["chunks"]["to_host"]["bytes"], 60);
}

#[test]
fn a_status_shows_its_last_step_and_its_end() {
    assert_has(
        &print("show", &dead("attn").to_json()),
        &[
            "Ended   out of memory in backward attn, step 6: attn\n",
            "Peak    400 MiB in backward attn, step 5 (40% of 1000 MiB)",
            "The last reading, 130 MiB",
            "77.0 MiB        -5 B     400 MiB  backward   attn",
        ],
    );
}

#[test]
fn a_killed_trainer_is_known_by_its_folder() {
    let status = status("attn").to_json();
    let files = [("dir/a/status.json", &status[..]), ("dir/a/lock", b"")];
    for path in ["dir", "dir/a", "dir/a/", "dir/a/status.json"] {
        assert_has(
            &report(&format!("show {path}"), &files).out,
            &["Ended   killed"],
        );
    }
    let without_lock = report("show dir/a", &files[..1]);
    assert_has(&without_lock.out, &["Ended   not yet"]);
}

#[test]
fn a_status_gives_each_of_its_devices() {
    let mut status = status("attn");
    status.devices.push(build!(DeviceStatus {
        allocated: Some(7 * MIB)
    }));
    assert_has(
        &print("show --device CPU", &status.to_json()),
        &["The last reading, 7.00 MiB"],
    );
}

#[test]
fn a_workers_scope_from_before_the_step_takes_no_peak() {
    let file = transformer(|t, step| {
        t.temporary(if step == 2 { 344 * MIB } else { 0 });
        t.end_prefetch(if step >= 2 { 512 * MIB } else { 0 });
    });
    let shown = print("show", &file);
    assert_has(&shown, &["512 MiB in forward blocks.1.mlp, step 2"]);
    assert_eq!(
        json("show --json", &file)["steps"][3]["peak_bytes"],
        336 * MIB
    );
}

#[test]
fn a_status_does_not_put_an_evaluation_in_its_last_step() {
    let mut status = status("a");
    let phase = Phase::Eval;
    status.devices[0].phases.push(build!(PhasePeak { phase }));
    let shown = print("show", &status.to_json());
    assert_has(&shown, &["phases in step 5 and the last evaluation"]);
}
