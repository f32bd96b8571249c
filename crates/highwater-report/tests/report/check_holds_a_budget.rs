use crate::runs::{as_both_files, leaking, out_of_memory_in_step_0};
use crate::*;

#[track_caller]
fn check(file: &[u8], options: &str, code: i32) -> String {
    let outcome = report(format!("check run {options}").trim(), &[("run", file)]);
    assert_eq!(
        outcome.code, code,
        "{options}: {}{}",
        outcome.out, outcome.err
    );
    outcome.out + &outcome.err
}

fn finished(mut status: Status) -> Status {
    let reason = ExitReason::Finished;
    status.exit = Some(build!(Exit { reason }));
    status
}

#[test]
fn the_limit_on_the_peak_is_exact_and_covers_the_whole_run() {
    for file in as_both_files(&finished(leaking())) {
        assert_has(
            &check(&file, "--max-peak 900MiB", 0),
            &["PASS", "is within 900 MiB"],
        );
        check(&file, "--max-peak 1gb", 0);
        let said = check(&file, &format!("--max-peak {}", 900 * MIB - 1), 1);
        assert_has(
            &said,
            &["FAIL", "900 MiB in forward long, step 300, is 1 B over"],
        );
    }
}

#[test]
fn only_a_denied_finding_fails() {
    for file in as_both_files(&finished(leaking())) {
        check(&file, "--deny large_block --deny cache,neighbour", 0);
        assert_has(
            &check(&file, "--deny Graph-Kept", 1),
            &["graph_kept: The loss", "Drop it"],
        );
        assert_has(
            &check(&file, "--max-peak 1GiB --deny cache,leak", 1),
            &["src/train.rs:63"],
        );
    }
}

#[test]
fn denying_faults_lets_options_pass() {
    let mut status = finished(leaking());
    let said = check(&status.to_json(), "--deny Fault", 1);
    assert!(
        said.contains("leak: +2.00 MiB") && !said.contains("graph_kept"),
        "{said}"
    );
    status.devices[0].findings.remove(0);
    assert_has(
        &check(&status.to_json(), "--deny fault", 0),
        &["PASS    no fault was found\n"],
    );
    status.steps = 4;
    assert_has(
        &check(&status.to_json(), "--deny fault", 0),
        &["a leak can't be ruled out"],
    );
    assert_has(
        &check(&clean(), "--deny fault", 2),
        &["works out no findings"],
    );
}

#[test]
fn every_gpu_is_held_to_the_budget_and_the_host_is_not() {
    let mut status = leaking();
    for (device, size) in [(DeviceId::Cuda(1), 2000), (DeviceId::Cpu, 9000)] {
        status.devices.push(build!(DeviceStatus {
            device,
            lifetime_peak: Some(size * MIB)
        }));
    }
    let file = finished(status).to_json();
    assert_has(
        &check(&file, "--max-peak 1GiB", 1),
        &["FAIL    the peak on cuda:1"],
    );
    check(&file, "--max-peak 1GiB --device cuda:0", 0);
    check(&file, "--max-peak 2GiB", 0);
    check(&file, "--max-peak 2GiB --device cpu", 1);
}

#[test]
fn a_broken_run_never_passes() {
    let died = out_of_memory_in_step_0().to_json();
    assert_has(
        &check(&died, "--max-peak 1TiB", 1),
        &["ran out of memory in forward"],
    );
    let mut killed = dead("a");
    killed.exit.as_mut().unwrap().reason = ExitReason::Killed;
    let whole = clean();
    for (file, cause) in [
        (killed.to_json(), "ended badly: killed"),
        (whole[..whole.len() / 2].into(), "cut short"),
        (leaking().to_json(), "was killed, or still runs"),
        (Status::default().to_json(), "no figures to check"),
        (record(|t| t.step(|_| {})), "saw no memory"),
    ] {
        assert_has(&check(&file, "--max-peak 1TiB", 2), &[cause]);
    }
    assert_has(&check(&whole, "--deny leak", 2), &["works out no findings"]);
}

#[test]
fn a_rule_that_could_not_have_found_its_fault_passes_nothing() {
    let mut status = finished(leaking());
    status.devices[0].findings.clear();
    status.steps = 4;
    for file in as_both_files(&status) {
        for kind in ["leak", "outlier_step"] {
            let said = check(&file, &format!("--deny {kind}"), 2);
            assert_has(&said, &["finished 4 steps, and the rule needs"]);
        }
        check(&file, "--deny activations", 0);
        let over = check(&file, "--deny leak --max-peak 1MiB", 1);
        assert!(!over.contains("PASS"), "{over}");
    }
    (status.steps, status.devices[0].sampled) = (500, true);
    check(&status.to_json(), "--deny leak", 0);
    let said = check(&status.to_json(), "--deny large_block", 2);
    assert_has(&said, &["doesn't see single blocks"]);
}

#[test]
fn a_wrong_budget_is_explained() {
    for (options, cause) in [
        ("", "--max-peak <SIZE>|--deny <KIND>"),
        ("--max-peak lots", "write a size"),
        ("--deny leaks", "the kinds are leak, graph_kept"),
    ] {
        assert_has(&check(&clean(), options, 2), &[cause]);
    }
}
