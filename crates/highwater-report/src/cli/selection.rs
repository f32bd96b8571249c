//! Finds the trainers that the user means: one, all of a run, or those of the latest run.

use super::input::{Input, STATUS_FILE, explain, label};
use anyhow::{Error, Result, anyhow, bail};
use highwater_analysis::ranks::launches;
use highwater_analysis::words::names;
use highwater_analysis::words::text::{count, date, plain};
use highwater_runtime::Environment;
use highwater_status::{ExitReason, Status, directory};
use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_LISTED: usize = 20;

/// How much a trainer's folder stands for.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Reach {
    /// Given a trainer's folder, take all ranks of its run
    #[arg(long)]
    all_ranks: bool,
}

impl Reach {
    pub const ALL_RANKS: Self = Self { all_ranks: true };
}

pub struct Selection {
    /// What the user named, for messages.
    pub name: String,
    /// There is at least one. If there are several, all are statuses.
    pub inputs: Vec<Input>,
    /// Whether the inputs should be all ranks of their run.
    pub is_whole: bool,
    /// Whether the user named nothing.
    pub is_latest: bool,
    /// The errors of folders that may be of this run.
    pub unreadable: Vec<Error>,
}

impl Selection {
    pub fn open(path: Option<&Path>, reach: Reach) -> Result<Self> {
        let Some(path) = path else {
            return latest();
        };
        let status_file = path.join(STATUS_FILE);
        let input = match (path.is_dir(), status_file.is_file()) {
            (true, false) => return of_directory(path),
            (true, true) => Input::open(&status_file)?,
            (false, _) => Input::open(path)?,
        };
        match reach.all_ranks {
            true => around(&input),
            false => Ok(Self {
                is_whole: false,
                ..Self::whole(label(path), vec![input], Vec::new())
            }),
        }
    }

    fn whole(name: String, inputs: Vec<Input>, unreadable: Vec<Error>) -> Self {
        Self {
            name,
            inputs,
            is_whole: true,
            is_latest: false,
            unreadable,
        }
    }

    /// The input of a command that takes one trainer.
    pub fn only(mut self) -> Result<Input> {
        let (name, total) = (self.name, self.inputs.len() + self.unreadable.len());
        (self.inputs.pop().filter(|_| total == 1))
            .ok_or_else(|| anyhow!("{name} holds {total} trainers. Name the folder of one"))
    }
}

/// The trainers of some directories.
#[derive(Default)]
struct Trainers {
    readable: Vec<Input>,
    /// Each error with the time at which its folder was last changed.
    unreadable: Vec<(f64, Error)>,
}

impl Trainers {
    /// Any user can write to the default directories, so this reads as carefully as the exporter.
    fn add_shared(&mut self, folder: PathBuf) {
        match directory::read(&folder) {
            Ok(status) => self.readable.push(Input::of_folder(folder, status)),
            Err(error) => self.add_error(&folder, explain(&label(&folder), &error)),
        }
    }

    /// This also takes links, and copies of a status that lack the rest of their folder.
    fn of_named(root: &Path) -> Result<Self> {
        let mut trainers = Self::default();
        let folders = directory::folders(root).map_err(|it| explain(&label(root), &it.into()))?;
        for folder in folders {
            let file = folder.join(STATUS_FILE);
            match file.is_file().then(|| Input::open(&file)) {
                Some(Ok(input)) if input.status().is_some() => trainers.readable.push(input),
                Some(Ok(input)) => {
                    trainers.add_error(&folder, anyhow!("{}: it is no status", input.name));
                }
                Some(Err(error)) => trainers.add_error(&folder, error),
                None => {}
            }
        }
        Ok(trainers)
    }

    fn add_error(&mut self, folder: &Path, error: Error) {
        if let Ok(file) = folder.join(STATUS_FILE).symlink_metadata() {
            // The time is rounded up, since a file system's clock is coarse.
            self.unreadable.push((file.mtime() as f64 + 1.0, error));
        }
    }

    /// The trainers of each run. The run that wrote last comes first.
    fn take_runs(&mut self) -> Vec<Vec<Input>> {
        let statuses: Vec<_> = self.readable.iter().filter_map(Input::status).collect();
        let runs = launches(&statuses);
        let mut inputs: Vec<_> = self.readable.drain(..).map(Some).collect();
        let take = |run: Vec<usize>| run.iter().filter_map(|&it| inputs[it].take()).collect();
        runs.into_iter().map(take).collect()
    }

    fn errors_since(self, start: f64) -> Vec<Error> {
        let later = self.unreadable.into_iter().filter(|it| it.0 >= start);
        later.map(|it| it.1).collect()
    }
}

fn start_of(run: &[Input]) -> f64 {
    let starts = run.iter().filter_map(Input::status).map(|it| it.started_at);
    starts.fold(f64::INFINITY, f64::min)
}

/// The run that wrote a status last. The user's own runs come before those of others.
fn latest() -> Result<Selection> {
    let roots = match Environment::of_process().path("HIGHWATER_DIR") {
        Some(chosen) => vec![chosen],
        None => (directory::default_roots().into_iter())
            .chain(directory::state_root())
            .collect(),
    };
    let user = rustix::process::geteuid().as_raw();
    let folders = roots.iter().flat_map(|root| directory::folders(root));
    let (own, others): (Vec<_>, Vec<_>) = (folders.flatten())
        .partition(|folder| folder.symlink_metadata().is_ok_and(|it| it.uid() == user));
    for folders in [own, others] {
        let mut trainers = Trainers::default();
        folders.into_iter().for_each(|it| trainers.add_shared(it));
        // The state directory holds copies, which count only once the original is gone.
        let mut ids = HashSet::new();
        let id = |input: &Input| Some(input.folder.as_ref()?.file_name()?.to_owned());
        trainers.readable.retain(|input| ids.insert(id(input)));
        if let Some(run) = trainers.take_runs().into_iter().next() {
            let unreadable = trainers.errors_since(start_of(&run));
            return Ok(Selection {
                is_latest: true,
                ..Selection::whole("the latest run".into(), run, unreadable)
            });
        }
        if let Some((_, error)) = trainers.unreadable.pop() {
            return Err(error);
        }
    }
    let roots: Vec<_> = roots.iter().map(|root| label(root)).collect();
    bail!(
        "no run was found in {}. Name a recording or a trainer's folder, or set HIGHWATER_DIR \
         as the trainer has it",
        roots.join(", ")
    )
}

/// The directory's only run.
fn of_directory(root: &Path) -> Result<Selection> {
    let name = label(root);
    let mut trainers = Trainers::of_named(root)?;
    let mut runs = trainers.take_runs();
    let mut unreadable = trainers.errors_since(f64::NEG_INFINITY);
    if runs.len() > 1 {
        let lines: String = (runs.iter().take(MAX_LISTED).filter_map(|it| describe(it))).collect();
        bail!(
            "{name} holds {} runs. Name a trainer's folder, with --all-ranks for its whole run. \
             The newest are:{lines}",
            runs.len()
        );
    }
    // Unless it can be a rank of this run, an unreadable folder may be the job that the user means.
    let lacks_ranks = |run: &Vec<Input>| {
        let mut statuses = run.iter().filter_map(Input::status);
        statuses.any(|status| status.world_size as usize > run.len())
    };
    match runs
        .pop()
        .filter(|run| unreadable.is_empty() || lacks_ranks(run))
    {
        Some(run) => Ok(Selection::whole(name, run, unreadable)),
        None => Err(unreadable.pop().unwrap_or_else(|| {
            anyhow!(
                "{name}: this folder holds no readable {STATUS_FILE} and no trainer's folder. \
                 Name a recording, a status file or a folder of the status directory"
            )
        })),
    }
}

/// The whole run of this trainer.
fn around(trainer: &Input) -> Result<Selection> {
    let name = &trainer.name;
    let Some((folder, root)) = (trainer.folder.as_deref()).and_then(|it| Some((it, it.parent()?)))
    else {
        bail!("{name}: --all-ranks needs a trainer's folder in its status directory");
    };
    let mut trainers = Trainers::of_named(root)?;
    let has_it = |run: &Vec<Input>| run.iter().any(|it| it.folder.as_deref() == Some(folder));
    let Some(run) = trainers.take_runs().into_iter().find(has_it) else {
        bail!("{name}: its directory no longer lists it");
    };
    let unreadable = trainers.errors_since(start_of(&run));
    let name = format!("the run of {}", label(folder));
    Ok(Selection::whole(name, run, unreadable))
}

/// A line of the list of runs.
fn describe(run: &[Input]) -> Option<String> {
    let statuses = || run.iter().filter_map(Input::status);
    let reason = |status: &Status| Some(status.exit.as_ref()?.reason);
    let mut endings: Vec<_> = statuses().map(reason).collect();
    endings.sort_by_key(|&it| (it == Some(ExitReason::Finished), it));
    endings.dedup();
    let endings: Vec<_> = (endings.iter().map(|it| it.map_or("running", names::ending))).collect();
    let started = date(start_of(run)).map_or(String::new(), |it| format!(", started {it}"));
    Some(format!(
        "\n  {}  {}: {}, {}, {}{started}",
        label(run.first()?.file.parent()?),
        plain(&statuses().next()?.run),
        endings.join(" and "),
        count(statuses().map(|it| it.steps).max()?, "step"),
        count(run.len() as u64, "trainer"),
    ))
}
