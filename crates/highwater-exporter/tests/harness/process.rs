//! The real binary, as a child process.

use super::scrape::Scrape;
use super::{eventually, http};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use tempfile::NamedTempFile;

/// A child that ends with the test.
pub struct Reaped(pub Child);

pub struct Running {
    pub address: SocketAddr,
    child: Reaped,
    log: NamedTempFile,
}

/// `HIGHWATER_BIN_DIR` is for tests that run on another machine than built them.
pub fn binary() -> PathBuf {
    match std::env::var_os("HIGHWATER_BIN_DIR") {
        Some(folder) => Path::new(&folder).join("highwater-exporter"),
        None => env!("CARGO_BIN_EXE_highwater-exporter").into(),
    }
}

/// On a free port, reading only `dir`, and leaving this machine's own GPUs alone.
pub fn command(dir: impl AsRef<Path>) -> Command {
    let mut command = Command::new(binary());
    command
        .args([
            "--web.listen-address=127.0.0.1:0",
            "--no-collector.gpu",
            "--status.dir",
        ])
        .arg(dir.as_ref())
        .env("STATE_DIRECTORY", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// What an exporter that refuses to start says.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let (mut child, log) = Reaped::logged(command);
    let status = eventually("the exporter to refuse", || child.0.try_wait().unwrap());
    let said = std::fs::read_to_string(log).unwrap();
    assert!(matches!(status.code(), Some(1 | 2)), "{status}: {said}");
    said
}

impl Reaped {
    pub fn logged(command: &mut Command) -> (Self, NamedTempFile) {
        let log = NamedTempFile::new().unwrap();
        (
            Self(command.stderr(log.reopen().unwrap()).spawn().unwrap()),
            log,
        )
    }
}

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The loopback address in the first whole line of `log` that has `marker`.
pub fn logged_address(log: &str, marker: &str) -> Option<SocketAddr> {
    let line = log
        .split_inclusive('\n')
        .find(|line| line.contains(marker) && line.ends_with('\n'))?;
    let port = line
        .split_once("127.0.0.1:")?
        .1
        .split(|c: char| !c.is_ascii_digit())
        .next()?;
    format!("127.0.0.1:{port}").parse().ok()
}

impl Running {
    pub fn on(dir: impl AsRef<Path>) -> Self {
        Self::start(&mut command(dir))
    }

    pub fn start(command: &mut Command) -> Self {
        let (mut child, log) = Reaped::logged(command);
        let address = eventually("the exporter to listen", || {
            let said = std::fs::read_to_string(&log).unwrap();
            assert!(child.0.try_wait().unwrap().is_none(), "it ended: {said}");
            logged_address(&said, "listening")
        });
        Self {
            address,
            child,
            log,
        }
    }

    pub fn get(&self, path: &str) -> http::Response {
        http::get(self.address, path, "")
    }

    pub fn scrape(&self) -> Scrape {
        Scrape::of(self.address)
    }

    #[track_caller]
    pub fn scrape_when(&self, what: &str, holds: impl Fn(&Scrape) -> bool) -> Scrape {
        eventually(what, || Some(self.scrape()).filter(&holds))
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child.0), signal)
            .unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the exporter to end", || self.child.0.try_wait().unwrap())
    }

    /// A number from `/proc/PID/status`, such as `Threads`, or `VmRSS` in KiB.
    pub fn proc_status(&self, key: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))
            .unwrap();
        value.split_whitespace().next().unwrap().parse().unwrap()
    }
}
