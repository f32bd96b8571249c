//! Reading a status directory, which has one folder for each trainer.
//!
//! Any local user can write there, so these readers follow no link, never block, and take a
//! limited number of bytes. They change nothing. See the [crate's example](crate).

mod liveness;

#[doc(hidden)]
pub use liveness::{FRESH_ON_ANOTHER_HOST, may_still_write};

pub(crate) use liveness::boot_id;

use crate::evidence::Evidence;
use crate::last_state::{self, LastState, describe_death};
use crate::limits::{MAX_RECORDS, records_in};
use crate::{ReadError, Status};
use highwater_runtime::Environment;
use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::Errno;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub(crate) const STATUS_FILE: &str = "status.json";
/// The whole status, for its owner alone. It exists only while the status has private text.
pub(crate) const PRIVATE_FILE: &str = "private.json";
pub(crate) const LOCK_FILE: &str = "lock";
pub(crate) const LAST_STATE_FILE: &str = "last.bin";
pub(crate) const EVIDENCE_FILE: &str = "evidence.jsonl";
const MAX_LOCK_BYTES: u64 = 64;

/// The variable by which `highwater-report fit` gives a trial run a status directory of its own.
#[doc(hidden)]
pub const FIT_VARIABLE: &str = "HIGHWATER_FIT_DIR";

/// Where trainers publish by default: in the first if it exists, else in the second.
pub fn default_roots() -> Vec<PathBuf> {
    vec!["/run/highwater".into(), "/dev/shm/highwater".into()]
}

/// Where a trainer keeps a lasting copy of its folder when it publishes to `/dev/shm`, which
/// logind may clear: `highwater` in `XDG_STATE_HOME`, or in `~/.local/state`.
pub fn state_root() -> Option<PathBuf> {
    let chosen = Environment::of_process().path("XDG_STATE_HOME");
    let usual = || Some(std::env::home_dir()?.join(".local/state"));
    let state = chosen.filter(|path| path.is_absolute()).or_else(usual)?;
    Some(state.join("highwater"))
}

/// The entries of `root` that may be trainers' folders. Names that begin with a dot are still
/// being built, and are left out.
pub fn folders(root: &Path) -> io::Result<impl Iterator<Item = PathBuf> + use<>> {
    Ok(root
        .read_dir()?
        .filter_map(Result::ok)
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path()))
}

/// Whether the trainer of this folder still holds its lock.
pub fn is_alive(folder: &Path) -> Result<bool, ReadError> {
    is_locked(&open_folder(folder)?)
}

/// Whether this folder's trainer ran on another host, or before this one was last started. Its lock
/// then says nothing.
#[doc(hidden)]
pub fn has_another_kernel(folder: &Path) -> bool {
    let theirs = open_folder(folder).and_then(|it| read_limited(&it, LOCK_FILE, MAX_LOCK_BYTES));
    let (theirs, ours) = (theirs.unwrap_or_default(), boot_id());
    !theirs.is_empty() && !ours.is_empty() && theirs != ours
}

/// What can be known of a folder without parsing its status.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FolderMetadata {
    /// Whether its trainer holds the lock.
    pub alive: bool,
    /// The size of its status.
    pub bytes: u64,
    /// When that was written.
    pub modified: SystemTime,
    /// The inode of its status, which changes when a trainer replaces the file.
    pub inode: u64,
}

/// Looks at a folder, at a small part of the cost of [`read`].
#[doc(hidden)]
pub fn metadata(folder: &Path) -> Result<FolderMetadata, ReadError> {
    let alive = is_alive(folder)?;
    let status = folder.join(STATUS_FILE).symlink_metadata()?;
    check_size(status.len(), Status::MAX_BYTES)?;
    Ok(FolderMetadata {
        alive,
        bytes: status.len(),
        modified: status.modified()?,
        inode: status.ino(),
    })
}

/// Reads one trainer's folder.
///
/// [`Status::exit`] is `None` only if the trainer lives. One that died without writing its exit
/// gets the reason [`Killed`](crate::ExitReason::Killed), or `OutOfMemory` if the host had just
/// refused it an allocation. It also gets a failure, with the scope and readings that it left behind.
///
/// A trainer in another PID namespace counts as alive for five seconds after its last status, even
/// if its lock looks free. It may be in a sandbox that doesn't share its locks. One on another host
/// counts as alive for a minute.
///
/// Only the trainer's owner gets errors' whole messages, and the values of tags that aren't numbers.
pub fn read(folder: &Path) -> Result<Status, ReadError> {
    let is_writing =
        |status: &Status| liveness::is_writing_elsewhere(status, has_another_kernel(folder));
    read_status(folder, PRIVATE_FILE, is_writing).or_else(|_| read_with(folder, is_writing))
}

/// Like [`read`], but it reads only what all users can, and `is_alive_unlocked` decides on a trainer
/// that has a free lock and no exit.
#[doc(hidden)]
pub fn read_with(
    folder: &Path,
    is_alive_unlocked: impl FnOnce(&Status) -> bool,
) -> Result<Status, ReadError> {
    read_status(folder, STATUS_FILE, is_alive_unlocked)
}

fn read_status(
    folder: &Path,
    name: &str,
    is_alive_unlocked: impl FnOnce(&Status) -> bool,
) -> Result<Status, ReadError> {
    let folder = open_folder(folder)?;
    // The lock comes first: a trainer writes its exit, then lets go.
    let alive = is_locked(&folder)?;
    let json = read_limited(&folder, name, Status::MAX_BYTES)?;
    if json.len() > MAX_RECORDS && records_in(&json) > MAX_RECORDS {
        let reason = format!("it has over {MAX_RECORDS} records");
        return Err(ReadError::Damaged(reason));
    }
    let mut status = Status::from_json(&json)?;
    if !alive && status.exit.is_none() && !is_alive_unlocked(&status) {
        let last = read_limited(&folder, LAST_STATE_FILE, last_state::BYTES as u64)
            .ok()
            .and_then(|bytes| LastState::from_bytes(&bytes));
        describe_death(&mut status, last);
    }
    Ok(status)
}

/// Reads one trainer's evidence. It may be a few seconds older than the status. The folders of
/// earlier releases have none, which gives an error of the kind [`io::ErrorKind::NotFound`].
pub fn read_evidence(folder: &Path) -> Result<Evidence, ReadError> {
    let file = read_limited(&open_folder(folder)?, EVIDENCE_FILE, Evidence::MAX_BYTES)?;
    Evidence::from_json_lines(&file)
}

fn is_locked(folder: &File) -> Result<bool, ReadError> {
    Ok(liveness::is_held(&open_file(folder, LOCK_FILE)?)?)
}

fn read_limited(folder: &File, name: &str, limit: u64) -> Result<Vec<u8>, ReadError> {
    let file = open_file(folder, name)?;
    let size = file.metadata()?.len();
    check_size(size, limit)?;
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn check_size(size: u64, limit: u64) -> Result<(), ReadError> {
    if size > limit {
        return Err(ReadError::TooLarge { limit });
    }
    Ok(())
}

fn open_folder(path: &Path) -> Result<File, ReadError> {
    open(CWD, path, OFlags::DIRECTORY)
}

fn open_file(folder: &File, name: &str) -> Result<File, ReadError> {
    let file = open(folder, name.as_ref(), OFlags::NOCTTY)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(ReadError::NotRegular)
    }
}

fn open(base: impl AsFd, path: &Path, flags: OFlags) -> Result<File, ReadError> {
    let flags = flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match openat(base, path, flags, Mode::empty()) {
        Ok(fd) => Ok(fd.into()),
        Err(Errno::LOOP | Errno::NOTDIR | Errno::NXIO) => Err(ReadError::NotRegular),
        Err(errno) => Err(io::Error::from(errno).into()),
    }
}
