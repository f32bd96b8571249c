//! Which trainer the Run dashboard shows, and what the Fleet dashboard's filters keep. The test
//! writes the statuses itself, so that it knows every figure.

#[allow(dead_code)]
#[path = "../fleet/dashboard.rs"]
mod dashboard;
#[path = "../../crates/highwater-exporter/tests/nvml/mod.rs"]
mod nvml;

use dashboard::{Dashboard, settles};
use highwater_tests::{Exporter, Node, Prometheus};
use nvml::FakeNvml;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::time::UNIX_EPOCH;

/// Writes a trainer's folder. The trainer is alive until the result is dropped.
fn publish(node: &Node, id: &str, mut status: Value) -> File {
    let folder = node.status_dir().join(id);
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    status["format"] = json!("highwater-status");
    status["version"] = json!(1);
    status["trainer"] = json!(id);
    status["written_at"] = json!(UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
    fs::write(folder.join("status.json"), status.to_string()).unwrap();
    lock
}

/// A trainer whose figures are multiples of `size`.
fn trainer(started_at: u64, size: u64, scope: &str) -> Value {
    let row = |scope, depth, growth, own: Option<u64>| json!({"scope": scope, "depth": depth, "growth": growth, "own_growth": own});
    json!({
        "run": "gpt", "started_at": started_at, "steps": size,
        "devices": [{
            "device": "cpu", "probe": "allocator", "lifetime_peak": 9 * size,
            "last_step": {"peak": 5 * size},
            "worst": {
                "allocated": 9 * size, "location": {"scope": scope, "phase": "eval"},
                "model": {"parameters": size, "gradients": size}, "origins": {"eval": 7 * size},
            },
            "findings": [{"kind": "leak", "bytes": 3 * size, "scope": scope}],
            "scopes": [row("block", 0, 4 * size, Some(size)), row("block.attn", 1, 3 * size, None)],
        }],
    })
}

#[test]
#[ignore = "needs Prometheus; run tests/run"]
fn the_run_dashboard_returns_to_the_living_process_when_its_twin_dies() {
    let node = Node::default();
    let twin = publish(&node, "twin", trainer(200, 1, "of the twin"));
    let first = publish(&node, "first", trainer(100, 10, "generate"));
    let exporter = node.exporter();
    let prometheus = Prometheus::start(&[exporter.address], &[]);
    let open = || Dashboard::open(&prometheus, "run", &[]);
    settles(|| open().values("Steps"), [1.0]);

    let shows_the_first = || {
        let run = open();
        assert_eq!(run.values("Steps"), [10.0]);
        assert_eq!(run.values("The run's peak"), [90.0]);
        let by_origin = [20., 0., 0., 0., 0., 70., 0., 0., 0.];
        assert_eq!(run.values("The run's peak by origin"), by_origin);
        assert_eq!(run.values("Faults"), [30.0]);
        assert_eq!(run.panel("Faults")[0].0["cure"], "leak");
        assert_eq!(run.values("Scopes that grow most")[..2], [30.0, 10.0]);
        assert_eq!(run.values("Ranks side by side").last(), Some(&-50.0));
    };
    let place = || {
        Vec::from_iter(
            open()
                .panel("The run's peak is in")
                .into_iter()
                .map(|row| row.0["scope"].clone()),
        )
    };
    drop(twin);
    settles(
        || open().values("How its processes ended").is_empty(),
        false,
    );
    shows_the_first();
    assert_eq!(place(), ["generate"]);

    // When both are dead, it shows the one that wrote last. Its place is looked up every 15 seconds.
    prometheus.value(r#"count_over_time(highwater_steps_total{trainer="first"}[1h:15s])"#);
    drop(first);
    settles(|| open().values("Ranks alive"), [0.0]);
    shows_the_first();
    assert_eq!(place(), ["generate"]);
}

#[test]
#[ignore = "needs Prometheus; run tests/run"]
fn the_fleet_dashboard_filters_trainers_deaths_and_gpus_by_owner() {
    let node = Node::default();
    let on_gpu = |uuid, workload| json!({"workload": workload, "devices": [{"device": "cuda:0", "uuid": uuid, "probe": "cuda_pool"}]});
    let vision = json!({"namespace": "vision", "pod": "gpt-0", "job_id": "7[1]", "user": "u1"});
    let mut dead = on_gpu("GPU-b", json!({"user": "u2"}));
    dead["exit"] = json!({"reason": "oom", "at": 9e9});
    let _trainers = [
        publish(&node, "a", on_gpu("GPU-a", vision)),
        publish(&node, "b", on_gpu("GPU-b", json!({"user": "u2"}))),
        publish(&node, "dead", dead),
        publish(&node, "no-owner", json!({})),
    ];
    let nvml = FakeNvml::new(
        "driver 580.65\ngpu GPU-a total=1000 used=1\ngpu GPU-b total=1000 used=20\ngpu GPU-c total=1000 used=300",
    );
    let exporter = Exporter::start(node.exporter_command().envs(nvml.env()));
    let prometheus = Prometheus::start(&[exporter.address], &[]);
    let figures = |chosen: &[(&str, &str)]| {
        let fleet = Dashboard::open(&prometheus, "fleet", chosen);
        ["Trainers", "Deaths", "GPUs", "Unattributed"]
            .map(|title| fleet.values(title))
            .concat()
    };

    settles(|| figures(&[]), [3.0, 1.0, 3.0, 321.0]);
    assert_eq!(figures(&[("user", "u2")]), [1.0, 1.0, 1.0, 20.0]);
    for filter in [
        ("namespace", "vision"),
        ("pod", "gpt-0"),
        ("job", "7[1]"),
        ("user", "u1"),
    ] {
        assert_eq!(figures(&[filter]), [1.0, 0.0, 1.0, 1.0], "{filter:?}");
    }
    let rows = Dashboard::open(&prometheus, "fleet", &[("job", "7[1]")]).panel("All trainers");
    assert_eq!(rows.len(), 1);
    assert_eq!(
        [&rows[0].0["user"], &rows[0].0["workload_pod"]],
        ["u1", "gpt-0"]
    );
}

#[test]
#[ignore = "needs Prometheus; run tests/run"]
fn a_gpu_run_opens_on_its_gpu_with_its_faults_options_batch_and_card() {
    let node = Node::default();
    let finding = |kind, level, bytes, phase| json!({"kind": kind, "level": level, "bytes": bytes, "phase": phase});
    let host = json!({"device": "cpu", "probe": "allocator", "lifetime_peak": 5});
    let gpu = json!({
        "device": "cuda:0", "probe": "libtorch", "lifetime_peak": 700, "largest_batch": 24,
        "card": {"total": 1000, "tensors": 400, "cache": 300, "outside": 50, "other_processes": 100, "free": 150},
        "findings": [
            finding("graph_kept", "fault", 40, "eval"),
            finding("graph_kept", "option", 90, "optimizer"),
            finding("activations", "option", 300, "forward"),
        ],
    });
    let _trainers = [
        publish(&node, "a", json!({"run": "on-cpu", "devices": [host]})),
        publish(&node, "b", json!({"run": "on-gpu", "devices": [gpu, host]})),
    ];
    let exporter = node.exporter();
    let prometheus = Prometheus::start(&[exporter.address], &[]);
    let open = |chosen: &[(&str, &str)]| Dashboard::open(&prometheus, "run", chosen);
    settles(|| open(&[("run", "on-cpu")]).choices("device"), ["cpu"]);

    // Grafana would keep `cpu` if this list had it.
    let run = open(&[("run", "on-gpu")]);
    assert_eq!(run.choices("device"), ["cuda:0", "cpu|host"]);
    assert_eq!(run.values("The run's peak"), [700.0]);
    assert_eq!(run.values("Faults"), [40.0]);
    assert_eq!(run.values("Options").iter().sum::<f64>(), 390.0);
    assert_eq!(run.values("Largest batch"), [24.0]);
    settles(
        || open(&[("run", "on-gpu")]).values("The whole GPU"),
        [400., 300., 0., 50., 100., 150.],
    );
    let host = open(&[("run", "on-gpu"), ("device", "cpu|host")]);
    assert_eq!(host.values("The run's peak"), [5.0]);
}
