//! Every query of the dashboards, against a real Prometheus that scrapes real trainers.

#[path = "../fleet/dashboard.rs"]
mod dashboard;
#[path = "../../crates/highwater-exporter/tests/nvml/mod.rs"]
mod nvml;

use dashboard::{Dashboard, settles};
use highwater::probe::{Details, Probe, ProbeError, Reading};
use highwater::{DeviceId, Kind, ModelData, Tracker};
use highwater_tests::{Exporter, Node, Process, Prometheus, eventually};
use nvml::FakeNvml;
use serde_json::Value;
use std::process::Command;

/// Unquoted it breaks a query, and as a regex it matches the run `other` too.
const RUN: &str = r#"it's "gpt" \d+ {a, b} $x (|other|)|other"#;

fn rank(node: &Node, run: &str, rank: &str, fault: &str) -> Command {
    let mut demo = node.demo(run);
    demo.args([
        "--placement=budget",
        "--batch=1",
        "--context=8",
        "--fault",
        fault,
    ])
    .envs([("RANK", rank), ("WORLD_SIZE", "2")])
    .envs([
        ("POD_NAMESPACE", "vision"),
        ("POD_NAME", "gpt-0"),
        ("LSB_JOBID", "77"),
    ]);
    demo
}

fn exporter(node: &Node, nvml: &FakeNvml) -> Exporter {
    Exporter::start(node.exporter_command().envs(nvml.env()))
}

#[test]
#[ignore = "needs Prometheus; run tests/run"]
fn every_query_has_data_for_two_ranks_with_faults() {
    let nodes = [Node::default(), Node::default()];
    let nvml = FakeNvml::new("driver 580.65\ngpu GPU-a total=1000 reserved=10 used=40");
    let exporters = [exporter(&nodes[0], &nvml), nodes[1].exporter()];

    // Rank 0 has an older twin. Rank 1 dies twice, and then serves itself.
    let mut twin = Process::start(rank(&nodes[0], RUN, "0", "stall").arg("--batch=2"));
    twin.line_with("step 0");
    let _leaking = Process::start(&mut rank(&nodes[0], RUN, "0", "leak"));
    Process::run(&mut rank(&nodes[1], RUN, "1", "oom"), 1);
    let mut killed = Process::start(&mut rank(&nodes[1], RUN, "1", "stall"));
    killed.line_with("step 0");
    killed.kill();
    let mut spiking =
        Process::start(rank(&nodes[1], RUN, "1", "spike").arg("--listen=127.0.0.1:0"));
    let embedded = spiking.address_after("metrics");
    let _other = Process::start(&mut rank(&nodes[0], "other", "7", "stall"));

    let targets = [exporters[0].address, exporters[1].address, embedded];
    let prometheus = Prometheus::start(&targets, &[]);
    let open = |name, rank| Dashboard::open(&prometheus, name, &[("run", RUN), ("rank", rank)]);

    settles(|| open("fleet", "").values("Trainers"), [4.0]);
    settles(|| open("fleet", "").blanks(), [""; 0]);
    for rank in ["0", "1"] {
        // The host's allocator has no cache that we can see, and is no GPU's. The next test has one.
        // Which ranks have faults, options and a largest batch is for the findings' tests to say.
        let is_checked = |blank: &String| {
            let elsewhere = ["The whole GPU", "Faults", "Options", "Largest batch"];
            !elsewhere.iter().any(|title| blank.starts_with(title))
        };
        settles(
            || Vec::from_iter(open("run", rank).blanks().into_iter().filter(is_checked)),
            [
                "Memory under capacity: cached",
                "On the GPU, beside tensors: outside",
                "On the GPU, beside tensors: graph_pools",
            ],
        );
        settles(|| open("chunks", rank).blanks(), [""; 0]);
    }
    assert_eq!(open("fleet", "").values("Deaths"), [2.0]);
    assert_eq!(open("run", "0").values("Ranks alive"), [2.0]);
    assert_eq!(open("run", "0").values("Out of memory"), [1.0]);

    // Each fault is named where it is.
    let is_leak = |(row, _): &(Value, f64)| row["kind"] == "leak" && row["scope"] == "fault.leak";
    settles(
        || open("run", "0").panel("Faults").iter().any(is_leak),
        true,
    );
    let spiked = open("run", "1");
    assert_eq!(
        spiked.panel("The run's peak is in")[0].0["scope"],
        "fault.spike"
    );
    let by_origin: f64 = spiked.values("The run's peak by origin").iter().sum();
    assert_eq!(spiked.values("The run's peak"), [by_origin]);

    let deaths = open("fleet", "").panel("Recent deaths");
    let oom = deaths.iter().find(|(row, _)| row["reason"] == "oom");
    let (oom, _) = oom.unwrap();
    assert_eq!(
        [&oom["run"], &oom["rank"], &oom["scope"]],
        [RUN, "1", "fault.oom"]
    );

    // The stalled twin stays at two steps, and is shown only when it is chosen.
    settles(|| open("run", "0").values("Steps")[0] > 2.0, true);
    let query = [("query", r#"highwater_steps_total{rank="0"} == 2"#)];
    let stalled = eventually("the twin's stall", || {
        let answer = prometheus.get("/api/v1/query", &query);
        Some(
            answer["data"]["result"][0]["metric"]["trainer"]
                .as_str()?
                .to_owned(),
        )
    });
    let chosen = [("run", RUN), ("rank", "0"), ("trainer", &stalled)];
    let twin_view = Dashboard::open(&prometheus, "run", &chosen);
    assert_eq!(twin_view.values("Steps"), [2.0]);
    let peak = prometheus.value(&format!("highwater_step_peak_bytes{{trainer={stalled:?}}}"));
    assert_eq!(
        twin_view
            .values("What the peak is made of")
            .iter()
            .sum::<f64>(),
        peak
    );
    let chunks = prometheus.value(&format!("sum(highwater_chunks{{trainer={stalled:?}}})"));
    assert_eq!(open("chunks", "0").values("Chunks"), [chunks]);

    // A dead trainer can still be looked at.
    twin.kill();
    settles(|| open("fleet", "").values("Deaths"), [3.0]);
    assert_eq!(
        Dashboard::open(&prometheus, "run", &chosen).values("Step peak"),
        [peak]
    );
}

/// A pool on GPU-a that holds 400 bytes, 300 of them in tensors, and once held 450.
struct Pool;

impl Probe for Pool {
    fn name(&self) -> &str {
        "fake"
    }

    fn read(&mut self) -> Result<Reading, ProbeError> {
        Ok(Reading::new(300).peak(350))
    }

    fn details(&mut self) -> Result<Details, ProbeError> {
        Ok(Details::default()
            .reserved(400, 450)
            .capacity(990)
            .free(490))
    }

    fn uuid(&self) -> Option<String> {
        Some("GPU-a".into())
    }
}

#[test]
#[ignore = "needs Prometheus; run tests/run"]
fn gpu_panels_show_the_known_bytes_once() {
    let gpus = |third: &str| {
        let pid = std::process::id();
        format!(
            "driver 580.65\ngpu GPU-a total=1000 reserved=10 used=500\nprocess {pid} 430\nprocess 1 70\n\
             gpu GPU-b total=1000 reserved=10 used=0\ngpu GPU-c total=1000 {third}"
        )
    };
    let nvml = FakeNvml::new(&gpus("used=0"));
    // The second exporter sees the same GPUs but no trainer, as another job's embedded one would.
    let nodes = [Node::default(), Node::default()];
    let exporters = nodes.each_ref().map(|node| exporter(node, &nvml));
    for exporter in &exporters {
        exporter.scrape_when("three GPUs", |scrape| scrape.text.contains("GPU-c"));
    }
    nvml.set(&gpus("memory=15"));

    let tracker = Tracker::builder()
        .probe(DeviceId::Cuda(0), Pool)
        .status_dir(nodes[0].status_dir())
        .publish(true)
        .rank(0)
        .build();
    let _attached = tracker.attach();
    let mut parameters = ModelData::new(DeviceId::Cuda(0), Kind::Parameters);
    parameters.add(200);

    let prometheus = Prometheus::start(&exporters.each_ref().map(|e| e.address), &[]);
    let open = |name| Dashboard::open(&prometheus, name, &[]);

    // Model, non-model, cached, outside, unattributed, driver, free.
    let parts = [200.0, 100.0, 100.0, 30.0, 70.0, 20.0, 490.0 + 990.0];
    settles(|| open("fleet").values("All GPU memory"), parts);
    settles(|| open("fleet").values("Not answering"), [1.0]);
    assert_eq!(open("fleet").values("Unattributed"), [70.0]);
    assert_eq!(
        open("fleet").values("Least headroom"),
        [490.0 + 100.0 - 50.0]
    );
    let bars = open("fleet").panel("GPU memory, least headroom first");
    let first = (format!("{} GPU 0", exporters[0].address), 540.0);
    assert!(
        bars.iter()
            .any(|(bar, value)| bar["bar"] == first.0 && *value == first.1)
    );

    // Four kinds of model data, non-model, cached, peak, capacity.
    let stack = [200.0, 0.0, 0.0, 0.0, 100.0, 100.0, 350.0, 990.0];
    assert_eq!(open("run").values("Memory under capacity"), stack);
    // This probe doesn't ask NVML, so only the graph pools are known.
    assert_eq!(open("run").values("On the GPU, beside tensors"), [0.0]);
}
