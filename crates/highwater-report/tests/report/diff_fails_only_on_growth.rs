use crate::*;

#[track_caller]
fn diff(old: &[u8], new: &[u8], options: &str, code: i32) -> String {
    let outcome = report(
        format!("diff old new {options}").trim(),
        &[("old", old), ("new", new)],
    );
    assert_eq!(outcome.code, code, "{}{}", outcome.out, outcome.err);
    outcome.out + &outcome.err
}

fn with_scope(name: &'static str, bytes: u64) -> Vec<u8> {
    transformer(|t, _| t.scope(name, |t| t.temporary(bytes)))
}

#[test]
fn equal_and_smaller_runs_pass() {
    assert_has(&diff(&clean(), &clean(), "--max-growth 0", 0), &["PASS"]);
    diff(&transformer(|t, _| t.allocate(20 * MIB)), &clean(), "", 0);
}

#[test]
fn the_limit_is_exact() {
    let of = |bytes| record(|t| t.step(|t| t.temporary(bytes)));
    diff(&of(100 * MIB), &of(110 * MIB), "--max-growth 10%", 0);
    diff(&of(100 * MIB), &of(110 * MIB + 1), "--max-growth 10", 1);
}

#[test]
fn a_leak_fails_long_before_it_moves_the_peak() {
    let leak = transformer(|t, _| t.allocate(64 << 10));
    assert_has(
        &diff(&clean(), &leak, "--max-growth 50", 1),
        &["NEW leaks: each step ends 64.0 KiB"],
    );
    diff(&clean(), &leak, "--ignore-below 1mib", 0);
    diff(&leak, &leak, "", 0);
}

#[test]
fn a_leak_shows_in_a_status() {
    let mut leak = status("a");
    for step in &mut leak.recent_steps {
        step.end += step.step * MIB / 10;
    }
    assert_has(
        &diff(&status("a").to_json(), &leak.to_json(), "", 1),
        &["NEW leaks"],
    );
}

#[test]
fn noise_passes() {
    diff(
        &with_scope("tiny", 100),
        &with_scope("tiny", 900_000),
        "",
        0,
    );
    diff(&clean(), &transformer(|t, _| t.allocate(300)), "", 0);
    diff(
        &clean(),
        &transformer(|t, step| {
            if step == 0 {
                t.temporary(40 * MIB)
            }
        }),
        "",
        0,
    );
    diff(
        &clean(),
        &transformer(|t, step| {
            if step == 3 {
                t.allocate(MIB)
            }
        }),
        "",
        0,
    );
}

#[test]
fn a_run_of_one_step_meets_the_warm_up_of_the_other() {
    let of = |steps| {
        record(|t| {
            for step in 0..steps {
                t.transformer_step(4, MIB, |t| {
                    if step == 0 {
                        t.temporary(40 * MIB)
                    }
                });
            }
        })
    };
    diff(&of(5), &of(1), "", 0);
    diff(&clean(), &of(1), "", 1);
}

#[test]
fn a_scope_that_grew_under_the_peak_is_named() {
    let table = diff(
        &with_scope("x", 10 * MIB),
        &with_scope("x", 30 * MIB),
        "",
        1,
    );
    assert_has(
        &table,
        &["OVER    10.0 MiB    30.0 MiB   +20.0 MiB   +200.0%  growth in forward blocks.1.mlp.x"],
    );
}

#[test]
fn a_new_scope_counts_and_a_renamed_one_does_not() {
    let alone = |name| {
        record(|t| {
            t.step(|t| {
                t.scope("big", |t| t.temporary(100 * MIB));
                if let Some(name) = name {
                    t.scope(name, |t| t.temporary(50 * MIB));
                }
            })
        })
    };
    diff(&alone(None), &alone(Some("a")), "", 1);
    diff(&alone(Some("a")), &alone(Some("b")), "", 0);
}

#[test]
fn running_out_of_memory_fails() {
    let new = transformer(|t, _| t.run_out_of_memory());
    assert_has(
        &diff(&clean(), &new, "", 1),
        &["NEW ran out of memory in forward blocks.1.mlp"],
    );
}

#[test]
fn a_run_with_nothing_to_compare_is_an_error() {
    for empty in [
        record(|_| {}),
        clean()[..3000].into(),
        Status::default().to_json(),
    ] {
        assert_has(
            &diff(&clean(), &empty, "", 2),
            &["new: it holds no finished step"],
        );
    }
}

#[test]
fn a_scope_that_is_over_in_one_step_alone_needs_a_peak_to_rise() {
    let in_steps = |steps: &[u64], bytes| {
        transformer(|t, step| t.temporary(if steps.contains(&step) { bytes } else { 0 }))
    };
    diff(&clean(), &in_steps(&[2], 20 * MIB), "", 0);
    diff(&clean(), &in_steps(&[1, 4], 20 * MIB), "", 1);
    let spike = diff(&clean(), &in_steps(&[2], 400 * MIB), "", 1);
    let is_named = |line: &str| line.starts_with("OVER") && line.ends_with("blocks.1.mlp");
    assert!(spike.lines().any(is_named), "{spike}");
}

#[test]
fn measuring_more_of_the_same_run_is_no_growth() {
    let of = |is_finer, evaluates| {
        record(|t| {
            t.step(|t| {
                t.scope("attn", |t| match is_finer {
                    true => t.scope("softmax", |t| t.temporary(50 * MIB)),
                    false => t.temporary(50 * MIB),
                });
                if evaluates {
                    t.phase(Phase::Eval, |t| t.scope("attn", |t| t.temporary(9 * MIB)));
                }
            })
        })
    };
    diff(&of(false, false), &of(true, false), "", 0);
    diff(&of(false, false), &of(false, true), "", 0);
}

#[test]
fn a_run_that_died_never_passes() {
    let dies = transformer(|t, step| {
        if step == 4 {
            t.run_out_of_memory()
        }
    });
    assert_has(&diff(&dies, &dies, "", 1), &["NEW ran out of memory"]);

    let whole = clean();
    let said = diff(&whole, &whole[..whole.len() / 2], "", 2);
    assert_has(&said, &["cut short after 2 of 5 steps"]);
    diff(&whole, &whole[..whole.len() - 3], "", 0);

    let mut killed = dead("a");
    killed.exit.as_mut().unwrap().reason = ExitReason::Killed;
    let said = diff(&status("a").to_json(), &killed.to_json(), "", 2);
    assert_has(&said, &["ended badly: killed in backward a"]);
}

#[test]
fn figures_that_mean_nothing_are_said_to_and_never_pass() {
    let blind = record(|t| t.step(|t| t.scope("a", |_| {})));
    let overlapping = record(|t| t.step(|t| t.on_thread(1, |t| t.step(|t| t.temporary(MIB)))));
    for (file, cure) in [
        (blind, "the device-level probe"),
        (overlapping, "a tracker of its own"),
    ] {
        assert_has(&print("show", &file), &[cure]);
        assert_has(&diff(&clean(), &file, "", 2), &["new: ", cure]);
        assert_has(&diff(&file, &clean(), "", 2), &["old: ", cure]);
    }
}

#[test]
fn loading_evaluation_and_checkpoints_count() {
    let of = |phase, size| {
        record(|t| {
            for step in 0..5 {
                if step == 3 {
                    t.phase(phase, |t| t.scope("between", |t| t.temporary(size * MIB)));
                }
                t.step(|t| t.phase(Phase::Forward, |t| t.temporary(100 * MIB)));
            }
        })
    };
    for phase in [Phase::Eval, Phase::Other] {
        diff(&of(phase, 50), &of(phase, 50), "", 0);
        let said = diff(&of(phase, 50), &of(phase, 9000), "", 1);
        assert_has(&said, &["8.79 GiB in ", "between, after step 2"]);
        // This one stays below the peak of the training.
        let said = diff(&of(phase, 50), &of(phase, 90), "", 1);
        assert_has(&said, &[&format!("+80.0%  peak in {phase}")]);
    }
}

#[test]
fn a_spike_in_a_step_that_was_not_recorded_counts() {
    let spiked = record(|t| {
        (0..5).for_each(|_| t.transformer_step(4, MIB, |_| {}));
        runs::write_account(t, &runs::leaking());
    });
    assert_has(
        &diff(&clean(), &spiked, "", 1),
        &["900 MiB in forward long, step 300"],
    );
}

#[test]
fn accumulating_gradients_over_micro_batches_passes() {
    let of = |batches: u64| {
        let micro_batch = |t: &mut InMemory, is_first| {
            t.phase(Phase::Forward, |t| {
                t.scope("embed", |t| t.allocate(40 * MIB / batches));
                t.scope("attn", |t| t.allocate(360 * MIB / batches));
            });
            t.phase(Phase::Backward, |t| {
                t.scope("attn", |t| t.allocate(20 * MIB))
            });
            t.allocated -= 400 * MIB / batches + if is_first { 0 } else { 20 * MIB };
        };
        record(|t| {
            for _ in 0..5 {
                t.step(|t| (0..batches).for_each(|batch| micro_batch(t, batch == 0)));
                t.allocated = 0;
            }
        })
    };
    diff(&of(1), &of(4), "", 0);
    diff(&of(4), &of(1), "", 1);
}

#[test]
fn an_estimate_is_never_blamed() {
    let of = |size| transformer(move |t, _| t.end_prefetch(t.allocated + size * MIB));
    let said = diff(&of(1), &of(40), "", 0);
    assert_has(&said, &["growth in prefetch (estimate)"]);
}
