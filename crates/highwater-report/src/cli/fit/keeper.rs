//! The keeper is a copy of this program that stands between `fit` and one run of the command.
//!
//! As a new process, it has no descendants but the command's, whereas `fit` may have inherited
//! children or be a container's first process. It stops them all when its standard input closes,
//! which also happens when `fit` is killed.

use super::descendants::Descendants;
use super::signals::Signals;
use crate::cli::input::label;
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::Duration;

/// The hidden subcommand that runs [`execute`].
pub const SUBCOMMAND: &str = "keep-for-fit";
const POLL: Duration = Duration::from_millis(20);

/// What the keeper prints as JSON: the command's wait status, or why it couldn't run the command.
type Report = Result<i32, String>;

/// When it is dropped, it stops the command and waits until all of its processes are gone.
pub struct Keeper(Child);

impl Keeper {
    /// `prepare` sets the command's environment.
    pub fn start(
        words: &[OsString],
        output: File,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self> {
        // This path holds even if the program's file has been replaced.
        let keeper = prepare(&mut Command::new("/proc/self/exe"))
            .args([SUBCOMMAND, "--"])
            .args(words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(output)
            .spawn();
        keeper.map(Self).context("can't keep track of the command")
    }

    /// Tells how the command has ended, once it has. After that it must not be asked again.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        let (Some(own), Some(pipe)) = (self.0.try_wait()?, &mut self.0.stdout) else {
            return Ok(None);
        };
        if !own.success() {
            return Ok(Some(own));
        }
        let report: Report = serde_json::from_reader(pipe)?;
        let status = report.map_err(anyhow::Error::msg)?;
        Ok(Some(ExitStatus::from_raw(status)))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // This closes the keeper's standard input first.
        let _ = self.0.wait();
    }
}

/// The keeper's own work.
pub fn execute(words: &[OsString]) -> Result<ExitCode> {
    let report: Report = (keep(words).map(ExitStatus::into_raw)).map_err(|it| format!("{it:#}"));
    serde_json::to_writer(io::stdout(), &report)?;
    Ok(ExitCode::SUCCESS)
}

fn keep(words: &[OsString]) -> Result<ExitStatus> {
    let signals = Signals::catch()?;
    let _descendants = Descendants::adopt().context("can't keep track of the command")?;
    let mut child = Command::new(&words[0])
        .args(&words[1..])
        .stdin(Stdio::null())
        .stdout(io::stderr())
        .spawn()
        .with_context(|| format!("can't start {}", label(words[0].as_ref())))?;
    // The command stays in the job of `fit`, for Ctrl-Z. The keeper must outlive a kill of that job.
    rustix::process::setpgid(None, None)?;
    let input = std::thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    while child.try_wait()?.is_none() && !input.is_finished() && signals.received().is_none() {
        std::thread::sleep(POLL);
    }
    child.kill()?;
    Ok(child.wait()?)
}
