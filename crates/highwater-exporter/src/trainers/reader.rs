//! Reads trainers' folders, with what earlier scrapes have learnt about them.

use super::detail::Detail;
use super::sanitize::sanitize;
use super::suspended::Suspended;
use highwater_status::directory::{self, FolderMetadata};
use highwater_status::{ReadError, Status};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// How long a trainer whose lock can't be seen may write nothing before it counts as killed.
const MAX_SILENCE: Duration = Duration::from_secs(30);

/// Parses a status only when its folder has changed.
pub struct Reader {
    last_scan: HashMap<PathBuf, Known>,
    this_scan: HashMap<PathBuf, Known>,
    suspended: Suspended,
}

struct Known {
    metadata: FolderMetadata,
    status: Arc<Status>,
    detail: Detail,
    lock: LockVisibility,
}

/// Whether this process can see a trainer's lock. A sandbox such as gVisor hides it.
#[derive(Clone, Copy, PartialEq)]
enum LockVisibility {
    /// The lock has always looked free, and the status hasn't changed.
    Unknown,
    /// The lock has been seen held.
    Visible,
    /// The status has changed while the lock looked free.
    Hidden,
}

impl Reader {
    pub fn new() -> Self {
        Self {
            last_scan: HashMap::new(),
            this_scan: HashMap::new(),
            suspended: Suspended::load(),
        }
    }

    /// When the folder's trainer was last known to be alive.
    pub fn last_alive(&self, path: &Path, metadata: &FolderMetadata) -> SystemTime {
        let seen = self.suspended.last_alive(path);
        seen.map_or(metadata.modified, |seen| seen.max(metadata.modified))
    }

    /// The folder's status, ready to export.
    pub fn read(
        &mut self,
        path: &Path,
        metadata: FolderMetadata,
        detail: Detail,
    ) -> Result<Arc<Status>, ReadError> {
        let known = match self.last_scan.remove(path) {
            Some(known) if known.is_current(&metadata) && known.detail >= detail => known,
            before => self.parse(path, metadata, detail, before)?,
        };
        let status = Arc::clone(&known.status);
        self.this_scan.insert(path.to_owned(), known);
        self.suspended.observe(path, &status);
        Ok(status)
    }

    /// Whether this scan has taken the folder's trainer for alive without any proof.
    pub fn is_unconfirmed(&self, path: &Path) -> bool {
        let known = self.this_scan.get(path);
        known.is_some_and(|known| {
            known.lock == LockVisibility::Unknown && known.status.exit.is_none()
        })
    }

    /// Forgets the folders that this scan hasn't read.
    pub fn end_scan(&mut self) {
        self.last_scan = std::mem::take(&mut self.this_scan);
        self.suspended.forget_expired();
    }

    fn parse(
        &self,
        path: &Path,
        metadata: FolderMetadata,
        detail: Detail,
        old: Option<Known>,
    ) -> Result<Known, ReadError> {
        let mut lock = match &old {
            _ if metadata.alive => LockVisibility::Visible,
            Some(old) => old.lock,
            None => LockVisibility::Unknown,
        };
        let unlocked_status_at =
            old.and_then(|old| (!old.metadata.alive).then_some(old.status.written_at));
        let mut status = directory::read_with(path, |status| {
            if unlocked_status_at.is_some_and(|before| status.written_at > before) {
                lock = LockVisibility::Hidden;
            }
            match lock {
                LockVisibility::Visible => false,
                LockVisibility::Unknown => directory::may_still_write(status),
                LockVisibility::Hidden => {
                    metadata.modified.elapsed().unwrap_or_default() < MAX_SILENCE
                }
            }
        })?;
        self.suspended.redate_kill(path, &mut status);
        detail.trim(&mut status);
        sanitize(&mut status);
        Ok(Known {
            metadata,
            status: Arc::new(status),
            detail,
            lock,
        })
    }
}

impl Known {
    /// A trainer that counts as alive without its lock is never current, since time alone can end that.
    fn is_current(&self, metadata: &FolderMetadata) -> bool {
        self.metadata == *metadata && (metadata.alive || self.status.exit.is_some())
    }
}
