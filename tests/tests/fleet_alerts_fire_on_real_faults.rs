//! The shipped rules in a real Prometheus. The alerts that take minutes are in tests/fleet/alerts.

use highwater::{Phase, Tracker, enter_phase, enter_scope, enter_step};
use highwater_tests::{Node, Process, Prometheus, command, eventually};
use std::path::Path;
use std::thread;
use std::time::Duration;

const RULES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../deploy/prometheus/alerts.yml"
);

#[test]
#[ignore = "needs Prometheus; run tests/run"]
fn deaths_fire_with_their_scope_and_a_clean_end_is_silent() {
    let node = Node::default();
    let exporter = node.exporter();
    let demo = |run, flag| {
        let mut demo = node.demo(run);
        demo.args(["--batch=1", "--context=8", flag])
            .envs([("RANK", "3"), ("WORLD_SIZE", "4")]);
        demo
    };
    Process::run(&mut demo("clean", "--steps=3"), 0);
    Process::run(&mut demo(r#""big" {{ $value }}"#, "--fault=oom"), 1);
    let mut stalled = Process::start(&mut demo("stuck", "--fault=stall"));

    let prometheus = Prometheus::start(&[exporter.address], &[Path::new(RULES)]);
    // The stall alerts rest on these two.
    prometheus.value(r#"highwater_running_info{run="stuck", scope="fault.stall"}"#);
    prometheus.value(r#"trainer:highwater_idle:seconds{run="stuck"} > 5"#);
    stalled.kill();

    let mut summaries = eventually("two alerts", || {
        let answer = prometheus.get("/api/v1/alerts", &[]);
        let alerts = answer["data"]["alerts"].as_array().unwrap().iter();
        let summaries: Vec<String> = alerts
            .filter(|alert| alert["state"] == "firing")
            .map(|alert| alert["annotations"]["summary"].as_str().unwrap().into())
            .collect();
        (summaries.len() >= 2).then_some(summaries)
    });
    summaries.sort();
    assert_eq!(
        summaries,
        [
            concat!(
                r#"Run "big" {{ $value }} rank 3 died out of memory in fault.oom (forward). "#,
                "Leading fault: large_block, 1PiB in fault.oom (forward)"
            ),
            "Run stuck rank 3 was killed in fault.stall (forward)",
        ]
    );
    let failures = prometheus.get("/api/v1/rules", &[]).to_string();
    assert!(!failures.contains("lastError"), "{failures}");
}

#[test]
#[ignore = "needs Prometheus; run tests/run"]
fn a_panic_before_the_first_scrape_fires_with_its_rank_and_owner() {
    let node = Node::default();
    let mut trainer = command(env!("CARGO_BIN_EXE_fault-trainer"));
    trainer
        .arg("panic")
        .env("HIGHWATER_DIR", node.status_dir())
        .envs([
            ("OMPI_COMM_WORLD_RANK", "3"),
            ("OMPI_COMM_WORLD_SIZE", "4"),
            ("LSB_JOBID", "36"),
            ("LSB_JOBINDEX", "2"),
            ("POD_NAMESPACE", "vision"),
            ("POD_NAME", "gpt-3"),
            ("USER", "u7\u{1b}"),
        ]);
    Process::run(&mut trainer, 101);

    let exporter = node.exporter();
    let prometheus = Prometheus::start(&[exporter.address], &[Path::new(RULES)]);
    prometheus.value(r#"ALERTS{alertname="HighwaterFailed"}"#);
    let alert = &prometheus.get("/api/v1/alerts", &[])["data"]["alerts"][0];
    assert_eq!(
        alert["annotations"]["summary"],
        "Run 36[2] rank 3 panicked in model.loss (forward)"
    );
    let owner = ["workload_namespace", "workload_pod", "job_id", "user"]
        .map(|label| &alert["labels"][label]);
    assert_eq!(owner, ["vision", "gpt-3", "36[2]", r"u7\u{1b}"]);
}

/// The alerts on progress take minutes, so this checks the series that they rest on.
#[test]
fn a_polling_thread_is_no_activity_but_a_save_in_scopes_is() {
    let node = Node::default();
    let exporter = node.exporter();
    let tracker = Tracker::builder()
        .status_dir(node.status_dir())
        .publish(true)
        .build();
    let _attached = tracker.attach();
    let figure = |name| exporter.scrape().value(name, &[]);
    let idle =
        || Some(figure("status_timestamp_seconds")? - figure("last_activity_timestamp_seconds")?);
    drop(enter_step());
    let _ = highwater::step(|| Err::<(), _>("out of memory"));
    eventually("the failed step", || {
        figure("failed_steps_total").filter(|&steps| steps == 1.0)
    });
    assert_eq!(figure("steps_total"), Some(1.0));

    let (step, phase) = (enter_step(), enter_phase(Phase::Backward));
    let poll = || {
        let _attached = tracker.attach();
        eventually("a stall", || {
            let _scope = enter_scope("poll");
            thread::sleep(Duration::from_millis(20));
            idle().filter(|&seconds| seconds > 3.0)
        });
    };
    thread::scope(|threads| drop(threads.spawn(poll)));
    assert_eq!(
        exporter.scrape().labels("running_info", "phase"),
        ["backward"]
    );
    drop((phase, step));

    eventually("the step's end", || {
        figure("steps_total").filter(|&steps| steps == 2.0)
    });
    let save_began = figure("last_step_timestamp_seconds").unwrap();
    eventually("activity in the save", || {
        let _scope = enter_scope("save.shard");
        figure("last_activity_timestamp_seconds").filter(|&at| at > save_began + 3.0)
    });
}
