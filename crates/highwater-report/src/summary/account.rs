//! The summary itself, and the wording that the terminal and the pages share.

use super::chunks::Chunks;
use super::ending::{Ending, Failure};
use super::finding::Finding;
use super::moment::{Moment, Parts};
use super::steps::{NOISE_BYTES, Step};
use super::tables::Tables;
use crate::text::{bytes, date, percent, plain};
use highwater_status::DeviceId;
use highwater_status::recording::Header;
use serde::Serialize;

pub const BLIND: &str = "The trainer uses an allocator that this probe can't see, so these \
                         figures are too low. Give its tracker the device-level probe.";
/// In a run of fewer steps, the trainer hasn't had the time to find a leak.
const STEPS_TO_FIND_A_LEAK: u64 = 10;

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
    /// Largest first.
    pub findings: Vec<Finding>,
    /// The stage of `peak`. If the file has no rows for that, the latest step.
    #[serde(flatten)]
    pub tables: Tables,
    /// The size of the run's worst moment, also when `peak` is that of a chosen step.
    pub highest_bytes: Option<u64>,
    /// The last finished step that the file has in detail.
    pub latest_step: Option<LatestStep>,
    /// The last reading of a status.
    pub last: Option<Parts>,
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
        let exactness = if self.sampled { "sampled" } else { "exact" };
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

    /// Why there is no peak.
    pub fn no_peak(&self) -> &'static str {
        match (self.source, &self.device) {
            (Source::Status, None) => "no device has been measured",
            (_, Some(_)) => "the probe gave no reading",
            (Source::Recording, None) => "the recording holds no step",
        }
    }

    pub fn bad_exit(&self) -> Option<&Ending> {
        self.exit.as_ref().filter(|exit| exit.is_bad())
    }

    /// The failure that ended the job, if the file tells of it.
    pub fn fatal_failure(&self) -> Option<&Failure> {
        let exit = self.bad_exit()?;
        (self.failure.as_ref()).filter(|failure| failure.ending.is_same_as(exit))
    }

    /// The last failure, unless it is the one that ended the job.
    pub fn earlier_failure(&self) -> Option<&Failure> {
        (self.failure.as_ref()).filter(|_| self.fatal_failure().is_none())
    }

    /// Whether the job failed at its peak, so that one account does for both.
    pub fn failed_at_peak(&self) -> bool {
        let failed = self.fatal_failure().and_then(|it| it.moment.as_ref());
        (failed.zip(self.peak.as_ref()))
            .is_some_and(|(a, b)| (a.bytes, a.at.stage) == (b.bytes, b.at.stage))
    }

    /// The latest step, if it tells what the peak doesn't: the peak is far above it, lies outside
    /// steps, or isn't divided into parts.
    pub fn contrasting_step(&self) -> Option<&LatestStep> {
        let (peak, latest) = (self.peak.as_ref()?, self.latest_step.as_ref()?);
        let is_far_above = peak.bytes.saturating_sub(latest.peak.bytes) > latest.peak.bytes / 20;
        let adds_parts = peak.parts.is_none() && latest.peak.parts.is_some();
        (is_far_above || adds_parts || peak.at.stage.step.is_none()).then_some(latest)
    }

    /// Points out a rising baseline where the trainer can't have judged it: in a file of the first
    /// release, or after only a few steps.
    pub fn possible_leak(&self) -> Option<String> {
        let is_long = self.finished_steps >= Some(STEPS_TO_FIND_A_LEAK);
        if (self.tells_of_whole_run && is_long) || self.findings.iter().any(Finding::is_leak) {
            return None;
        }
        let rise = self.baseline_rise_bytes_per_step?;
        // A sampled figure, such as RSS, drifts by itself.
        let drift = match (&self.device, self.highest_bytes) {
            (Some(device), Some(highest)) if device.sampled => highest / 200,
            _ => 0,
        };
        (rise > NOISE_BYTES.max(drift))
            .then(|| format!("each step ends {} higher than the one before", bytes(rise)))
    }

    /// Adds the trainer's own notes, and the caveats that hold for recordings and statuses alike.
    pub fn add_notes(&mut self, trainers_notes: &[String]) {
        const MAX_NOTES: usize = 8;
        let notes = trainers_notes.iter().take(MAX_NOTES);
        self.notes.extend(notes.map(|note| plain(note)));
        if self.device.as_ref().is_some_and(|device| device.sampled) {
            let note = "The probe samples, so a short peak can be missed.";
            self.notes.push(note.into());
        }
    }

    /// Puts one step's peak and tables in the place of the run's, and notes if the run's was higher.
    pub fn focus_on(&mut self, peak: Moment, tables: Tables) {
        if let Some(worst) = self.peak.as_ref().filter(|worst| worst.bytes > peak.bytes) {
            let (when, size) = (worst.at.stage.suffix(), bytes(worst.bytes));
            self.notes.push(format!("Memory was higher{when}: {size}."));
        }
        (self.peak, self.tables) = (Some(peak), tables);
    }

    /// Gives the exit what only its failure knows, and the other way round.
    pub fn join_exit_and_failure(&mut self) {
        let (Some(exit), Some(failure)) = (&mut self.exit, &mut self.failure) else {
            return;
        };
        let failed = &mut failure.ending;
        if exit.is_same_as(failed) {
            exit.requested_bytes = exit.requested_bytes.or(failed.requested_bytes);
            failed.requested_bytes = exit.requested_bytes;
            exit.at.stage.steps_before = failed.at.stage.steps_before;
            if exit.tags.is_empty() {
                exit.tags.clone_from(&failed.tags);
            }
        }
    }
}
