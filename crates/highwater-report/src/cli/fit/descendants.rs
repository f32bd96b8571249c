//! Stops a command with all that it has started, and no other process.
//!
//! A process group isn't enough, since launchers such as torchrun give each rank a session of its
//! own. So this process adopts the orphans of its descendants, and only ever kills its own children.
//! A child's id can't pass to another process before its parent has waited for it.

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};
use std::fs;

/// Kills all descendants of this process when it is dropped.
pub struct Descendants(());

impl Descendants {
    pub fn adopt() -> std::io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self(()))
    }
}

impl Drop for Descendants {
    /// Many trainers answer SIGTERM by saving a checkpoint, which could replace the user's real one.
    fn drop(&mut self) {
        loop {
            let mut own = children();
            own.retain(|&it| kill_process(it, Signal::KILL).is_ok());
            if own.is_empty() {
                return;
            }
            // The next run needs their memory, and their children become this process's.
            for child in own {
                let _ = waitpid(Some(child), WaitOptions::empty());
            }
        }
    }
}

fn children() -> Vec<Pid> {
    let child = |entry: fs::DirEntry| {
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The fields after the program's name are the state and the parent's id.
        let fields = String::from_utf8_lossy(stat.rsplit(|&it| it == b')').next()?);
        let parent = Pid::from_raw(fields.split_whitespace().nth(1)?.parse().ok()?)?;
        (parent == getpid()).then_some(id)
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(child).collect()
}
