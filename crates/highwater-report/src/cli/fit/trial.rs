//! One run of the user's command, in a status directory of its own, until it has made a few steps.

use super::keeper::Keeper;
use super::signals::Signals;
use super::tell;
use anyhow::{Context, Result, bail};
use highwater_analysis::words::text::count;
use highwater_status::evidence::Evidence;
use highwater_status::{ExitReason, Status, directory};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// The first step has no optimizer state yet, so it isn't like the others.
pub const LEAST_STEPS: u64 = 2;
const POLL: Duration = Duration::from_millis(50);
/// After this long without a step, the user is told what the wait is for.
const PATIENCE: Duration = Duration::from_secs(60);
/// How much of a failed command's output is shown.
const OUTPUT_BYTES: u64 = 8 << 10;
/// A shell adds this to the number of the signal that has ended a command.
const SIGNALLED: u8 = 128;
const HOW_TO_MEASURE: &str = "The command must use Highwater, as `python -m highwater train.py` \
                              does, and must pass its environment on to the trainer";

pub enum Outcome {
    Measured(Vec<(Status, Evidence)>),
    OutOfMemory,
    /// The command has failed or was interrupted, and `fit` should exit with this code.
    Failed {
        code: u8,
        account: String,
    },
}

pub struct Runner {
    steps: u64,
    signals: Signals,
}

impl Runner {
    pub fn new(steps: u64) -> Result<Self> {
        let signals = Signals::catch()?;
        Ok(Self { steps, signals })
    }

    pub fn run(&self, words: &[OsString], size: u64) -> Result<Outcome> {
        let scratch = tempfile::Builder::new().prefix("highwater-fit-").tempdir();
        let scratch = scratch.context("can't make a folder for the run")?;
        let [root, log] = ["status", "output"].map(|name| scratch.path().join(name));
        // It is dropped before the folder, so that nothing writes there while that is removed.
        let mut keeper = start(words, &root, &log)?;
        let mut hint_at = Some(Instant::now() + PATIENCE);
        loop {
            std::thread::sleep(POLL);
            // The folders are read after this, so they hold all that an ended command has written.
            let ended = keeper.try_wait()?;
            if let Some(signal) = self.signals.received() {
                let (code, account) = (SIGNALLED + signal, "interrupted".into());
                return Ok(Outcome::Failed { code, account });
            }
            let trainers = trainers(&root);
            if trainers.iter().any(|(_, status)| has_run_out(status)) {
                return Ok(Outcome::OutOfMemory);
            }
            if let Some(failure) = ended.filter(|ended| !ended.success()) {
                return Ok(failed(failure, &log));
            }
            let wanted = ended.map_or(self.steps, |_| LEAST_STEPS);
            if let Some(trainers) = after_steps(&trainers, wanted) {
                return Ok(Outcome::Measured(trainers));
            }
            let steps = trainers.iter().map(|(_, status)| status.steps).max();
            match (ended, steps) {
                (Some(_), None) => {
                    bail!("the command ended, and no trainer was seen. {HOW_TO_MEASURE}")
                }
                (Some(_), Some(steps)) => bail!(
                    "the command ended after {}, and must make at least {LEAST_STEPS}. If its data \
                     has too few samples for a size of {size}, give --at-most",
                    count(steps, "step")
                ),
                (None, None) if hint_at.take_if(|at| Instant::now() > *at).is_some() => {
                    tell(format_args!(
                        "no trainer yet. {HOW_TO_MEASURE}. Still waiting: "
                    ));
                }
                (None, _) => {}
            }
        }
    }
}

fn start(words: &[OsString], root: &Path, log: &Path) -> Result<Keeper> {
    let output = File::create(log).context("can't make a file for the command's output")?;
    Keeper::start(words, output, |command| {
        command
            .env(directory::FIT_VARIABLE, root)
            .env_remove("HIGHWATER_DISABLED")
            .env_remove("HIGHWATER_BLOCKS_DISABLED")
            .env("OTEL_SDK_DISABLED", "true")
    })
}

/// The folders with their statuses, by rank.
fn trainers(root: &Path) -> Vec<(PathBuf, Status)> {
    let folders = directory::folders(root).into_iter().flatten();
    let read = folders.filter_map(|folder| Some((directory::read(&folder).ok()?, folder)));
    let mut trainers: Vec<_> = read.map(|(status, folder)| (folder, status)).collect();
    trainers.sort_by_key(|(_, status)| status.rank);
    trainers
}

/// A trainer that skips the batch or tries a smaller one has run out all the same.
fn has_run_out(status: &Status) -> bool {
    let failures = status.devices.iter().flat_map(|device| &device.failure);
    let mut reasons = (failures.map(|it| it.reason)).chain(status.exit.iter().map(|it| it.reason));
    reasons.any(|reason| reason == ExitReason::OutOfMemory)
}

/// The evidence, once every trainer that trains has so many steps in it. A launcher makes no steps.
fn after_steps(trainers: &[(PathBuf, Status)], steps: u64) -> Option<Vec<(Status, Evidence)>> {
    let trains = |status: &Status| status.steps > 0 || status.running.is_some();
    let read = |(folder, status): &(PathBuf, Status)| {
        let evidence = (status.steps >= steps).then(|| directory::read_evidence(folder).ok())??;
        let last = evidence.devices.first()?.measurements.last_finished_step?;
        (last + 1 >= steps).then(|| (status.clone(), evidence))
    };
    let training = trainers.iter().filter(|(_, status)| trains(status));
    (training.map(read).collect::<Option<Vec<_>>>()).filter(|all| !all.is_empty())
}

fn failed(status: ExitStatus, log: &Path) -> Outcome {
    let by_signal = status.signal().map(|signal| SIGNALLED + signal as u8);
    let code = by_signal.or(status.code().map(|code| code as u8));
    let account = match tail(log).unwrap_or_default().trim_end() {
        "" => format!("the command failed ({status}), and printed nothing."),
        output => format!("the command failed ({status}). Its output ends with:\n{output}"),
    };
    Outcome::Failed {
        code: code.unwrap_or(crate::cli::FAILED),
        account,
    }
}

fn tail(log: &Path) -> std::io::Result<String> {
    let (mut file, mut bytes) = (File::open(log)?, Vec::new());
    let start = fs::metadata(log)?.len().saturating_sub(OUTPUT_BYTES);
    file.seek(SeekFrom::Start(start))?;
    file.take(OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
