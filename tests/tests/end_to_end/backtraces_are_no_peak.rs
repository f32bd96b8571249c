use crate::stage::{TRAINER, on};
use highwater::status::{DeviceStatus, directory};
use highwater_tests::{Node, Process, command};

/// The host's figures after the trainer has met `fault`, and what the trainer printed.
fn outcome(fault: &str, backtrace: &str) -> (DeviceStatus, String) {
    let node = Node::default();
    let mut trainer = on(&node, fault, command(TRAINER));
    trainer.env("HIGHWATER_RECORD", node.path("run.jsonl"));
    let mut trainer = Process::start(trainer.arg(fault).env("RUST_BACKTRACE", backtrace));
    trainer.wait();
    let folder = directory::folders(&node.status_dir()).unwrap().next();
    let mut status = directory::read(&folder.unwrap()).unwrap();
    (status.devices.remove(0), trainer.stderr())
}

#[test]
fn the_symbols_that_a_backtrace_loads_are_in_no_figure() {
    for fault in ["panic", "refused", "printed-error"] {
        let ((plain, _), (traced, printed)) = (outcome(fault, "0"), outcome(fault, "1"));
        assert!(
            printed.contains("fault_trainer::step"),
            "{fault}: {printed}"
        );
        let [before, after] = [&plain, &traced].map(|host| host.lifetime_peak.unwrap());
        // The symbols take tens of MiB. The lines of the trainer's own functions are still counted,
        // unless the compiler has put them into a unit that is loaded already.
        assert!(
            after < before + (512 << 10),
            "{fault}: {before} became {after}"
        );
        assert_eq!(traced.findings.len(), plain.findings.len(), "{fault}");
    }
}
