//! Runs one case, reads its last status, and holds its evidence to that.

use highwater::status::{DeviceStatus, Finding, FindingKind, Origin, Status, directory};
use std::path::{Path, PathBuf};
use std::process::Command;

pub const MIB: u64 = 1 << 20;

/// The sources travel with the test, since a GPU machine may have only the binaries.
const SOURCES: [(&str, &str); 5] = [
    ("frozen.rs", include_str!("../../src/frozen.rs")),
    ("leaks.rs", include_str!("../../src/leaks.rs")),
    ("peaks.rs", include_str!("../../src/peaks.rs")),
    ("refusals.rs", include_str!("../../src/refusals.rs")),
    ("trainer.rs", include_str!("../../src/trainer.rs")),
];

pub struct Run {
    pub status: Status,
    pub stderr: String,
}

impl Run {
    pub fn new(case: &str, steps: usize, is_cured: bool) -> Self {
        let program = match std::env::var_os("HIGHWATER_BIN_DIR") {
            Some(folder) => Path::new(&folder).join("highwater-faults"),
            None => PathBuf::from(env!("CARGO_BIN_EXE_highwater-faults")),
        };
        let root = tempfile::tempdir().unwrap();
        let mut command = Command::new(program);
        command.args([case, "--steps", &steps.to_string()]);
        command
            .args(is_cured.then_some("--cured"))
            .args(crate::IS_GPU.then_some("--gpu"));
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("HIGHWATER_")) {
            command.env_remove(name);
        }
        command
            .env("HIGHWATER_DIR", root.path())
            .env("RAYON_NUM_THREADS", "1");
        let output = command.env("RUST_BACKTRACE", "0").output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        println!(
            "\n{case}{}: {}\n{stderr}",
            if is_cured { ", cured" } else { "" },
            output.status
        );
        let folder = directory::folders(root.path()).unwrap().next().unwrap();
        let run = Self {
            status: directory::read(&folder).unwrap(),
            stderr,
        };
        assert_eq!(output.status.success(), run.device().failure.is_none());

        run.assert_evidence_tells_the_same(&folder);

        let origins = run.device().worst.as_ref().unwrap().origins.unwrap();
        println!("peak {}: {origins:?}", run.peak());
        for finding in &run.device().findings {
            println!("{}: {} {}", finding.kind, finding.text, finding.cure);
        }
        // On the host, the tensors' headers are too small to be listed.
        assert!(!crate::IS_GPU || origins[Origin::Unknown] * 100 < run.peak());
        run
    }

    /// A reader must come to the trainer's findings, and draw its peak, from the evidence alone.
    fn assert_evidence_tells_the_same(&self, folder: &Path) {
        let evidence = directory::read_evidence(folder).unwrap();
        for told in &self.status.devices {
            let stored = evidence.device(told.device).unwrap();
            let (findings, notes) = highwater_analysis::findings::find(&evidence, stored);
            assert_eq!(findings, told.findings);
            assert!(notes.iter().all(|note| told.notes.contains(note)));
        }
        let mut bare = self.status.clone();
        bare.devices[0].findings.clear();
        let read = highwater_analysis::run::Run::of_status(bare, Some(evidence), 0, None);
        assert_eq!(read.summary.findings.len(), self.device().findings.len());
        let drawn = read.timelines[0].peak.unwrap();
        let worst = self.device().worst.as_ref().unwrap();
        assert_eq!(drawn.bytes, worst.allocated);
        assert_eq!(
            read.names.path(drawn.key).unwrap_or_default(),
            worst.location.scope
        );
    }

    pub fn device(&self) -> &DeviceStatus {
        let device = &self.status.devices[0];
        assert_eq!(device.device != highwater::DeviceId::Cpu, crate::IS_GPU);
        device
    }

    pub fn peak(&self) -> u64 {
        self.device().lifetime_peak.unwrap()
    }

    pub fn finding(&self, kind: FindingKind) -> Option<&Finding> {
        self.device()
            .findings
            .iter()
            .find(|finding| finding.kind == kind)
    }

    /// Checks that the finding's source is a line that has this code.
    pub fn assert_source(&self, finding: &Finding, code: &str) {
        self.assert_line(finding.source.as_deref().unwrap(), code);
    }

    /// The same for the line of its holder.
    pub fn assert_holder(&self, finding: &Finding, code: &str) {
        let holder = finding.holder.as_ref().expect("the finding has a holder");
        self.assert_line(holder.source.as_deref().unwrap(), code);
    }

    fn assert_line(&self, source: &str, code: &str) {
        let (path, line) = source.rsplit_once(':').unwrap();
        let (_, text) = SOURCES
            .iter()
            .find(|(name, _)| path.ends_with(name))
            .expect(source);
        let line = text
            .lines()
            .nth(line.parse::<usize>().unwrap() - 1)
            .unwrap();
        assert!(line.contains(code), "{source} is `{line}`");
    }

    /// Checks a leak's rate against the probe's readings at the ends of the steps.
    pub fn assert_rate(&self, leak: &Finding) {
        let ends: Vec<u64> = self
            .status
            .recent_steps
            .iter()
            .map(|step| step.end)
            .collect();
        let real = (ends[ends.len() - 1] - ends[1]) / (ends.len() as u64 - 2);
        let rate = leak.bytes_per_step.unwrap();
        assert!(rate.abs_diff(real) * 10 <= real, "{rate} against {real}");
    }
}

/// Runs a case and its twin, of which only the first may have a finding of this kind.
pub fn pair(case: &str, steps: usize, kind: FindingKind) -> (Finding, Run, Run) {
    let (faulty, cured) = (Run::new(case, steps, false), Run::new(case, steps, true));
    assert_eq!(cured.finding(kind), None);
    // The usual shape of a small healthy model's peak is all that a twin may be told.
    let usual = [FindingKind::Activations, FindingKind::OptimizerTemporaries];
    assert!((cured.device().findings.iter()).all(|finding| usual.contains(&finding.kind)));
    (faulty.finding(kind).unwrap().clone(), faulty, cured)
}

pub fn assert_saving(finding: &Finding, faulty: &Run, cured: &Run) {
    let (promised, real) = (finding.saving.unwrap(), faulty.peak() - cured.peak());
    println!("saving: {promised} promised, {real} real");
    assert!(promised.abs_diff(real) * 10 <= real);
}
