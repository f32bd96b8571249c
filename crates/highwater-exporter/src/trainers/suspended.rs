//! Trainers that are alive but write nothing, as suspended jobs do.
//!
//! A kill is dated by the trainer's last status. If a trainer is killed after a long suspension,
//! that date is too old to be served. So the exporter notes when it last saw each silent trainer
//! alive, and keeps the notes in files so that they outlast a restart.

use super::list::KEEP_DEATH;
use highwater_runtime::Environment;
use highwater_status::{Status, directory, unix_now};
use std::collections::HashMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

/// A running trainer writes its status every second.
const SILENCE_SECONDS: f64 = 60.0;
/// The most trainers that are remembered, since any local user can make silent ones.
const MAX_TRAINERS: usize = 1024;

/// When each silent trainer was last seen alive.
pub struct Suspended {
    by_folder: HashMap<PathBuf, SystemTime>,
    /// Has one file for each trainer, which holds its folder's path and is dated by the sighting.
    notes: Option<PathBuf>,
    has_warned: bool,
}

impl Suspended {
    pub fn load() -> Self {
        // systemd sets this variable. The dot hides the notes from readers of the user's own runs.
        let state = Environment::of_process().path("STATE_DIRECTORY");
        let notes = (state.or_else(directory::state_root)).map(|state| state.join(".suspended"));
        let files = notes.iter().flat_map(fs::read_dir).flatten().flatten();
        let sightings = files.filter_map(|file| {
            let folder = OsString::from_vec(fs::read(file.path()).ok()?);
            Some((folder.into(), file.metadata().ok()?.modified().ok()?))
        });
        Self {
            by_folder: sightings.collect(),
            notes,
            has_warned: false,
        }
    }

    pub fn last_alive(&self, folder: &Path) -> Option<SystemTime> {
        self.by_folder.get(folder).copied()
    }

    /// Notes the trainer if it is alive and silent.
    pub fn observe(&mut self, folder: &Path, status: &Status) {
        let is_silent = status.exit.is_none() && unix_now() - status.written_at > SILENCE_SECONDS;
        let has_room =
            || self.by_folder.len() < MAX_TRAINERS || self.by_folder.contains_key(folder);
        if !is_silent || !has_room() {
            return;
        }
        let now = SystemTime::now();
        self.by_folder.insert(folder.to_owned(), now);
        if let Err(error) = self.write_note(folder, now)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!(
                directory = ?self.notes,
                %error,
                "can't keep a note of a suspended trainer, so a restart of the exporter would lose \
                 its kill: set STATE_DIRECTORY to a directory that the exporter can write to"
            );
        }
    }

    /// Moves a dead trainer's exit up to when it was last seen alive.
    pub fn redate_kill(&self, folder: &Path, status: &mut Status) {
        if let Some((exit, seen)) = status.exit.as_mut().zip(self.last_alive(folder)) {
            let seen = seen.duration_since(UNIX_EPOCH).unwrap_or_default();
            exit.at = exit.at.max(seen.as_secs_f64());
        }
    }

    pub fn forget_expired(&mut self) {
        let is_expired = |seen: &SystemTime| seen.elapsed().is_ok_and(|age| age > KEEP_DEATH);
        for (folder, _) in self.by_folder.extract_if(|_, seen| is_expired(seen)) {
            if let Some(notes) = &self.notes {
                let _ = fs::remove_file(note_of(notes, &folder));
            }
        }
    }

    fn write_note(&self, folder: &Path, seen: SystemTime) -> io::Result<()> {
        let notes = self.notes.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let note = note_of(notes, folder);
        if !note.exists() {
            fs::create_dir_all(notes)?;
            fs::write(&note, folder.as_os_str().as_bytes())?;
        }
        fs::File::open(note)?.set_modified(seen)
    }
}

fn note_of(notes: &Path, folder: &Path) -> PathBuf {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(folder);
    notes.join(format!("{hash:016x}"))
}
