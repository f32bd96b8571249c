//! Finds the latest run on this machine.

use super::input::label;
use anyhow::{Result, bail};
use highwater_runtime::Environment;
use highwater_status::directory;
use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// The folder of the trainer that wrote its status last. The user's own trainers come first.
pub fn folder() -> Result<PathBuf> {
    let roots = match Environment::of_process().path("HIGHWATER_DIR") {
        Some(chosen) => vec![chosen],
        None => (directory::default_roots().into_iter())
            .chain(directory::state_root())
            .collect(),
    };
    let user = rustix::process::geteuid().as_raw();
    // The state directory holds copies, which count only once the original is gone.
    let mut names = HashSet::new();
    let folders = roots
        .iter()
        .filter_map(|root| directory::folders(root).ok());
    let latest = (folders.flatten())
        .filter_map(|folder| Some((directory::read(&folder).ok()?.written_at, folder)))
        .filter(|(_, folder)| names.insert(folder.file_name().map(ToOwned::to_owned)))
        .map(|(at, folder)| {
            (
                folder.metadata().is_ok_and(|it| it.uid() == user),
                at,
                folder,
            )
        })
        .max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let Some((_, _, folder)) = latest else {
        let roots: Vec<_> = roots.iter().map(|root| label(root)).collect();
        bail!(
            "no run was found in {}. Name a recording or a trainer's folder, or set HIGHWATER_DIR \
             as the trainer has it",
            roots.join(", ")
        );
    };
    Ok(folder)
}
