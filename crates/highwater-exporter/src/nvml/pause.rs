//! The file with which an operator makes the exporter close NVML, for a GPU reset, a MIG change or
//! a driver upgrade.
//!
//! It lies in a status directory, because every kind of deployment already shares one between the
//! host and the exporter. Unlike a signal, a file also holds for an exporter that restarts.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The scan for trainers skips names that start with a dot.
const NAME: &str = ".pause-nvml";

/// The places where the file may appear.
#[derive(Default)]
pub struct PauseFiles {
    paths: Vec<PathBuf>,
    warned_of_owner: bool,
}

impl PauseFiles {
    pub fn new(status_dirs: &[PathBuf]) -> Self {
        Self {
            paths: status_dirs.iter().map(|dir| dir.join(NAME)).collect(),
            warned_of_owner: false,
        }
    }

    /// The file that asks for a pause, if there is one. Any user can write to a status directory,
    /// so a file counts only if it belongs to root or to the exporter's own user.
    pub fn find(&mut self) -> Option<&Path> {
        let own_user = rustix::process::geteuid().as_raw();
        let mut ignored = None;
        for path in &self.paths {
            match path.symlink_metadata() {
                // A second link could be to someone else's file.
                Ok(file) if [0, own_user].contains(&file.uid()) && file.nlink() <= 1 => {
                    return Some(path);
                }
                Ok(_) => ignored = Some(path),
                Err(_) => {}
            }
        }
        if let Some(path) = ignored.filter(|_| !self.warned_of_owner) {
            tracing::warn!(
                ?path,
                "ignoring a pause file that neither root nor the exporter's user created: remove \
                 it, and create it again as root"
            );
        }
        self.warned_of_owner = ignored.is_some();
        None
    }
}
