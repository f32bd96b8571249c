//! All ranks of a run, loaded and in order, and the one that a report describes.

use super::input::{Content, Input, label};
use super::load::{device_index, load};
use super::selection::Selection;
use anyhow::{Result, anyhow};
use highwater_analysis::ranks::{self, RankSet, Row};
use highwater_analysis::run::Run;
use highwater_analysis::summary::Summary;
use highwater_status::{DeviceId, Status, directory};
use serde::Serialize;
use std::path::PathBuf;

/// Evidence is large, so only so many of the worst ranks have theirs read. The others have the
/// findings that their trainers worked out from it.
const RANKS_WITH_EVIDENCE: usize = 16;
const MAX_UNREADABLE: usize = 3;

pub struct Rank {
    /// Its file's name, for messages.
    pub name: String,
    pub run: Run,
    folder: Option<PathBuf>,
}

impl Rank {
    fn load(input: Input, step: Option<u64>, device: Option<DeviceId>) -> Result<Self> {
        Ok(Self {
            name: input.name.clone(),
            folder: input.folder.clone(),
            run: load(input, step, device)?,
        })
    }

    /// Whether its trainer is known to live.
    pub fn holds_lock(&self) -> bool {
        (self.folder.as_deref()).is_some_and(|folder| directory::is_alive(folder).unwrap_or(false))
    }
}

/// What the user asks to see of a run.
#[derive(Clone, Copy, Default)]
pub struct Focus {
    pub rank: Option<u32>,
    pub step: Option<u64>,
    pub device: Option<DeviceId>,
}

pub struct WholeRun {
    /// What the user named, for messages.
    pub name: String,
    /// There is at least one, and the worst comes first.
    pub ranks: Vec<Rank>,
    /// The index of the rank that is in focus.
    shown: usize,
    pub device: Option<DeviceId>,
    missing: RankSet,
    /// The selection, without its inputs.
    selection: Selection,
}

impl WholeRun {
    /// The rank in focus is the one that was asked for, or else the worst that has the device.
    pub fn load(mut selection: Selection, focus: Focus) -> Result<Self> {
        let mut inputs = std::mem::take(&mut selection.inputs);
        let (ranks, shown) = match inputs.len() {
            1 => (
                vec![Rank::load(inputs.remove(0), focus.step, focus.device)?],
                0,
            ),
            _ => load_ranks(&inputs, focus)?,
        };
        let mut whole = Self {
            name: selection.name.clone(),
            ranks,
            shown,
            device: focus.device,
            missing: RankSet::default(),
            selection,
        };
        if let Some(rank) = focus.rank.filter(|&it| it != whole.run().summary.rank) {
            let present: RankSet = whole.runs().iter().map(|it| it.summary.rank).collect();
            return Err(anyhow!("{} has no rank {rank}, only {present}", whole.name));
        }
        if whole.selection.is_whole {
            whole.missing = ranks::missing(&whole.runs());
        }
        Ok(whole)
    }

    /// Prepares the run for `show` and `html`.
    pub fn for_reading(mut self) -> Self {
        for rank in &mut self.ranks {
            rank.run = std::mem::take(&mut rank.run).with_all_faults();
        }
        let notes = self.gaps().into_iter();
        let notes = notes.map(|gap| format!("The run isn't all here: {gap}."));
        self.ranks[self.shown].run.summary.notes.extend(notes);
        self
    }

    /// The rank in focus.
    pub fn run(&self) -> &Run {
        &self.ranks[self.shown].run
    }

    /// Its folder, if the user doesn't know which it is.
    pub fn folder(&self) -> Option<String> {
        let folder = self.ranks[self.shown].folder.as_deref();
        (folder.filter(|_| self.selection.is_latest || self.ranks.len() > 1)).map(label)
    }

    fn runs(&self) -> Vec<&Run> {
        self.ranks.iter().map(|rank| &rank.run).collect()
    }

    pub fn rows(&self) -> Vec<Row<'_>> {
        ranks::rows(&self.runs())
    }

    pub fn headline(&self) -> Option<String> {
        let headline = ranks::headline(&self.runs())?;
        Some(match self.shown {
            0 => headline,
            _ => format!("{headline} This is rank {}.", self.run().summary.rank),
        })
    }

    /// A phrase for each thing that is lacking from the run.
    pub fn gaps(&self) -> Vec<String> {
        let unreadable = self.selection.unreadable.iter().take(MAX_UNREADABLE);
        let unreadable = unreadable.map(|error| format!("a folder can't be read ({error:#})"));
        let missing = (self.missing.count() > 0).then(|| {
            format!(
                "no status was found for {}. A rank leaves none if it dies before it is measured, \
                 or if its node has another HIGHWATER_DIR",
                self.missing
            )
        });
        missing.into_iter().chain(unreadable).collect()
    }

    /// Says what a verdict covers, where that isn't plain from the command.
    pub fn coverage(&self) -> Option<String> {
        let summary = &self.run().summary;
        let (title, identity) = (summary.title(), summary.identity().unwrap_or_default());
        if self.selection.is_latest {
            return Some(format!("The latest run is that of {title} ({identity})."));
        }
        (!self.selection.is_whole && summary.world_size > 1)
            .then(|| format!("This is only {title}. Name the status directory for all ranks."))
    }

    /// `check` and `diff` would otherwise judge another device than the one that was asked for.
    pub fn ensure_device_on_every_rank(&self) -> Result<()> {
        let Some(device) = self.device else {
            return Ok(());
        };
        let runs = self.runs().into_iter().filter(|run| !is_on(run, device));
        let lacking: RankSet = runs.map(|run| run.summary.rank).collect();
        match lacking.count() {
            0 => Ok(()),
            _ => Err(anyhow!(
                "{} has no figures for {device} on {lacking}",
                self.name
            )),
        }
    }

    /// What `show --json` prints.
    pub fn json(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Json<'a> {
            #[serde(flatten)]
            summary: &'a Summary,
            ranks: Vec<Row<'a>>,
            ranks_missing: u64,
        }
        Json {
            summary: &self.run().summary,
            ranks: self.rows(),
            ranks_missing: self.missing.count(),
        }
    }
}

fn is_on(run: &Run, device: DeviceId) -> bool {
    (run.summary.device.as_ref()).is_some_and(|it| it.name == device)
}

/// Loads several statuses, and gives the index of the one in focus.
fn load_ranks(inputs: &[Input], focus: Focus) -> Result<(Vec<Rank>, usize)> {
    let statuses = inputs.iter().filter_map(|it| Some((it, it.status()?)));
    let in_brief = |(input, status): (&Input, &Status)| Rank {
        name: input.name.clone(),
        folder: input.folder.clone(),
        run: Run {
            is_copy: input.folder.is_none(),
            ..Run::of_status(
                status.clone(),
                None,
                device_index(status, focus.device),
                None,
            )
        },
    };
    let in_full = |(input, status): (&Input, &Status), step, device| {
        let copy = Input {
            name: input.name.clone(),
            file: input.file.clone(),
            folder: input.folder.clone(),
            content: Content::Status(Box::new(status.clone())),
        };
        Rank::load(copy, step, device)
    };
    let mut ranks: Vec<_> = statuses.map(|source| (source, in_brief(source))).collect();
    ranks::sort_worst_first(&mut ranks, |it| &it.1.run);
    for (source, rank) in ranks.iter_mut().take(RANKS_WITH_EVIDENCE) {
        let device = focus.device.filter(|&device| is_on(&rank.run, device));
        *rank = in_full(*source, None, device)?;
    }
    ranks::sort_worst_first(&mut ranks, |it| &it.1.run);

    let is_wanted = |run: &Run| match focus.rank {
        Some(rank) => run.summary.rank == rank,
        None => focus.device.is_none_or(|device| is_on(run, device)),
    };
    let shown = ranks
        .iter()
        .position(|it| is_wanted(&it.1.run))
        .unwrap_or(0);
    if let Some((source, rank)) = ranks.get_mut(shown) {
        *rank = in_full(*source, focus.step, focus.device)?;
    }
    Ok((ranks.into_iter().map(|it| it.1).collect(), shown))
}
