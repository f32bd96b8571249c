use crate::stage::{LOSS, TRAINER, on, require, start, unshare};
use highwater::Status;
use highwater::status::recording::{Event, Reader};
use highwater::status::{Exit, ExitReason, directory};
use highwater_tests::{Node, Process, Signal, command, eventually};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

const MIB: u64 = 1 << 20;

/// A trainer whose fault comes in step 3, after the steps that it records from the start.
fn recorded(node: &Node, fault: &str) -> Command {
    let mut trainer = on(node, fault, command(TRAINER));
    trainer
        .env("HIGHWATER_RECORD", node.path("run.jsonl"))
        .env("HIGHWATER_RECORD_STEPS", "1")
        // Any core dump goes there.
        .current_dir(node.path(""))
        .arg(fault);
    trainer
}

fn status_in(root: &Path) -> Option<Status> {
    directory::read(&directory::folders(root).ok()?.next()?).ok()
}

fn events(node: &Node) -> Vec<Event> {
    let file = std::fs::read(node.path("run.jsonl")).unwrap_or_default();
    let reader = Reader::new(file.as_slice()).into_iter().flatten();
    reader.map(Result::unwrap).collect()
}

fn has_faulty_step(events: &[Event]) -> bool {
    let is_in_it = |event: &Event| matches!(event, Event::Enter(enter) if enter.step == 3);
    events.iter().any(is_in_it)
}

/// Runs the trainer until it aborts. Returns its status, and the exits in that and in its recording.
fn aborted(fault: &str) -> (Status, [Exit; 2]) {
    let node = Node::default();
    let ended = Process::start(&mut recorded(&node, fault)).wait();
    assert_eq!(ended.signal(), Some(Signal::ABORT.as_raw()));
    let (status, events) = (status_in(&node.status_dir()).unwrap(), events(&node));
    assert!(has_faulty_step(&events));
    let Some(Event::End(end)) = events.last() else {
        panic!("the recording ends with {:?}", events.last());
    };
    let exits = [status.exit.clone().unwrap(), end.clone()];
    for exit in &exits {
        let scope = &exit.location.as_ref().unwrap().scope;
        assert_eq!((scope.as_str(), exit.step), ("model.loss", Some(3)));
    }
    assert_eq!(status.steps, 3);
    (status, exits)
}

#[test]
fn an_abort_keeps_its_step_its_total_and_the_peak_before_it() {
    let (status, exits) = aborted("abort");
    assert_eq!(exits.map(|exit| exit.reason), [ExitReason::Killed; 2]);
    let device = &status.devices[0];
    assert_eq!(device.failure.as_ref().unwrap().moment.allocated / MIB, 100);
    let worst = device.worst.as_ref().unwrap();
    assert_eq!((worst.allocated / MIB, worst.step), (600, Some(3)));
    assert_eq!(worst.location.scope, "model.loss.spike");
}

#[test]
fn a_refusal_on_the_host_is_written_before_rust_aborts() {
    let (status, exits) = aborted("refused");
    let told = exits.map(|exit| (exit.reason, exit.requested_bytes));
    assert_eq!(told, [(ExitReason::OutOfMemory, Some(1 << 60)); 2]);
    let rows = &status.devices[0].failure.as_ref().unwrap().moment.scopes;
    assert!(rows.iter().any(|row| row.scope == "model.loss" && row.open));
}

/// If each refusal waited for the files, this would take over ten minutes.
#[test]
fn refusals_that_are_handled_in_a_loop_do_no_harm() {
    let node = Node::default();
    let mut trainer = start(&mut recorded(&node, "refused-and-handled"));
    assert_eq!(trainer.final_loss(), *LOSS);
    let exit = status_in(&node.status_dir()).unwrap().exit.unwrap();
    assert_eq!(exit.reason, ExitReason::Finished);
    assert!(events(&node).len() < 1000);
}

#[test]
fn a_kill_in_a_long_scope_keeps_what_the_scope_had_taken() {
    let node = Node::default();
    let mut trainer = Process::start(&mut recorded(&node, "grow"));
    eventually("the growth to be published and recorded", || {
        let device = status_in(&node.status_dir())?.devices.remove(0);
        let has_grown = device.in_progress?.allocated / MIB == 3072;
        (has_grown && has_faulty_step(&events(&node))).then_some(())
    });
    trainer.kill();
    let device = status_in(&node.status_dir()).unwrap().devices.remove(0);
    let failure = device.failure.unwrap();
    assert_eq!(device.allocated.unwrap() / MIB, 3072);
    assert_eq!(failure.moment.allocated / MIB, 3072);
    assert!(failure.details_age.is_some() && !failure.moment.scopes.is_empty());
}

/// Runs `script` in a mount namespace of its own, with the trainer as `$0`.
fn in_mount_namespace(node: &Node, script: &str) {
    require("mount namespaces", unshare(&["--mount"]).arg("true"));
    let mut shell = on(node, "private", unshare(&["--mount"]));
    shell.env("XDG_STATE_HOME", node.path("state"));
    shell.current_dir(node.path(""));
    Process::run(shell.args(["sh", "-ec", script, TRAINER]), 0);
}

#[test]
#[ignore = "needs namespaces; run tests/run"]
fn a_death_outlasts_the_clearing_of_dev_shm() {
    let node = Node::default();
    let copies = node.path("state/highwater");
    in_mount_namespace(&node, r#""$0" panic || true"#);
    assert!(!copies.exists(), "another directory needs no copy");

    // The mount goes with the namespace.
    let script = r#"mount -t tmpfs private /dev/shm
        HIGHWATER_DIR=/dev/shm/highwater "$0" panic || true"#;
    in_mount_namespace(&node, script);
    let exit = status_in(&copies).unwrap().exit.unwrap();
    assert_eq!((exit.reason, exit.step), (ExitReason::Panic, Some(3)));
}

#[test]
#[ignore = "needs namespaces; run tests/run"]
fn an_ending_in_a_full_directory_is_no_kill() {
    let node = Node::default();
    // The trainer finishes when its input closes, which is once the directory is full.
    let script = r#"mkdir status; mount -t tmpfs -o size=512k small status
        {
            until [ -e status/*/lock ]; do sleep 0.1; done
            until grep -q 'No space' warnings; do cat /dev/zero >>status/.filler || sleep 0.1; done
        } | "$0" 2>warnings
        mkdir kept; cp -r status/* kept"#;
    in_mount_namespace(&node, script);
    let exit = status_in(&node.path("kept")).unwrap().exit.unwrap();
    assert_eq!(exit.reason, ExitReason::Finished);
}
