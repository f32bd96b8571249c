//! One pass over the status directories. Its cost is bounded, whatever they hold.

use super::detail::Detail;
use super::list::{KEEP_DEATH, KEEP_EXIT, Trainers};
use super::reader::Reader;
use super::sanitize::text_bytes;
use super::skip::{Skip, SkipLog};
use highwater_status::Status;
use highwater_status::directory::{self, FolderMetadata};
use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// The most entries that are looked at in each directory.
const MAX_ENTRIES: usize = 100_000;
/// The most unlocked folders that are read. The newest are taken.
const MAX_UNLOCKED: usize = 1024;
/// The most unlocked folders that are read in full for the page. A crash loop leaves a thousand.
const MAX_UNLOCKED_IN_FULL: usize = 64;
/// The most bytes of statuses that are read from locked folders, again from recently unlocked ones,
/// and again from older ones for the live page.
const MAX_READ_BYTES: u64 = 32 << 20;
/// The most text that the series of locked folders may make, and again those of unlocked ones.
const MAX_TEXT_BYTES: usize = 64 << 20;

/// Reads the status directories at each scrape.
pub struct Scanner {
    roots: Vec<PathBuf>,
    reader: Reader,
    skips: SkipLog,
}

struct Folder {
    path: PathBuf,
    metadata: FolderMetadata,
    last_alive: SystemTime,
    detail: Detail,
}

impl Scanner {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        tracing::info!(directories = ?roots, "looking for trainers");
        Self {
            roots,
            reader: Reader::new(),
            skips: SkipLog::default(),
        }
    }

    pub fn scan(&mut self, detail: Detail) -> Trainers {
        let (mut folders, mut complete) = (Vec::new(), true);
        for root in self.distinct_roots() {
            complete &= self.list(&root, detail, &mut folders);
        }
        let (locked, mut unlocked): (Vec<_>, Vec<_>) = folders
            .into_iter()
            .partition(|folder| folder.metadata.alive);
        unlocked.sort_by_key(|folder| Reverse(folder.last_alive));
        unlocked.truncate(MAX_UNLOCKED);
        let oldest_exit = SystemTime::now() - KEEP_EXIT;
        let earlier =
            unlocked.split_off(unlocked.partition_point(|it| it.last_alive >= oldest_exit));
        for folder in unlocked.iter_mut().skip(MAX_UNLOCKED_IN_FULL) {
            folder.detail = Detail::Metrics;
        }
        let mut found = self.read(locked);
        found.extend(self.read(unlocked));
        self.drop_copies(&mut found);
        self.add_earlier(earlier, &mut found);
        let unconfirmed =
            found.extract_if(.., |(folder, _)| self.reader.is_unconfirmed(&folder.path));
        let unconfirmed = unconfirmed.map(|(_, status)| status).collect();
        self.reader.end_scan();
        Trainers {
            unconfirmed,
            complete,
            skipped: self.skips.end_scan(),
            ..Trainers::new(found.into_iter().map(|(_, status)| status))
        }
    }

    /// Links and bind mounts can give one directory several names, so roots are compared by inode.
    fn distinct_roots(&self) -> Vec<PathBuf> {
        let mut seen = HashSet::new();
        let mut roots = self.roots.clone();
        roots.retain(|root| match root.metadata() {
            Ok(root) => seen.insert((root.dev(), root.ino())),
            Err(_) => true,
        });
        roots
    }

    /// Adds the folders of `root` that are locked or recent, without parsing any. Returns whether
    /// the whole directory could be listed.
    fn list(&mut self, root: &Path, detail: Detail, folders: &mut Vec<Folder>) -> bool {
        let mut paths = match check_not_removed(root).and_then(|()| directory::folders(root)) {
            Ok(paths) => paths,
            // The first trainer creates the directory.
            Err(error) if error.kind() == ErrorKind::NotFound => return true,
            Err(error) => {
                self.skips.add(root, Skip::Unreadable, error);
                return false;
            }
        };
        let oldest = match detail {
            Detail::Metrics => SystemTime::now() - KEEP_EXIT,
            Detail::Page => SystemTime::now() - KEEP_DEATH,
        };
        for path in paths.by_ref().take(MAX_ENTRIES) {
            match directory::metadata(&path) {
                Ok(metadata) => {
                    let last_alive = self.reader.last_alive(&path, &metadata);
                    if metadata.alive || last_alive >= oldest {
                        folders.push(Folder {
                            path,
                            metadata,
                            last_alive,
                            detail,
                        });
                    }
                }
                Err(error) => self.skips.add_unless_removed(&path, &error),
            }
        }
        let has_more = paths.next().is_some();
        if has_more {
            let cause = format_args!("it has over {MAX_ENTRIES} entries");
            self.skips.add(root, Skip::Limit, cause);
        }
        !has_more
    }

    /// Reads the smallest statuses first, so that a limit costs the trainers that caused it.
    fn read(&mut self, mut folders: Vec<Folder>) -> Vec<(Folder, Arc<Status>)> {
        folders.sort_by_key(|folder| folder.metadata.bytes);
        let (mut bytes_read, mut text_made) = (0, 0);
        let mut found = Vec::new();
        for folder in folders {
            bytes_read += folder.metadata.bytes;
            if bytes_read > MAX_READ_BYTES {
                let cause = format_args!("statuses sum to over {MAX_READ_BYTES} bytes");
                self.skips.add(&folder.path, Skip::Limit, cause);
                continue;
            }
            let status = match self
                .reader
                .read(&folder.path, folder.metadata, folder.detail)
            {
                Ok(status) => status,
                Err(error) => {
                    self.skips.add_unless_removed(&folder.path, &error);
                    continue;
                }
            };
            let text = text_bytes(&status);
            if text_made + text > MAX_TEXT_BYTES {
                let cause = format_args!("series sum to over {MAX_TEXT_BYTES} bytes");
                self.skips.add(&folder.path, Skip::Limit, cause);
                continue;
            }
            text_made += text;
            found.push((folder, status));
        }
        found
    }

    /// Adds the folders that only the live page may show, newest first, as far as the limit allows.
    /// Their troubles were reported while they were recent.
    fn add_earlier(&mut self, folders: Vec<Folder>, found: &mut Vec<(Folder, Arc<Status>)>) {
        let mut known: HashSet<_> = found.iter().map(|it| it.1.trainer.clone()).collect();
        let mut room = MAX_READ_BYTES;
        for folder in folders {
            let Some(left) = room.checked_sub(folder.metadata.bytes) else {
                continue;
            };
            room = left;
            if let Ok(status) = (self.reader).read(&folder.path, folder.metadata, folder.detail)
                && status.exit.is_some()
                && known.insert(status.trainer.clone())
            {
                found.push((folder, status));
            }
        }
    }

    /// A copy of a living trainer's folder holds no lock, and would pass for that trainer's death.
    fn drop_copies(&mut self, found: &mut Vec<(Folder, Arc<Status>)>) {
        found.sort_by_cached_key(|(folder, status)| {
            let has_own_name = folder.path.file_name() == Some(status.trainer.as_ref());
            // The bits of positive floats sort as the floats do.
            let written_at = status.written_at.to_bits();
            Reverse((has_own_name, folder.metadata.alive, written_at))
        });
        let mut seen = HashSet::new();
        found.retain(|(folder, status)| {
            let is_original =
                seen.insert((status.run.clone(), status.rank, status.trainer.clone()));
            if !is_original {
                let cause = "another folder has the same trainer";
                self.skips.add(&folder.path, Skip::Duplicate, cause);
            }
            is_original
        });
    }
}

/// A mount can hold on to a directory that has been removed, which would then look merely empty.
fn check_not_removed(root: &Path) -> io::Result<()> {
    match root.metadata()?.nlink() {
        0 => Err(io::Error::other(
            "it was removed behind its mount: restart this container",
        )),
        _ => Ok(()),
    }
}
