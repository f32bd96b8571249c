//! All that `highwater-report plan` prints.

use super::{LEAST_SAVING_DIVISOR, Plan};
use crate::replay::{Change, Changed, Unknown, batch_of};
use crate::words::advice::how_to;
use crate::words::changes::{assumption, describe};
use crate::words::text::percent;
use highwater_status::measurements::Framework;
use highwater_status::{DeviceId, Phase};
use serde::Serialize;

/// The answer to one question.
#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    /// The device.
    pub device: DeviceId,
    /// The batch size that the run had.
    pub batch: Option<u64>,
    /// The peak that the run had.
    pub measured_peak_bytes: u64,
    /// The room for tensors.
    pub room_bytes: Option<u64>,
    /// Whether a step that didn't finish has been completed by an estimate.
    pub is_estimate: bool,
    /// The changes that were asked for, and what they lead to.
    #[serde(flatten)]
    pub asked: Outcome,
    /// Why there is no largest batch.
    pub no_largest_batch: Option<String>,
    /// How many of the checkpointed layers are enough, if fewer than all of them are.
    pub layers_enough: Option<usize>,
    /// If the program doesn't fit: the fewest further changes with which it would.
    pub fix: Option<Outcome>,
    /// Further changes, one at a time, with the lowest peak first.
    pub options: Vec<Outcome>,
    /// What the figures rest on, in whole sentences.
    pub assumptions: Vec<String>,
}

/// Some changes, and what they lead to.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// The changes, in words.
    pub changes: Vec<String>,
    /// How to make them, in the words of the run's library.
    pub cures: Vec<String>,
    /// The peak.
    pub peak_bytes: u64,
    /// Whether the program would run, if the room is known.
    pub fits: Option<bool>,
    /// The largest batch that would run. It is 0 if none would.
    pub largest_batch: Option<u64>,
}

impl Plan<'_> {
    /// What these changes lead to, and what else could be done.
    pub fn answer(&self, given: &[Change<'_>]) -> Result<Answer, Unknown> {
        let asked = self.outcome(&[], given)?;
        let fix = (asked.fits == Some(false))
            .then(|| self.smallest_fix(given))
            .flatten();
        let worthwhile = asked.peak_bytes - asked.peak_bytes / LEAST_SAVING_DIVISOR;
        let replayed = |change| {
            let more = std::slice::from_ref(&change);
            let all = [given, more].concat();
            let changed = self.replay.changed(&all).ok()?;
            if changed.peak_at(batch_of(&all)).ok()? >= worthwhile {
                return None;
            }
            let outcome = self.outcome_of(&changed, &all, more).ok()?;
            Some((change, outcome))
        };
        let mut options: Vec<_> = self.options(given).filter_map(replayed).collect();
        options.sort_by_key(|(_, outcome)| outcome.peak_bytes);
        let (options, outcomes): (Vec<_>, Vec<_>) = options.into_iter().unzip();
        let mentioned = given.iter().chain(fix.iter().flatten()).chain(&options);
        Ok(Answer {
            device: self.device.device,
            batch: self.replay.batch().ok(),
            measured_peak_bytes: self.device.measurements.peak,
            room_bytes: self.room.map(|room| room.bytes),
            is_estimate: self.replay.is_estimate(),
            no_largest_batch: self.why_no_largest_batch(),
            layers_enough: self
                .layers_enough(given)
                .filter(|_| asked.fits == Some(true)),
            asked,
            fix: fix
                .as_ref()
                .map(|fix| self.outcome(given, fix))
                .transpose()?,
            options: outcomes,
            assumptions: self.assumptions(mentioned),
        })
    }

    fn outcome(&self, given: &[Change<'_>], more: &[Change<'_>]) -> Result<Outcome, Unknown> {
        let all = [given, more].concat();
        self.outcome_of(&self.replay.changed(&all)?, &all, more)
    }

    /// `changed` has `all` changes, of which the outcome names `more`.
    fn outcome_of(
        &self,
        changed: &Changed,
        all: &[Change<'_>],
        more: &[Change<'_>],
    ) -> Result<Outcome, Unknown> {
        let (batch, seen) = (batch_of(all), self.replay.batch().unwrap_or(0));
        Ok(Outcome {
            changes: more.iter().map(|it| describe(it, &self.replay)).collect(),
            cures: more
                .iter()
                .filter_map(|it| how_to(it, &self.device.measurements, seen))
                .collect(),
            peak_bytes: changed.peak_at(batch)?,
            fits: self.fits_at(changed, batch, all).ok(),
            largest_batch: self.largest_batch_of(changed, all).ok(),
        })
    }

    fn why_no_largest_batch(&self) -> Option<String> {
        let framework = self.device.measurements.framework;
        let is_told_by_hand = matches!(framework, Framework::Candle | Framework::Burn);
        match (self.replay.batch(), self.room) {
            (Err(unknown @ Unknown::NoBatch), _) if is_told_by_hand => Some(format!(
                "{}. Or tell it with `hw::batch_size`",
                unknown.with_way_out()
            )),
            (Err(unknown), _) => Some(unknown.with_way_out()),
            (_, None) => Some("the device's capacity is unknown. Name one with --capacity".into()),
            _ => None,
        }
    }

    fn layers_enough(&self, given: &[Change<'_>]) -> Option<usize> {
        let is_checkpoint = |it: &Change<'_>| matches!(it, Change::Checkpoint { .. });
        let (checkpoint, others): (Vec<_>, Vec<_>) = given.iter().cloned().partition(is_checkpoint);
        let checkpoint = checkpoint.into_iter().next()?;
        match self.least(checkpoint, &others) {
            _ if self.fits(&others) == Ok(true) => None,
            Change::Checkpoint { count, .. } => count,
            _ => None,
        }
    }

    fn assumptions<'c>(&self, changes: impl Iterator<Item = &'c Change<'c>>) -> Vec<String> {
        let (replay, measured) = (&self.replay, &self.device.measurements);
        let mut all = Vec::new();
        let mut add_if = |is_so: bool, text: &str| all.extend(is_so.then(|| text.to_owned()));
        add_if(
            replay.is_estimate(),
            "This is an estimate, since the step didn't finish. It adds the layers that didn't run, \
             the loss, the gradients and the optimizer's state, and errs on the high side.",
        );
        add_if(
            self.device.traces.iter().any(|trace| trace.is_partial),
            "A step had too many events to keep, so only the part around its peak is replayed, and its update.",
        );
        if replay.batch().is_ok() {
            add_if(
                true,
                "The batch is that of one pass on one rank. No later batch has longer samples than \
                 the worst one so far.",
            );
            add_if(
                measured.framework == Framework::Candle,
                "Unless the program calls `hw::batch_size`, its batch size is the first dimension of \
                 its activations.",
            );
            add_if(
                measured.framework == Framework::Burn,
                "The forward pass's blocks, and all others that don't have a weight's size, grow in \
                 a straight line with the batch. `highwater-report fit` can check that.",
            );
            add_if(
                measured.phases.contains_key(&Phase::Eval)
                    && measured.phases.contains_key(&Phase::Backward),
                "Evaluation keeps its own batch size.",
            );
            let (untold, peak) = (replay.peak_of(|it| it.power.is_none()), measured.peak);
            add_if(
                untold > peak / 100,
                &format!(
                    "Blocks whose growth isn't known ({} of the peak) grow with the batch.",
                    percent(untold, peak)
                ),
            );
        }
        all.extend(self.room.map(|room| room.sentence()));
        for sentence in changes.filter_map(assumption) {
            if !all.iter().any(|known| known == sentence) {
                all.push(sentence.to_owned());
            }
        }
        all
    }
}

impl Unknown {
    /// The reason, and `fit` as the way out where it is one.
    pub fn with_way_out(&self) -> String {
        match self {
            Self::TooLarge
            | Self::NoBlocks
            | Self::Compiled
            | Self::NoBatch
            | Self::Growth
            | Self::Jump => format!(
                "{self}. `highwater-report fit -- COMMAND --batch {{}}` finds the largest batch by \
                 running a few small ones"
            ),
            _ => self.to_string(),
        }
    }
}
