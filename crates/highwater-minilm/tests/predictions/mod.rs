//! Holds what `plan` and `fit` predict for a real candle trainer against its real runs.

pub mod trainer;

use highwater::status::{ExitReason, directory};
use highwater_tests::{Binary, command};
use serde_json::Value;
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// A device with little memory, for as long as it lives.
pub trait SmallDevice {
    /// The flags that tell `plan` and `fit` about it.
    fn flags(&self) -> String;

    /// Makes a trainer run on it.
    fn confine(&self, _trainer: &mut Command) {}
}

struct Run {
    folder: TempDir,
    /// `None` if it ran out of memory.
    peak: Option<u64>,
}

/// The arguments with which this program runs only the calling test.
fn own_test() -> [String; 4] {
    let test = std::thread::current().name().unwrap().to_owned();
    ["--include-ignored", "--nocapture", "--exact", &test].map(str::to_owned)
}

fn prepare(mut command: Command) -> Command {
    // Each worker of the matrix library would allocate a buffer whenever it first gets work.
    command
        .env("RAYON_NUM_THREADS", "1")
        .env("RUST_BACKTRACE", "0");
    // Source lines take longer to find than these steps do.
    command
        .env("HIGHWATER_STACKS", "off")
        .stderr(Stdio::piped());
    command
}

fn run(job: impl ToString, device: Option<&dyn SmallDevice>) -> Run {
    let folder = TempDir::new().unwrap();
    let mut trainer = prepare(command(std::env::current_exe().unwrap()));
    trainer
        .args(own_test())
        .env(trainer::VARIABLE, job.to_string());
    device.inspect(|device| device.confine(&mut trainer));
    let output = trainer
        .env("HIGHWATER_DIR", folder.path())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let own = directory::folders(folder.path()).unwrap().next();
    let status = directory::read(&own.expect(&said)).unwrap();
    let ran_out = status.exit.unwrap().reason == ExitReason::OutOfMemory;
    assert!(ran_out || output.status.success(), "{said}");
    let peak = status.devices[0].lifetime_peak.filter(|_| !ran_out);
    Run { folder, peak }
}

fn answer(mut report: Command, field: &str) -> u64 {
    let output = report.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let answer: Value = serde_json::from_slice(&output.stdout).expect(&said);
    answer[field]
        .as_u64()
        .unwrap_or_else(|| panic!("{answer:#}"))
}

fn plan(run: &Run, flags: &str, field: &str) -> u64 {
    let mut report = Binary::Report.command();
    report.args(["plan", "--json"]).arg(run.folder.path());
    report.args(flags.split_whitespace());
    answer(report, field)
}

fn fit(flags: &str) -> u64 {
    let mut report = prepare(Binary::Report.command());
    report
        .args(["fit", "--json"])
        .args(flags.split_whitespace());
    report.args(["--", "env", &format!("{}={{}}", trainer::VARIABLE)]);
    report
        .arg(std::env::current_exe().unwrap())
        .args(own_test());
    answer(report, "largest")
}

/// Prints each row of the table, and keeps those that miss their target.
#[derive(Default)]
struct Table(Vec<String>);

impl Table {
    fn add(&mut self, row: String, is_met: bool) {
        println!("{row}{}", if is_met { "" } else { "  MISSED" });
        self.0.extend((!is_met).then_some(row));
    }
}

/// Checks every row of the table from one run with this `batch`.
pub fn check<D: SmallDevice>(batch: u64, small_device: impl FnOnce() -> D) {
    let (mut table, seen) = (Table::default(), run(batch, None));
    let (large, half) = (8 * batch, batch / 2);
    for (flags, job, tolerance) in [
        (format!("--batch {large}"), format!("{large}"), 3.0),
        (format!("--batch {half}"), format!("{half}"), 3.0),
        (
            "--checkpoint auto".into(),
            format!("{batch} checkpoint"),
            6.0,
        ),
        (
            format!("--batch {large} --checkpoint auto"),
            format!("{large} checkpoint"),
            6.0,
        ),
        ("--optimizer sgd".into(), format!("{batch} sgd"), 3.0),
    ] {
        let (predicted, real) = (
            plan(&seen, &flags, "peak_bytes"),
            run(job, None).peak.unwrap(),
        );
        let error = 100.0 * (predicted as f64 / real as f64 - 1.0);
        let row = format!("{flags}: {predicted} for {real} bytes, {error:+.2}%");
        table.add(row, error.abs() <= tolerance);
    }

    let device = small_device();
    let flags = device.flags();
    let planned = plan(&run(batch, Some(&device)), &flags, "largest_batch");
    let failed = run(4 * planned, Some(&device));
    assert_eq!(failed.peak, None);
    let mut outcomes = std::collections::HashMap::new();
    let mut runs =
        |size| *(outcomes.entry(size)).or_insert_with(|| run(size, Some(&device)).peak.is_some());
    for (name, answer, percent) in [
        ("plan", planned, 90),
        ("fit", fit(&flags), 90),
        (
            "plan after a failure",
            plan(&failed, &flags, "largest_batch"),
            50,
        ),
    ] {
        // If this size ran, the answer would be too small a share of the largest.
        let too_large = answer * 100 / percent + 1;
        let outcome = [answer > 0 && runs(answer), runs(too_large)];
        let [own, larger] = outcome.map(|runs| if runs { "runs" } else { "runs out" });
        let row = format!("largest batch by {name}: {answer} {own}, and {too_large} {larger}");
        table.add(row, outcome == [true, false]);
    }
    assert!(table.0.is_empty(), "{:#?}", table.0);
}
