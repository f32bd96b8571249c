//! Replays a cure, and keeps it only if it helps.

use super::run::Run;
use crate::plan::LEAST_SAVING_DIVISOR;
use crate::replay::{Change, Lives};
use crate::words::advice;
use highwater_status::facts::Call;
use highwater_status::measurements::PhaseVisit;
use highwater_status::text::size;
use highwater_status::{Finding, Level, Phase};

/// A slip that costs less than this part of the peak is only an option.
const FAULT_DIVISOR: u64 = 10;

/// A finding, and what the replay says of its cure.
pub(super) struct Verdict {
    pub finding: Finding,
    /// Whether the job ran out of memory, and this cure alone would have let it run.
    pub is_enough: bool,
}

impl From<Finding> for Verdict {
    fn from(finding: Finding) -> Self {
        Self {
            finding,
            is_enough: false,
        }
    }
}

/// The end of a cure.
pub(super) fn saving_sentence(saving: u64, peak: u64) -> String {
    let rest = size(peak.saturating_sub(saving));
    format!(" That saves {}: the peak would be {rest}.", size(saving))
}

impl Run<'_> {
    /// What these changes save, unless that is too little to advise them.
    pub fn saving(&self, changes: &[Change<'_>]) -> Option<u64> {
        // A step that still runs is completed by an estimate, which errs on the high side.
        let before = match self.fatal_failure() {
            Some(_) => self.replayed_peak()?,
            None => self.replayed_peak()?.min(self.measured.peak),
        };
        let saving = before.saturating_sub(self.replay()?.peak(changes).ok()?);
        (saving > before / LEAST_SAVING_DIVISOR).then_some(saving)
    }

    /// Ends the finding's cure with what `changes` lead to. There is no verdict if they don't help.
    pub fn promise(&self, mut finding: Finding, changes: &[Change<'_>]) -> Option<Verdict> {
        let (saving, need) = (self.saving(changes)?, self.replayed_peak()?);
        if saving < need / FAULT_DIVISOR {
            finding.level = Level::Option;
        }
        let mut is_enough = false;
        if let Some(failure) = self.fatal_failure() {
            let requested = failure.request.as_ref().map_or(0, |it| it.bytes);
            let is_lower = need - saving < failure.moment.allocated.saturating_add(requested);
            is_enough = is_lower && self.plan()?.fits(changes) != Ok(false);
            let verdict = if is_enough {
                ""
            } else {
                ", which is still too much"
            };
            finding.cure += &format!(
                " The job would need about {}{verdict}.",
                size(need - saving)
            );
        } else {
            finding.saving = Some(saving);
            finding.cure += &saving_sentence(saving, self.measured.peak);
            let (peak, evaluation) = (self.measured.peak, self.measured.phases.get(&Phase::Eval));
            let is_as_high =
                |it: &PhaseVisit| it.peak.abs_diff(peak.saturating_sub(saving)) <= peak / 100;
            if evaluation.is_some_and(is_as_high) && finding.phase != Some(Phase::Eval) {
                finding.cure += " Evaluation would then make the peak.";
            }
        }
        Some(Verdict { finding, is_enough })
    }

    /// For a cure that no replay models: ends it with the most that it can save, which is what `best`
    /// saves. There is no verdict if even that doesn't help.
    pub fn limit(&self, mut finding: Finding, best: &dyn Fn(&mut Lives)) -> Option<Verdict> {
        if self.replay().is_some() && self.fatal_failure().is_none() {
            let most = self.saving(&[Change::Edit(best)])?;
            finding.cure += &format!(" That can save at most {}.", size(most));
        }
        Some(finding.into())
    }

    /// How to make a change, with the line to change if the adapter has seen it.
    pub fn how_to(&self, change: &Change<'_>) -> Option<String> {
        let seen = self.replay()?.batch().unwrap_or(0);
        let words = advice::how_to(change, self.measured, seen)?;
        let is_plain_loop = self.measured.facts.library.is_none();
        Some(match change {
            Change::Optimizer(_) if is_plain_loop => self.at_call(&words, Call::NewOptimizer),
            _ => words,
        })
    }

    /// Where the user's code makes a call.
    pub fn line_of(&self, call: Call) -> Option<String> {
        self.measured.facts.calls.get(&call).cloned()
    }

    /// A cure, with the line of the call that it changes.
    pub fn at_call(&self, cure: &str, call: Call) -> String {
        match self.line_of(call) {
            Some(line) => format!("{} ({line}).", cure.trim_end_matches('.')),
            None => cure.to_owned(),
        }
    }
}
