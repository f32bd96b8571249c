//! The summary of one device of a status.

use super::chunks::Chunks;
use super::ending::{Ending, Failure};
use super::finding::Finding;
use super::moment::Moment;
use super::parts::Parts;
use super::position::{Position, Stretch};
use super::steps::Step;
use super::tables::Tables;
use super::{BLIND, Device, LatestStep, Source, Summary};
use crate::words::text::plain;
use highwater_status::{DeviceStatus, ExitReason, Phase, Status};

const MAX_PROBLEMS: usize = 20;

impl Summary {
    /// Summarises the device at this index of `status.devices`.
    pub fn of_status(status: &Status, index: usize) -> Self {
        let mut summary = Self {
            source: Source::Status,
            trainer: status.trainer.clone(),
            run: status.run.clone(),
            rank: status.rank,
            world_size: status.world_size,
            program: status.program.clone(),
            host: Some(status.host.clone()),
            pid: Some(status.pid),
            started_at: status.started_at,
            written_at: Some(status.written_at),
            finished_steps: Some(status.steps),
            exit: status.exit.as_ref().map(Ending::from),
            chunks: status.chunks.as_ref().map(Chunks::from),
            resident: status.resident_peak,
            ..Self::default()
        };
        // The recent steps are those of the main device.
        if index == 0 {
            summary.set_steps(recent_steps(status));
        }
        if let Some(device) = status.devices.get(index) {
            summary.add_device(status, device);
            summary.choose_peak(device);
            summary.note_caveats(device);
        }
        summary
            .notes
            .extend(problems(status).filter(|_| index == 0));
        summary
    }

    /// The index of the device to show first: the one that ran out of memory, or the main one.
    pub fn leading_device(status: &Status) -> usize {
        let ran_out_at = |device: &DeviceStatus| Some(device.last_oom.as_ref()?.at);
        let died_of_it =
            status.exit.as_ref().map(|exit| exit.reason) == Some(ExitReason::OutOfMemory);
        let times = status.devices.iter().map(ran_out_at).enumerate().rev();
        let times = times.filter_map(|(index, at)| Some((index, at.filter(|_| died_of_it)?)));
        let latest = times.max_by(|a, b| a.1.total_cmp(&b.1));
        latest.map_or(0, |(index, _)| index)
    }

    fn add_device(&mut self, status: &Status, device: &DeviceStatus) {
        self.device = Some(Device {
            name: device.device,
            uuid: device.uuid.clone(),
            probe: device.probe.clone(),
            sampled: device.sampled,
            observed: device.observed.clone(),
            capacity_bytes: device.capacity,
        });
        self.tells_of_whole_run = device.worst.is_some() || device.observed.is_some();
        self.findings = Finding::list(&device.findings);
        (self.batch, self.largest_batch) = (device.batch, device.largest_batch);
        self.last = device.allocated.map(|now| Parts::new(now, device.model));
        self.out_of_memory = device.last_oom.as_ref().map(Ending::from);
        self.failure = (device.failure.as_ref().map(Failure::from))
            .or_else(|| self.out_of_memory.clone().map(Failure::from));
        self.join_exit_and_failure();
        self.choose_card(device.card);

        let last = device.last_step.as_ref();
        let number =
            (last.and_then(|last| last.step)).or_else(|| Some(status.recent_steps.last()?.step));
        let at = Position::new(Stretch::step(number), last.map(|last| &last.peak_at));
        let rows = [&device.scopes[..], &device.unscoped[..]];
        self.tables = Tables {
            lacks_own_shares: !self.tells_of_whole_run,
            with_evaluation: device.phases.iter().any(|row| row.phase == Phase::Eval),
            ..Tables::new(at.clone(), &device.phases, rows, device.scopes_omitted)
        };
        self.latest_step = last.map(|last| LatestStep {
            peak: Moment::divided(
                Parts::new(last.peak, last.peak_model),
                last.peak_origins,
                at,
            ),
            tables: self.tables.clone(),
        });
    }

    /// Takes the highest moment that the status knows of. That is its worst moment, unless the
    /// trainer was killed above it, or is of the first release and kept only the size.
    fn choose_peak(&mut self, device: &DeviceStatus) {
        let failed = device.failure.as_ref().map(|failure| &failure.moment);
        let detailed = [device.worst.as_ref(), failed, device.in_progress.as_ref()];
        let mut candidates: Vec<_> = (detailed.into_iter().flatten())
            .filter(|moment| !moment.at_least)
            .map(|moment| (Moment::from(moment), Tables::of_moment(moment)))
            .collect();
        let latest = self.latest_step.as_ref().map(|step| step.peak.clone());
        // Where only some steps are observed, a reading is no peak.
        let last = self.last.filter(|_| device.observed.is_none());
        let at_exit = self.bad_exit().zip(last);
        let at_exit = at_exit.map(|(exit, parts)| Moment::divided(parts, None, exit.at.clone()));
        let size_only = device
            .lifetime_peak
            .max(last.map(|it| it.total()))
            .map(|bytes| {
                let step = self.steps.iter().rfind(|it| it.peak_bytes == Some(bytes));
                let stretch = Stretch::step(step.map(|step| step.step));
                Moment::undivided(bytes, Position::new(stretch, None))
            });
        let plain_moments = [latest, at_exit, size_only].into_iter().flatten();
        candidates.extend(plain_moments.map(|moment| (moment, Tables::default())));
        self.take_highest(candidates);
    }

    fn note_caveats(&mut self, device: &DeviceStatus) {
        let left_no_word = self
            .bad_exit()
            .is_some_and(|exit| exit.reason == ExitReason::Killed);
        // Only `last.bin` tells of a peak without its origins.
        let rose_later =
            (device.worst.as_ref()).is_some_and(|it| it.origins.is_none() && !it.at_least);
        let caveats = [
            (device.blind, BLIND),
            (
                device.shared,
                "Other trackers in the process use this device. Their memory counts as non-model \
                 data here.",
            ),
            (
                !self.tells_of_whole_run && self.peak.as_ref().is_some_and(|it| it.parts.is_none()),
                "This status holds only the size of the run's peak. A trainer that is built with a \
                 later Highwater also keeps its place and its parts.",
            ),
            (
                rose_later && !self.findings.is_empty(),
                "The findings are from the trainer's last status, and memory rose higher after it.",
            ),
            (
                left_no_word && self.fatal_failure().is_none() && self.last.is_some(),
                "The total of the last reading is from the last scope boundary before the kill. \
                 Its model data is from the last status, which may be a second older.",
            ),
        ];
        let caveats = caveats.into_iter().filter(|(holds, _)| *holds);
        self.notes.extend(caveats.map(|(_, note)| note.into()));
        self.add_notes(&device.notes);
    }
}

fn recent_steps(status: &Status) -> Vec<Step> {
    let steps = status.recent_steps.iter().map(|step| Step {
        step: step.step,
        finished: true,
        seconds: Some(step.seconds),
        peak_bytes: Some(step.peak),
        peak_model_bytes: Some(step.peak_model.min(step.peak)),
        end_bytes: Some(step.end),
    });
    steps.collect()
}

fn problems(status: &Status) -> Option<String> {
    let problems = status.problems.iter().filter(|(_, times)| **times > 0);
    let problems: Vec<_> = problems
        .take(MAX_PROBLEMS)
        .map(|(kind, times)| format!("{} ({times})", plain(kind)))
        .collect();
    let list = (!problems.is_empty()).then(|| problems.join(", "))?;
    Some(format!(
        "The trainer's log has warnings from Highwater: {list}."
    ))
}
