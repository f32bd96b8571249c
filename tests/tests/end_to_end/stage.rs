//! Where faults happen: a node with an exporter, and a healthy trainer that must notice nothing.

use highwater::Status;
use highwater_tests::{Exporter, Node, Process, Scrape, command, eventually};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub const TRAINER: &str = env!("CARGO_BIN_EXE_fault-trainer");
pub const EXIT: &str = "trainer_exit_timestamp_seconds";

/// The fault trainer's result without Highwater.
pub static LOSS: LazyLock<String> =
    LazyLock::new(|| Process::start(command(TRAINER).env("HIGHWATER_DISABLED", "1")).final_loss());

pub struct Stage {
    pub exporter: Exporter,
    healthy: Process,
    pub node: Node,
}

impl Stage {
    pub fn new() -> Self {
        let node = Node::default();
        Self::with(node.exporter(), node)
    }

    pub fn with(exporter: Exporter, node: Node) -> Self {
        let healthy = start(&mut on(&node, "healthy", command(TRAINER)));
        eventually("its status", || steps(&exporter.scrape(), "healthy"));
        Self {
            exporter,
            healthy,
            node,
        }
    }

    pub fn trainer(&self, run: &str) -> Command {
        on(&self.node, run, command(TRAINER))
    }

    /// Waits until the trainer of `run` is seen to make steps.
    #[track_caller]
    pub fn advancing(&self, run: &str) -> Scrape {
        advancing(&self.exporter, run)
    }

    /// Waits for the only exit of `run`, and gives its reason, phase and scope.
    #[track_caller]
    pub fn exit(&self, run: &str) -> [String; 3] {
        let has_ended = |scrape: &Scrape| scrape.value(EXIT, &[("run", run)]).is_some();
        let scrape = self.exporter.scrape_when("an exit", has_ended);
        assert_eq!(steps(&scrape, run), None, "a dead trainer's series stay");
        let exit = scrape.select(EXIT, &[("run", run)])[0];
        ["reason", "phase", "scope"].map(|label| exit.label(label).to_owned())
    }

    pub fn status_of(&self, trainer: &str) -> Status {
        highwater::status::directory::read(&self.node.status_dir().join(trainer)).unwrap()
    }

    /// Checks what no fault may change.
    #[track_caller]
    pub fn end(mut self) {
        self.advancing("healthy");
        // Any one scrape can be slow on a loaded machine.
        let scrape = eventually("a scrape within a second", || {
            let start = Instant::now();
            Some(self.exporter.scrape()).filter(|_| start.elapsed() < Duration::from_secs(1))
        });
        assert_eq!(scrape.skipped(), []);
        assert_exact(&scrape, "healthy");
        assert_eq!(self.healthy.final_loss(), *LOSS);
        assert_eq!(self.exit("healthy"), ["finished", "", ""]);
    }
}

/// Makes the trainer that `command` runs publish on `node`.
pub fn on(node: &Node, run: &str, mut command: Command) -> Command {
    command
        .env("HIGHWATER_DIR", node.status_dir())
        .env("HIGHWATER_RUN", run)
        .env("RUST_BACKTRACE", "0");
    command
}

#[track_caller]
pub fn start(trainer: &mut Command) -> Process {
    let mut process = Process::start(trainer);
    process.line_with("first round done");
    process
}

pub fn steps(scrape: &Scrape, run: &str) -> Option<f64> {
    scrape.value("steps_total", &[("run", run)])
}

#[track_caller]
pub fn advancing(exporter: &Exporter, run: &str) -> Scrape {
    let first = eventually(run, || steps(&exporter.scrape(), run));
    exporter.scrape_when("more steps", |scrape| steps(scrape, run) > Some(first))
}

/// The fault trainer's loss has a temporary of a known size.
#[track_caller]
pub fn assert_exact(scrape: &Scrape, run: &str) {
    let loss = [("run", run), ("scope", "model.loss"), ("phase", "forward")];
    assert_eq!(
        scrape.value("scope_growth_bytes", &loss),
        Some(4096.),
        "{run}"
    );
}

pub fn problems(scrape: &Scrape, run: &str, kind: &str) -> f64 {
    scrape
        .value("problems_total", &[("run", run), ("kind", kind)])
        .unwrap()
}

/// Lets the trainer finish with its usual result, and checks that it warned once, with `words`.
#[track_caller]
pub fn finish_with_one_warning(mut trainer: Process, words: &str) {
    assert_eq!(trainer.final_loss(), *LOSS);
    let said = trainer.stderr();
    assert_eq!(said.lines().count(), 1, "{said}");
    assert!(said.contains(words), "{said}");
}

/// Runs the rest of its arguments in new namespaces, as their root.
pub fn unshare(namespaces: &[&str]) -> Command {
    let mut unshare = command("unshare");
    unshare.args(["--user", "--map-root-user"]).args(namespaces);
    unshare
}

/// Fails the test at once, naming what the machine lacks, unless `trial` succeeds.
#[track_caller]
pub fn require(what: &str, trial: &mut Command) {
    let output = trial.output();
    let works = output.as_ref().is_ok_and(|output| output.status.success());
    assert!(works, "this test needs {what}: {output:?}");
}
