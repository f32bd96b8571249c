use crate::harness::process::{Running, command};
use crate::harness::trainers::{dead, ended, live, status};
use crate::nvml::FakeNvml;
use highwater_status::{ExitReason, Status};
use std::io::{Seek, Write};
use std::process::Command;
use tempfile::TempDir;

const GOLDEN: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/binary/golden/metrics.txt"
);

fn scrape_of_fixtures() -> String {
    let dir = TempDir::new().unwrap();
    let _trainer = live(
        &dir,
        &Status::from_json(include_bytes!("golden/trainer.json")).unwrap(),
    );
    let mut died = ended(status("0000000b"), ExitReason::OutOfMemory, 0.0);
    // In the future, so that it never expires.
    died.exit.as_mut().unwrap().at = 9e9;
    dead(&dir, "0000000b", &died.to_json());
    let mut exited = ended(status("0000000d"), ExitReason::Unknown, 0.0);
    let exit = exited.exit.as_mut().unwrap();
    (exit.at, exit.code) = (9e9, Some(3));
    dead(&dir, "0000000d", &exited.to_json());
    dead(&dir, "0000000c", b"garbage");
    // No system gives out so high a pid.
    let nvml = FakeNvml::new(
        "driver 580.65\ngpu GPU-a total=20000 reserved=1000 used=6500\nprocess 99999999 6400",
    );
    let exporter = Running::start(
        command(&dir)
            .args(["--collector.gpu", "--collector.process"])
            .envs(nvml.env()),
    );
    exporter
        .scrape_when("the GPU", |scrape| scrape.succeeded("gpu"))
        .text
}

#[test]
fn every_series_has_its_recorded_value() {
    let steady = |line: &str| match line.rsplit_once(' ') {
        Some((series, _)) if line.starts_with("highwater_scrape_collector_duration") => {
            format!("{series} 0\n")
        }
        _ if line.starts_with("highwater_build_info") => {
            line.replace(env!("CARGO_PKG_VERSION"), "VERSION") + "\n"
        }
        _ => format!("{line}\n"),
    };
    let scrape: String = scrape_of_fixtures().lines().map(steady).collect();
    let actual = concat!(env!("CARGO_TARGET_TMPDIR"), "/metrics.txt");
    std::fs::write(actual, &scrape).unwrap();
    assert!(
        scrape == std::fs::read_to_string(GOLDEN).unwrap(),
        "see: diff {GOLDEN} {actual}"
    );
}

#[test]
#[ignore = "needs promtool; run tests/run"]
fn promtool_finds_nothing() {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(scrape_of_fixtures().as_bytes()).unwrap();
    input.rewind().unwrap();
    let output = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(input)
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}
