//! A sandbox such as gVisor doesn't share its locks, so a living trainer's lock looks free.

use crate::harness::process::Running;
use crate::harness::trainers::{backdate, dead, live, status};
use tempfile::TempDir;

const EXIT: &str = "trainer_exit_timestamp_seconds";

#[test]
fn a_trainer_that_writes_is_alive_until_it_stops() {
    let dir = TempDir::new().unwrap();
    let exporter = Running::on(&dir);
    let file = dead(&dir, "a", b"");
    let mut last = status("a");
    for steps in 0..3 {
        last = status("a");
        last.steps = steps;
        std::fs::write(&file, last.to_json()).unwrap();
        let scrape = exporter.scrape();
        assert_eq!(scrape.value("steps_total", &[]), Some(steps as f64));
        assert_eq!(scrape.value(EXIT, &[]), None);
    }

    backdate(&file, 20);
    assert_eq!(exporter.scrape().value(EXIT, &[]), None, "a hiccup");
    backdate(&file, 31);
    for _ in 0..2 {
        let killed = exporter.scrape().value(EXIT, &[("reason", "killed")]);
        assert_eq!(killed, Some(last.written_at));
    }
}

#[test]
fn a_trainer_that_was_killed_before_its_first_scrape_is_found_out() {
    let dir = TempDir::new().unwrap();
    dead(&dir, "a", &status("a").to_json());
    let scrape = Running::on(&dir).scrape_when("the exit", |s| s.value(EXIT, &[]).is_some());
    assert_eq!(scrape.labels(EXIT, "reason"), ["killed"]);
    assert_eq!(scrape.value("steps_total", &[]), None);
}

#[test]
fn a_lock_that_was_seen_held_is_believed_though_the_status_is_newer() {
    let dir = TempDir::new().unwrap();
    let folder = live(&dir, &status("a"));
    let exporter = Running::on(&dir);
    assert_eq!(exporter.scrape().labels("steps_total", "trainer"), ["a"]);
    folder.write(&status("a")).unwrap();
    drop(folder);
    // Another test's child can hold the lock for a moment, between its fork and its exec.
    let is_alive = || highwater_status::directory::is_alive(&dir.path().join("a")).unwrap();
    crate::harness::eventually("the lock", || (!is_alive()).then_some(()));
    assert_eq!(exporter.scrape().labels(EXIT, "reason"), ["killed"]);
}
