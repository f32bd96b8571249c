use crate::harness::process::{Running, command};
use crate::harness::scrape::Scrape;
use crate::harness::trainers::{backdate, dead, ended, live, status};
use highwater_status::folder::Folder;
use highwater_status::last_state::{LastStateWriter, PackedPath, Place};
use highwater_status::{DeviceId, ExitReason, Finding, OutOfMemory, Phase, build};
use tempfile::TempDir;

const EXIT: &str = "trainer_exit_timestamp_seconds";

fn families_of<'a>(scrape: &'a Scrape, trainer: &str) -> Vec<&'a str> {
    let own = scrape
        .series
        .iter()
        .filter(|one| one.label("trainer") == trainer);
    own.map(|one| one.name.as_str()).collect()
}

#[test]
fn a_killed_trainer_leaves_only_its_exit_embedded_or_not() {
    for embedded in [false, true] {
        let dir = TempDir::new().unwrap();
        let exporter = Running::on(&dir);
        let mut status = status("a");
        status.embedded = embedded;
        let last_state = LastStateWriter::new().unwrap();
        let folder = Folder::create(dir.path(), &status, Some(&last_state)).unwrap();
        let place = Place {
            path: Some(&PackedPath::new("blocks.7")),
            phase: Phase::Forward,
            step: Some(3),
            is_training: true,
        };
        last_state.set_open(0, Some(place));
        last_state.set_level(0, DeviceId::Cpu, 4321, &Default::default());
        assert_eq!(families_of(&exporter.scrape(), "a").is_empty(), embedded);

        drop(folder);
        let scrape = exporter.scrape_when("the exit", |scrape| scrape.value(EXIT, &[]).is_some());
        assert_eq!(
            families_of(&scrape, "a"),
            [EXIT, "trainer_exit_allocated_bytes"]
        );
        let labels = [
            ("reason", "killed"),
            ("scope", "blocks.7"),
            ("phase", "forward"),
        ];
        assert_eq!(scrape.value(EXIT, &labels), Some(status.written_at));
        assert_eq!(
            scrape.value("trainer_exit_allocated_bytes", &[]),
            Some(4321.0)
        );
    }
}

#[test]
fn an_embedded_trainers_out_of_memory_exit_shows_before_its_process_ends() {
    let dir = TempDir::new().unwrap();
    let mut status = ended(status("a"), ExitReason::OutOfMemory, 0.0);
    status.embedded = true;
    let _folder = live(&dir, &status);
    let scrape = Running::on(&dir).scrape();
    assert!(
        scrape
            .value(
                EXIT,
                &[
                    ("reason", "oom"),
                    ("scope", "blocks.3"),
                    ("phase", "backward")
                ]
            )
            .is_some()
    );
}

#[test]
fn an_exit_goes_after_fifteen_minutes() {
    let dir = TempDir::new().unwrap();
    for (id, minutes) in [("recent", 12.0), ("old", 15.1)] {
        dead(
            &dir,
            id,
            &ended(status(id), ExitReason::Finished, minutes * 60.0).to_json(),
        );
    }
    assert_eq!(
        Running::on(&dir).scrape().labels(EXIT, "trainer"),
        ["recent"]
    );
}

#[test]
fn a_crash_loop_keeps_its_newest_exits_and_everyone_elses() {
    let dir = TempDir::new().unwrap();
    let mut other = ended(status("other"), ExitReason::OutOfMemory, 600.0);
    other.run = "other".into();
    dead(&dir, "other", &other.to_json());
    for n in 0..1000 {
        let id = format!("{n:04}");
        let mut status = ended(status(&id), ExitReason::Panic, 0.0);
        status.exit.as_mut().unwrap().at = other.written_at - f64::from(n) / 10.0;
        dead(&dir, &id, &status.to_json());
    }
    let expected: Vec<_> = ["other".to_owned()]
        .into_iter()
        .chain((0..16).map(|n| format!("{n:04}")))
        .collect();
    assert_eq!(Running::on(&dir).scrape().labels(EXIT, "trainer"), expected);
}

#[test]
fn exits_of_many_runs_are_capped() {
    let dir = TempDir::new().unwrap();
    for n in 0..300 {
        let mut status = ended(status("a"), ExitReason::Error, 0.0);
        status.run = n.to_string();
        dead(&dir, &status.run, &status.to_json());
    }
    assert_eq!(Running::on(&dir).scrape().select(EXIT, &[]).len(), 256);
}

#[test]
fn finished_runs_push_out_no_death() {
    let dir = TempDir::new().unwrap();
    let death = ended(status("death"), ExitReason::OutOfMemory, 600.0);
    dead(&dir, "death", &death.to_json());
    for id in (0..20).map(|n| n.to_string()) {
        dead(
            &dir,
            &id,
            &ended(status(&id), ExitReason::Finished, 0.0).to_json(),
        );
    }
    let scrape = Running::on(&dir).scrape();
    assert_eq!(scrape.select(EXIT, &[]).len(), 16);
    assert_eq!(scrape.select(EXIT, &[("reason", "oom")]).len(), 1);
}

#[test]
fn a_trainer_that_is_killed_after_a_long_stop_has_its_exit() {
    let dir = TempDir::new().unwrap();
    let mut status = status("a");
    let now = status.written_at;
    status.written_at -= 3600.0;
    let folder = live(&dir, &status);
    backdate(&dir.path().join("a/status.json"), 3600);
    let exporter = Running::on(&dir);
    assert_eq!(exporter.scrape().labels("steps_total", "trainer"), ["a"]);
    drop(folder);
    let killed = |scrape: &Scrape| scrape.value(EXIT, &[("reason", "killed")]);
    let at = killed(&exporter.scrape_when("the exit", |scrape| killed(scrape).is_some()));
    assert!(at >= Some(now), "{at:?}");
    assert_eq!(killed(&exporter.scrape()), at);
}

#[test]
fn a_suspended_trainers_kill_outlasts_the_exporter() {
    let (dir, state) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let start = || Running::start(command(&dir).env("STATE_DIRECTORY", state.path()));
    let mut status = status("a");
    let now = status.written_at;
    status.written_at -= 3600.0;
    let folder = live(&dir, &status);
    backdate(&dir.path().join("a/status.json"), 3600);
    // This one was killed an hour ago, and was never seen suspended.
    status.trainer = "b".into();
    backdate(&dead(&dir, "b", &status.to_json()), 3600);
    assert_eq!(start().scrape().labels("steps_total", "trainer"), ["a"]);

    drop(folder);
    let killed = |scrape: &Scrape| scrape.value(EXIT, &[("reason", "killed")]);
    let at = killed(&start().scrape_when("the exit", |scrape| killed(scrape).is_some()));
    assert!(at >= Some(now), "{at:?}");
    assert_eq!(killed(&start().scrape()), at);

    let notes = || state.path().join(".suspended").read_dir().unwrap();
    notes().for_each(|note| backdate(&note.unwrap().path(), 16 * 60));
    assert_eq!(killed(&start().scrape()), None);
    // The page still needs the date.
    assert_eq!(notes().count(), 1);
    notes().for_each(|note| backdate(&note.unwrap().path(), 25 * 3600));
    start().scrape();
    assert_eq!(notes().count(), 0);
}

#[test]
fn a_state_directory_that_cannot_be_written_costs_one_warning() {
    let dir = TempDir::new().unwrap();
    let mut status = status("a");
    status.written_at -= 3600.0;
    let _folder = live(&dir, &status);
    let file = tempfile::NamedTempFile::new().unwrap();
    let exporter = Running::start(command(&dir).env("STATE_DIRECTORY", file.path()));
    for _ in 0..2 {
        assert_eq!(exporter.scrape().labels("steps_total", "trainer"), ["a"]);
    }
    assert_eq!(exporter.log().matches("set STATE_DIRECTORY").count(), 1);
}

#[test]
fn a_death_keeps_its_owner_and_its_causes_and_a_finished_run_does_not() {
    let dir = TempDir::new().unwrap();
    for (id, reason) in [
        ("died", ExitReason::OutOfMemory),
        ("done", ExitReason::Finished),
    ] {
        let mut status = ended(status(id), reason, 0.0);
        status.workload.user = Some("u7".into());
        status.devices[0].findings = vec![build!(Finding { bytes: 500 })];
        status.devices[0].last_oom = Some(build!(OutOfMemory {
            requested_bytes: Some(900)
        }));
        dead(&dir, id, &status.to_json());
    }
    let scrape = Running::on(&dir).scrape();
    let died = [("trainer", "died")];
    assert_eq!(scrape.value("finding_bytes", &died), Some(500.0));
    assert_eq!(scrape.value("last_oom_requested_bytes", &died), Some(900.0));
    assert_eq!(scrape.labels("workload_info", "user"), ["u7"]);
    assert_eq!(
        families_of(&scrape, "done"),
        [EXIT, "trainer_exit_allocated_bytes"]
    );
}
