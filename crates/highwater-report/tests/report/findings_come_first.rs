use crate::runs::{as_both_files, leaking};
use crate::*;
use highwater_report::live::{Node, page};

#[test]
fn in_the_terminal() {
    for file in as_both_files(&leaking()) {
        let shown = print("show", &file);
        let leak = "Leak    +2.00 MiB a step, allocated between steps at src/train.rs:63.\n  Cure  \
                    If these tensors hold a graph, detach() them.\nPeak    900 MiB";
        assert!(shown.starts_with(leak), "{shown}");
        let other = "Option  The loss is still alive in the optimizer. (src/train.rs:40)\n  Cure  \
                     Drop it before the optimizer's step.\n";
        assert_in_order(&shown, &[other, "Ended", "The peak was made of"]);
    }
}

#[test]
fn a_leak_on_another_device_comes_first_too() {
    let mut status = leaking();
    let mut host = status.devices[0].clone();
    host.device = highwater_status::DeviceId::Cpu;
    status.devices[0].findings.clear();
    status.devices.push(host);
    let shown = print("show", &status.to_json());
    assert!(shown.starts_with("Leak    On cpu: +2.00 MiB"), "{shown}");
    assert!(!shown.contains("The loss is still alive"), "{shown}");
    let findings = &json("show --json", &status.to_json())["findings"];
    assert_eq!(findings[0]["kind"], "leak");
    assert_has(
        &print("html -o -", &status.to_json()),
        &["On cpu: +2.00 MiB"],
    );
}

#[test]
fn a_run_with_only_options_says_first_that_it_has_no_fault() {
    let mut status = leaking();
    status.devices[0].findings.remove(0);
    for file in as_both_files(&status) {
        let shown = print("show", &file);
        assert!(
            shown
                .lines()
                .next()
                .unwrap()
                .ends_with(". No fault was found."),
            "{shown}"
        );
    }
    status.steps = 4;
    assert_has(
        &print("show", &status.to_json()),
        &["A leak can't be ruled out yet"],
    );
    status.devices[0].findings[0].level = highwater_status::Level::Fault;
    let shown = print("show", &status.to_json());
    assert!(
        shown.starts_with("Fault   The loss") && !shown.contains("No fault"),
        "{shown}"
    );
}

#[test]
fn on_both_pages() {
    let status = leaking();
    let live = page(&Node::new(0.0).trainers([&status]));
    let reports = as_both_files(&status).map(|file| print("html -o -", &file));
    for page in reports.iter().chain([&live]) {
        let parts = [
            "leak +2.00 MiB a step",
            "detach()",
            "graph kept The loss",
            "Drop it",
            "Peak 900 MiB",
        ];
        assert_in_order(&words_of(page), &parts);
    }
}

#[test]
fn in_json_they_are_a_list_with_the_faults_first() {
    for file in as_both_files(&leaking()) {
        let findings = &json("show --json", &file)["findings"];
        assert_eq!(
            [&findings[0]["kind"], &findings[1]["kind"]],
            ["leak", "graph_kept"]
        );
        assert_eq!(
            [&findings[0]["level"], &findings[1]["level"]],
            ["fault", "option"]
        );
        assert_eq!(findings[1].get("holder"), Some(&Value::Null));
        let leak = findings[0].as_object().unwrap();
        assert_eq!(
            (&leak["bytes"], &leak["scope"]),
            (&(70 * MIB).into(), &Value::Null)
        );
        assert_eq!(
            [&leak["phase"], &leak["source"]],
            ["other", "src/train.rs:63"]
        );
        assert!(leak["text"].is_string() && leak["cure"].is_string());
    }
    assert_eq!(
        json("show --json", &clean())["findings"],
        Value::Array(vec![])
    );
}

#[test]
fn a_rise_that_the_trainer_has_judged_harmless_is_not_called_a_leak() {
    let mut status = leaking();
    status.devices[0].findings.clear();
    status
        .recent_steps
        .iter_mut()
        .for_each(|step| step.end += step.step * MIB);
    assert!(!print("show", &status.to_json()).contains("Leak"));
    status.devices[0].worst = None;
    assert_has(
        &print("show", &status.to_json()),
        &["Leak?   each step ends 1.00 MiB higher"],
    );
}

#[test]
fn the_timeline_is_divided_by_origin() {
    let file = record(|t| {
        t.step(|t| {
            for origin in [Origin::Forward, Origin::Optimizer] {
                t.origin = Some(origin);
                t.scope(origin.as_str(), |t| t.temporary(9 * MIB));
            }
        })
    });
    let parts = [
        r#"<path class="from-forward""#,
        r#"<path class="from-optimizer""#,
        "9.00 MiB from forward",
    ];
    assert_has(&print("html -o -", &file), &parts);
}
