//! A trainer's own folder in the status directory.

use crate::Status;
use crate::black_box::BlackBox;
use crate::directory::{self, BLACK_BOX_FILE, LOCK_FILE, STATUS_FILE};
use highwater_runtime::ParentOnlyFile;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How long a dead trainer's folder stays for `highwater-report`.
const KEEP_DEAD_FOR: Duration = Duration::from_secs(24 * 3600);
/// How many dead folders each user keeps, so that a crash loop can't fill the directory.
const KEEP_DEAD: usize = 128;
const ID_DIGITS: usize = 8;

/// A random id for a trainer, which is also the name of its folder.
pub fn new_trainer_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    let bits = RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()));
    format!("{:0ID_DIGITS$x}", bits as u32)
}

/// A folder whose lock this process holds.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    lock_inode: u64,
    has_black_box: bool,
    _lock: ParentOnlyFile,
}

impl Folder {
    /// Makes the folder under a dot-name, locks and fills it, and only then lets readers see it.
    pub fn create(root: &Path, status: &Status, black_box: Option<&BlackBox>) -> io::Result<Self> {
        if !root.is_dir() {
            create_shared(root)?;
        }
        let draft = root.join(format!(".{}", status.trainer));
        let path = root.join(&status.trainer);
        for remains in [&draft, &path] {
            let _ = fs::remove_dir_all(remains);
        }
        fs::create_dir(&draft)?;
        Self::fill(&draft, path, status, black_box).inspect_err(|_| {
            let _ = fs::remove_dir_all(&draft);
        })
    }

    fn fill(
        draft: &Path,
        path: PathBuf,
        status: &Status,
        black_box: Option<&BlackBox>,
    ) -> io::Result<Self> {
        set_mode(draft, 0o755)?;
        let lock = create_readable(&draft.join(LOCK_FILE))?;
        lock.try_lock()?;
        let lock_inode = lock.metadata()?.ino();
        let _lock = ParentOnlyFile::new(lock);
        write_status(draft, status)?;
        let file = draft.join(BLACK_BOX_FILE);
        let has_black_box = black_box.is_some_and(|black_box| {
            create_readable(&file)
                .and_then(|f| black_box.bind(&f))
                .is_ok()
        });
        if !has_black_box {
            let _ = fs::remove_file(file);
        }
        fs::rename(draft, &path)?;
        Ok(Self {
            path,
            lock_inode,
            has_black_box,
            _lock,
        })
    }

    /// Whether a kill would leave the open scope behind.
    pub fn has_black_box(&self) -> bool {
        self.has_black_box
    }

    /// False once someone has removed the folder or a file in it.
    pub fn is_intact(&self) -> bool {
        let file = |name| fs::symlink_metadata(self.path.join(name));
        file(LOCK_FILE).is_ok_and(|lock| lock.ino() == self.lock_inode)
            && (!self.has_black_box || file(BLACK_BOX_FILE).is_ok())
    }

    /// Replaces the status, atomically.
    pub fn write(&self, status: &Status) -> io::Result<()> {
        write_status(&self.path, status)
    }
}

fn write_status(folder: &Path, status: &Status) -> io::Result<()> {
    let draft = folder.join(".status.json");
    create_readable(&draft)
        .and_then(|mut file| file.write_all(&status.to_json()))
        .and_then(|()| fs::rename(&draft, folder.join(STATUS_FILE)))
        .inspect_err(|_| {
            let _ = fs::remove_file(&draft);
        })
}

// Modes are set explicitly: the first user's umask would else lock out the rest.
fn create_shared(root: &Path) -> io::Result<()> {
    let missing: Vec<_> = root
        .ancestors()
        .take_while(|path| !path.as_os_str().is_empty() && !path.exists())
        .collect();
    for &path in missing.iter().rev() {
        match fs::create_dir(path) {
            Ok(()) => set_mode(path, if path == root { 0o1777 } else { 0o755 })?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn create_readable(path: &Path) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .open(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    Ok(file)
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Removes this user's dead folders that are over a day old, or are not among the newest.
pub fn sweep(root: &Path) {
    let user = rustix::process::geteuid().as_raw();
    let Ok(entries) = root.read_dir() else { return };
    let mut dead: Vec<(Duration, PathBuf)> = entries
        .filter_map(|entry| {
            let entry = entry.ok()?;
            let name = entry.file_name();
            let id = name.to_str()?.trim_start_matches('.');
            let is_id = id.len() == ID_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit());
            let metadata = entry
                .metadata()
                .ok()
                .filter(|m| is_id && m.is_dir() && m.uid() == user)?;
            let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
            (!directory::is_alive(&entry.path()).ok()?).then(|| (age, entry.path()))
        })
        .collect();
    dead.sort_unstable();
    for (newer, (age, path)) in dead.into_iter().enumerate() {
        if newer >= KEEP_DEAD || age > KEEP_DEAD_FOR {
            // By name, so that nothing that a user put there is lost.
            for name in [STATUS_FILE, ".status.json", BLACK_BOX_FILE, LOCK_FILE] {
                let _ = fs::remove_file(path.join(name));
            }
            let _ = fs::remove_dir(path);
        }
    }
}
