//! The account of one device in one run. Every table and page shows it, and `--json` prints it.
//!
//! The field names are a published format (docs/reports.md). Add to them, and never change one.

mod chunks;
mod emphasis;
mod ending;
mod finding;
mod judgement;
mod moment;
mod other_memory;
mod parts;
mod position;
mod ranking;
mod status;
mod steps;
mod tables;

pub use chunks::Chunks;
pub use ending::{Ending, Failure};
pub use finding::{Finding, Holder};
pub use moment::Moment;
pub use other_memory::{CardPart, card_parts, card_sentence};
pub use parts::{Part, Parts};
pub use position::{Position, Stretch, place_name};
pub use ranking::{Progress, Share};
pub use steps::{NOISE_BYTES, Step};
pub use tables::{PhaseRow, ScopeRow, Tables};

use crate::words::text::{bytes, count, date, percent, plain};
use highwater_status::other_memory::{Card, Resident};
use highwater_status::recording::Header;
use highwater_status::{DeviceId, ExitReason, Observed};
use serde::Serialize;

pub const BLIND: &str = "The trainer uses an allocator that this probe can't see, so these \
                         figures are too low. Give its tracker the device-level probe.";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub source: Source,
    pub trainer: String,
    pub run: String,
    pub rank: u32,
    pub world_size: u32,
    pub program: String,
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub started_at: f64,
    /// When a status was written.
    pub written_at: Option<f64>,
    pub device: Option<Device>,
    /// The run's worst moment.
    pub peak: Option<Moment>,
    /// The batch size of one training pass.
    pub batch: Option<u64>,
    /// The largest batch that would fit on the device.
    pub largest_batch: Option<u64>,
    /// The faults come first.
    pub findings: Vec<Finding>,
    /// The stretch of `peak`. If the file has no rows for that, the latest step.
    #[serde(flatten)]
    pub tables: Tables,
    /// The size of the run's worst moment, also when `peak` is that of a chosen step.
    pub highest_bytes: Option<u64>,
    /// The last finished step that the file has in detail.
    pub latest_step: Option<LatestStep>,
    /// The last reading of a status.
    pub last: Option<Parts>,
    /// The whole GPU: when the job ran out, or when it held most of it, or now if it still runs.
    pub card: Option<Card>,
    /// The most that the process has held on the host.
    pub resident: Option<Resident>,
    pub exit: Option<Ending>,
    /// The last failure, whether or not the job survived it.
    pub failure: Option<Failure>,
    /// The last out-of-memory error, which may be earlier than `failure`.
    #[serde(skip)]
    pub out_of_memory: Option<Ending>,
    /// How many steps the whole run has finished.
    pub finished_steps: Option<u64>,
    pub steps: Vec<Step>,
    pub baseline_rise_bytes_per_step: Option<u64>,
    pub chunks: Option<Chunks>,
    pub cut_short: bool,
    pub dropped_events: u64,
    /// False for a file of the first release, which has no findings and no worst moment.
    #[serde(skip)]
    pub tells_of_whole_run: bool,
    /// What a reader should know before trusting the figures, as plain text.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[default]
    Recording,
    Status,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Device {
    pub name: DeviceId,
    pub uuid: Option<String>,
    pub probe: String,
    pub sampled: bool,
    /// Set if the peaks and the scopes are from some steps only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Observed>,
    pub capacity_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LatestStep {
    pub peak: Moment,
    #[serde(flatten)]
    pub tables: Tables,
}

impl Device {
    pub fn sentence(&self) -> String {
        let exactness = match (&self.observed, self.sampled) {
            (Some(_), _) => "observed in some steps",
            (None, true) => "sampled",
            (None, false) => "exact",
        };
        format!("{} ({}, {exactness})", self.name, plain(&self.probe))
    }
}

impl Summary {
    /// The summary of a recording of which only the first line has been read.
    pub fn of_header(header: &Header) -> Self {
        Self {
            trainer: header.trainer.clone(),
            run: header.run.clone(),
            rank: header.rank,
            world_size: header.world_size,
            program: header.program.clone(),
            host: Some(header.host.clone()).filter(|host| !host.is_empty()),
            pid: header.pid,
            started_at: header.started_at,
            ..Self::default()
        }
    }

    /// `gpt2, rank 0 of 8`.
    pub fn title(&self) -> String {
        match (self.rank, self.world_size) {
            (0, ..=1) => plain(&self.run),
            (rank, ..=1) => format!("{}, rank {rank}", plain(&self.run)),
            (rank, size) => format!("{}, rank {rank} of {size}", plain(&self.run)),
        }
    }

    /// `5d1f09c2, pid 4242 on node-7, started 2027-01-31 09:05:00 UTC`, or what is known of that.
    pub fn identity(&self) -> Option<String> {
        let host = self.host.as_deref().filter(|host| !host.is_empty());
        let host = host.map_or(String::new(), |host| format!(" on {}", plain(host)));
        let facts = [
            Some(plain(&self.trainer)).filter(|id| !id.is_empty()),
            self.pid.map(|pid| format!("pid {pid}{host}")),
            date(self.started_at).map(|date| format!("started {date}")),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        (!facts.is_empty()).then(|| facts.join(", "))
    }

    /// `4.6% of 140 GiB`.
    pub fn share_of_capacity(&self, used: u64) -> Option<String> {
        let capacity = self.device.as_ref()?.capacity_bytes?;
        Some(format!(
            "{} of {}",
            percent(used, capacity),
            bytes(capacity)
        ))
    }

    /// `The batch is 8, and about 100 would fit on this GPU.` A job that ran out has a fault for that.
    pub fn batch_sentence(&self) -> Option<String> {
        let (batch, largest) = (self.batch?, self.largest_batch?);
        let unit = 10_u64.pow(largest.checked_ilog10()?.saturating_sub(2));
        let count = match largest / batch.max(1) {
            // No replay holds that far, and nobody needs the figure.
            1000.. => "over 1,000 times as much".into(),
            _ => format!("about {}", batch.max(largest - largest % unit)),
        };
        let device = if self.is_on_gpu() { "GPU" } else { "host" };
        let text = format!("The batch is {batch}, and {count} would fit on this {device}.");
        (largest >= batch).then_some(text)
    }

    pub fn is_on_gpu(&self) -> bool {
        (self.device.as_ref()).is_some_and(|device| device.name != DeviceId::Cpu)
    }

    pub fn observed(&self) -> Option<&Observed> {
        self.device.as_ref()?.observed.as_ref()
    }

    /// What must be said beside a peak that is from some steps only.
    pub fn observation(&self) -> Option<String> {
        let observed = self.observed()?;
        let steps = match self.finished_steps {
            Some(all) => format!("{} of {}", observed.steps, count(all, "step")),
            None => "some steps".into(),
        };
        let at = plain(&observed.at);
        let mut text = format!("This is the peak at {at}, which were observed in {steps}.");
        if let Some((step, held)) = observed.higher_step.zip(observed.higher_bytes) {
            text += &format!(
                " Step {step} wasn't observed, and held at least {}.",
                bytes(held)
            );
        }
        Some(text)
    }

    /// Why there is no peak.
    pub fn no_peak(&self) -> &'static str {
        match (self.source, &self.device) {
            (Source::Status, None) => "no device has been measured",
            _ if self.observed().is_some() => "no step has been observed",
            (_, Some(_)) => "the probe gave no reading",
            (Source::Recording, None) => "the recording holds no step",
        }
    }

    /// Adds the trainer's own notes, and the caveats that hold for recordings and statuses alike.
    pub(crate) fn add_notes(&mut self, trainers_notes: &[String]) {
        const MAX_NOTES: usize = 8;
        let notes = trainers_notes.iter().take(MAX_NOTES);
        self.notes.extend(notes.map(|note| plain(note)));
        if self.device.as_ref().is_some_and(|device| device.sampled) {
            let note = "The probe samples, so a short peak can be missed.";
            self.notes.push(note.into());
        }
        if self.observed().is_some() && self.forget_places_of_refusals() {
            let note = "This device tells of a refusal late, so its phase and scope are unknown. \
                        The memory at the failure is the most that was seen in that step.";
            self.notes.push(note.into());
        }
    }

    /// Returns whether there was a refusal.
    fn forget_places_of_refusals(&mut self) -> bool {
        let failed = self.failure.iter_mut().map(|failure| &mut failure.ending);
        let endings = failed.chain(&mut self.exit).chain(&mut self.out_of_memory);
        let mut has_refusal = false;
        for refusal in endings.filter(|it| it.reason == ExitReason::OutOfMemory) {
            (refusal.at, has_refusal) = (Position::new(refusal.at.stretch, None), true);
        }
        has_refusal
    }

    /// Makes the highest of these moments the peak. Of equal ones the first is taken, so those with
    /// the most detail come first. The tables stay as they are if the peak has none.
    pub(crate) fn take_highest(&mut self, candidates: Vec<(Moment, Tables)>) {
        let Some((peak, tables)) = candidates.into_iter().rev().max_by_key(|it| it.0.bytes) else {
            return;
        };
        if !tables.is_empty() || self.source == Source::Recording && self.latest_step.is_none() {
            self.tables = tables;
        }
        let is_killed = (self.exit.as_ref()).is_some_and(|it| it.reason == ExitReason::Killed);
        let has_older_rows =
            (self.failure.as_ref()).is_some_and(|it| it.details_age_seconds.is_some());
        if self.cut_short || is_killed || has_older_rows {
            self.raise_to(&peak);
        }
        (self.highest_bytes, self.peak) = (Some(peak.bytes), Some(peak));
    }

    /// After a kill, the rows and the events of the last stretch can be older than its peak. This
    /// gives them that peak, so that the stretch has only one.
    fn raise_to(&mut self, peak: &Moment) {
        let failed = self.failure.iter_mut().flat_map(|it| &mut it.tables);
        (failed.chain([&mut self.tables])).for_each(|tables| tables.raise_to(peak));
        let is_behind = |step: &&mut Step| {
            let is_lower = step.peak_bytes.is_some_and(|bytes| bytes < peak.bytes);
            Some(step.step) == peak.at.stretch.step && !step.finished && is_lower
        };
        for step in self.steps.iter_mut().filter(is_behind) {
            step.peak_bytes = Some(peak.bytes);
            step.peak_model_bytes = peak.parts.map(|parts| parts.model());
        }
    }

    /// Puts one step's peak and tables in the place of the run's, and notes if the run's was higher.
    pub fn focus_on(&mut self, peak: Moment, tables: Tables) {
        if let Some(worst) = self.peak.as_ref().filter(|worst| worst.bytes > peak.bytes) {
            let (when, size) = (worst.at.stretch.suffix(), bytes(worst.bytes));
            self.notes.push(format!("Memory was higher{when}: {size}."));
        }
        (self.peak, self.tables) = (Some(peak), tables);
    }

    /// Gives the exit what only its failure knows, and the other way round.
    pub(crate) fn join_exit_and_failure(&mut self) {
        let (Some(exit), Some(failure)) = (&mut self.exit, &mut self.failure) else {
            return;
        };
        let failed = &mut failure.ending;
        if exit.is_same_as(failed) {
            exit.requested_bytes = exit.requested_bytes.or(failed.requested_bytes);
            failed.requested_bytes = exit.requested_bytes;
            exit.at.stretch.steps_before = failed.at.stretch.steps_before;
            if exit.tags.is_empty() {
                exit.tags.clone_from(&failed.tags);
            }
        }
    }
}
