//! The files that a configuration was read from, so that a change to any of them is noticed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Files(Vec<(PathBuf, Version)>);

/// A file's inode, size and change time. The modification time isn't used, because `cp -p` and
/// `rsync -t` keep it.
type Version = Option<(u64, u64, i64, i64)>;

impl Files {
    /// Reads a file and remembers it, also if it can't be read.
    pub fn read(&mut self, path: &Path) -> Result<String, String> {
        self.0.push((path.to_owned(), version(path)));
        let text = std::fs::read_to_string(path)
            .map_err(|error| format!("can't read {}: {error}", path.display()))?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, then)| version(path) != *then)
    }
}

fn version(path: &Path) -> Version {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
