//! Why an entry of a status directory is left out, and the log of such entries.

use highwater_status::ReadError;
use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The most skipped entries that are logged at one time. The metric counts them all.
const MAX_WARNINGS: usize = 20;

/// Why an entry is left out. docs/metrics.md explains each reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Skip {
    Unreadable,
    NotRegular,
    TooLarge,
    Invalid,
    Newer,
    Duplicate,
    Limit,
}

impl Skip {
    pub const ALL: [Self; 7] = [
        Self::Unreadable,
        Self::NotRegular,
        Self::TooLarge,
        Self::Invalid,
        Self::Newer,
        Self::Duplicate,
        Self::Limit,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::NotRegular => "not_regular",
            Self::TooLarge => "too_large",
            Self::Invalid => "invalid",
            Self::Newer => "newer_version",
            Self::Duplicate => "duplicate",
            Self::Limit => "limit",
        }
    }

    fn cure(self) -> &'static str {
        match self {
            Self::Unreadable => "let the exporter's user read it, or remove it",
            Self::NotRegular | Self::Invalid | Self::Duplicate => "remove it",
            Self::Newer => "upgrade the exporter",
            Self::TooLarge | Self::Limit => "have the trainers publish fewer scopes, or remove it",
        }
    }
}

impl From<&ReadError> for Skip {
    fn from(error: &ReadError) -> Self {
        match error {
            ReadError::Io(_) => Self::Unreadable,
            ReadError::NotRegular => Self::NotRegular,
            ReadError::TooLarge { .. } => Self::TooLarge,
            ReadError::Newer { .. } => Self::Newer,
            _ => Self::Invalid,
        }
    }
}

/// Counts the entries that a scan leaves out, and logs each once for as long as it is left out.
#[derive(Default)]
pub struct SkipLog {
    counts: [u64; Skip::ALL.len()],
    warned_in_last_scan: HashSet<(PathBuf, Skip)>,
    warned: HashSet<(PathBuf, Skip)>,
}

impl SkipLog {
    pub fn add(&mut self, path: &Path, skip: Skip, cause: impl Display) {
        self.counts[skip as usize] += 1;
        let key = (path.to_owned(), skip);
        if self.warned_in_last_scan.contains(&key) {
            self.warned.insert(key);
        } else if self.warned.len().max(self.warned_in_last_scan.len()) < MAX_WARNINGS {
            self.warned.insert(key);
            // A parser's message can quote the whole file.
            let cause = format!("{:.200}", cause.to_string());
            tracing::warn!(
                ?path,
                reason = skip.as_str(),
                cause,
                "left out of the scrape: {}",
                skip.cure()
            );
        }
    }

    /// Trainers remove old folders at any time. A folder that vanishes during a scan is no fault.
    pub fn add_unless_removed(&mut self, path: &Path, error: &ReadError) {
        if path.symlink_metadata().is_ok() {
            self.add(path, error.into(), error);
        }
    }

    /// Returns this scan's counts, indexed by [`Skip`].
    pub fn end_scan(&mut self) -> [u64; Skip::ALL.len()] {
        self.warned_in_last_scan = std::mem::take(&mut self.warned);
        std::mem::take(&mut self.counts)
    }
}
