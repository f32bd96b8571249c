//! Parsing a scrape checks that no series repeats. These tests also check which one is kept.

use crate::harness::process::{Running, command};
use crate::harness::trainers::{dead, ended, live, status, with_rows};
use highwater_status::ExitReason;
use serde_json::{Value, json};
use tempfile::TempDir;

#[test]
fn twins_differ_by_their_trainer_label() {
    let dir = TempDir::new().unwrap();
    let _twins = ["a", "b"].map(|id| live(&dir, &with_rows(id, 200)));
    let scrape = Running::on(&dir).scrape();
    assert_eq!(scrape.labels("steps_total", "trainer"), ["a", "b"]);
    assert_eq!(scrape.select("scope_peak_bytes", &[]).len(), 400);
}

#[test]
fn a_copied_folder_is_neither_a_trainer_nor_a_death() {
    let (dir, backup) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let original = status("a");
    let folder = live(&dir, &original);
    dead(&dir, "a copy", &original.to_json());
    dead(&backup, "a", &original.to_json());
    let exporter = Running::start(command(&backup).arg("--status.dir").arg(dir.path()));
    let scrape = exporter.scrape();
    assert_eq!(scrape.labels("steps_total", "trainer"), ["a"]);
    assert!(!scrape.text.contains("exit"));
    assert_eq!(scrape.skipped(), [("duplicate", 2)]);

    folder
        .write(&ended(status("a"), ExitReason::Finished, 0.0))
        .unwrap();
    assert_eq!(
        exporter
            .scrape()
            .labels("trainer_exit_timestamp_seconds", "reason"),
        ["finished"]
    );
}

#[test]
fn a_directory_is_read_once_under_any_name() {
    let (dir, links) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let _trainer = live(&dir, &status("a"));
    std::os::unix::fs::symlink(&dir, links.path().join("link")).unwrap();
    let mut command = command(&dir);
    for alias in [
        dir.path().to_owned(),
        dir.path().join("a/.."),
        links.path().join("link"),
    ] {
        command.arg("--status.dir").arg(alias);
    }
    let scrape = Running::start(&mut command).scrape();
    assert_eq!(scrape.labels("steps_total", "trainer"), ["a"]);
    assert_eq!(scrape.skipped(), []);
}

#[test]
fn names_that_differ_only_past_the_limit_are_one_series() {
    let dir = TempDir::new().unwrap();
    let long = "€".repeat(200);
    let mut status = with_rows("a", 3);
    for (n, row) in status.devices[0].scopes.iter_mut().enumerate() {
        row.scope = format!("{long}{n}");
        status.problems.insert(row.scope.clone(), 1);
    }
    let _trainer = live(&dir, &status);
    let scrape = Running::on(&dir).scrape();
    assert_eq!(
        scrape.labels("scope_peak_bytes", "scope"),
        [&long[..510]; 2]
    );
    assert_eq!(
        scrape.value("scope_peak_bytes", &[("phase", "forward")]),
        Some(5e9)
    );
    assert_eq!(scrape.labels("problems_total", "kind"), [&long[..510]]);
}

#[test]
fn control_characters_are_spelt_out_and_make_no_twin_series() {
    let dir = TempDir::new().unwrap();
    let mut status = with_rows("a", 3);
    status.run = "red\u{1b}[31m\u{9b}\u{202e}".into();
    status.devices[0].scopes[0].scope = "two\nlines".into();
    status.devices[0].scopes[2].scope = r"two\nlines".into();
    let _trainer = live(&dir, &status);
    let scrape = Running::on(&dir).scrape();
    assert_eq!(
        scrape.labels("steps_total", "run"),
        [r"red\u{1b}[31m\u{9b}\u{202e}"]
    );
    let forward = scrape.select("scope_peak_bytes", &[("phase", "forward")]);
    assert_eq!(forward.len(), 1);
    assert_eq!(forward[0].label("scope"), r"two\nlines");
    assert!(!scrape.text.contains(|c: char| c.is_control() && c != '\n'));
}

#[test]
fn names_from_a_later_release_cost_only_their_own_entries() {
    let dir = TempDir::new().unwrap();
    let _folder = live(&dir, &status("a"));
    let row = |scope, phase, peak| json!({"scope": scope, "phase": phase, "peak": peak});
    let later = json!({
        "format": "highwater-status", "version": 1, "trainer": "a",
        "devices": [
            {"device": "rocm:0", "allocated": 1},
            {
                "device": "cpu", "allocated": 100, "model": {"parameters": 10, "adapters": 5},
                "last_step": {"peak": 50, "peak_origins": {"forward": 30, "rollout": 20}},
                "phases": [row("", "rollout", 7), row("", "other", 9), row("", "forward", 8)],
                "scopes": [row("x", "other", 1), row("x", "rollout", 2), row("(no scope)", "other", 3)],
                "unscoped": [row("(no scope)", "rollout", 4), row("", "other", 5), row("", "forward", 6)],
                "findings": [{"kind": "leak", "bytes": 3}, {"kind": "new", "bytes": 1}, {"kind": "newer", "bytes": 2}],
            },
        ],
    });
    std::fs::write(dir.path().join("a/status.json"), later.to_string()).unwrap();
    let mut preempted = json!({"format": "highwater-status", "version": 1, "trainer": "b"});
    preempted["exit"] = json!({"reason": "preempted", "at": 9e9});
    dead(&dir, "b", preempted.to_string().as_bytes());

    let scrape = Running::on(&dir).scrape();
    let values = |name| Vec::from_iter(scrape.select(name, &[]).iter().map(|one| one.value));
    assert_eq!(scrape.skipped(), []);
    assert_eq!(values("allocated_bytes"), [100.]);
    assert_eq!(values("model_data_bytes"), [10., 0., 0., 5.]);
    assert_eq!(
        values("step_peak_origin_bytes"),
        [0., 30., 0., 0., 0., 0., 0., 20.]
    );
    assert_eq!(values("phase_peak_bytes"), [8., 9.]);
    assert_eq!(values("scope_peak_bytes"), [1., 3.]);
    assert_eq!(scrape.labels("unscoped_growth_bytes", "phase").len(), 2);
    assert_eq!(values("unscoped_retained_bytes").len(), 2);
    assert_eq!(scrape.labels("finding_bytes", "kind"), ["leak", "other"]);
    assert_eq!(values("finding_bytes"), [3., 2.]);
    assert_eq!(
        scrape.labels("trainer_exit_timestamp_seconds", "reason"),
        ["unknown"]
    );
}

/// Repeats rows, and makes names and numbers awkward.
fn mangle(value: &mut Value, random: &mut fastrand::Rng) {
    match value {
        Value::Array(rows) => {
            rows.extend_from_within(..random.usize(..=rows.len()));
            rows.iter_mut().for_each(|row| mangle(row, random));
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let is_name = [
                    "run", "scope", "phase", "group", "uuid", "probe", "program", "kind", "name",
                    "user",
                ]
                .contains(&key.as_str());
                match field {
                    _ if random.u8(..4) > 0 && !field.is_array() && !field.is_object() => {}
                    Value::String(_) if is_name => {
                        *field = json!(random.choice(["", "\"} 1\n#", "\\", "\r\0", "other"]))
                    }
                    Value::Number(_)
                        if ![
                            "version",
                            "rank",
                            "world_size",
                            "depth",
                            "retained",
                            "own_retained",
                        ]
                        .contains(&key.as_str()) =>
                    {
                        *field = json!(random.choice([0, 1, u64::MAX]));
                    }
                    _ => mangle(field, random),
                }
            }
        }
        _ => {}
    }
}

#[test]
fn mangled_statuses_give_a_sound_scrape_and_page() {
    let dir = TempDir::new().unwrap();
    let _folder = live(&dir, &status("0000000a"));
    let exporter = Running::on(&dir);
    for seed in 0..200 {
        let mut status: Value = serde_json::from_str(include_str!("golden/trainer.json")).unwrap();
        mangle(&mut status, &mut fastrand::Rng::with_seed(seed));
        std::fs::write(dir.path().join("0000000a/status.json"), status.to_string()).unwrap();
        let scrape = exporter.scrape();
        let run = status["run"].as_str().unwrap();
        assert_eq!(
            scrape.labels("steps_total", "run"),
            [run.replace('\n', r"\n").replace("\r\0", r"\r\u{0}")],
            "seed {seed}"
        );
        assert_eq!(
            exporter.get("/").status,
            200,
            "seed {seed}: {}",
            exporter.log()
        );
    }
}
