//! Whether the absence of a finding says anything.

use super::{Ending, Finding, Summary};
use crate::findings::{STEPS_TO_JUDGE_OUTLIERS, steps_to_judge_growth};
use crate::words::text::count;
use highwater_status::FindingKind as Kind;

impl Summary {
    /// Says that no fault was found, unless one was, the job died, or no rule has run.
    pub fn all_clear(&self) -> Option<String> {
        let is_suspect = self.findings.iter().any(Finding::is_fault)
            || self.exit.as_ref().is_some_and(Ending::is_death)
            || self.possible_leak().is_some();
        if is_suspect || !self.tells_of_whole_run {
            return None;
        }
        let caveat = self.why_unjudged(Kind::Leak);
        let caveat = caveat.map(|why| format!(" A leak can't be ruled out yet: {why}."));
        Some(format!("No fault was found.{}", caveat.unwrap_or_default()))
    }

    /// Why the rule of this kind could not have found its fault on this device, if it couldn't.
    pub fn why_unjudged(&self, kind: Kind) -> Option<String> {
        if !self.tells_of_whole_run {
            let why = "its trainer's Highwater works out no findings. Build the trainer with this \
                       version";
            return Some(why.into());
        }
        let is_sampled = self.device.as_ref().is_some_and(|device| device.sampled);
        let is_coarse = is_sampled && self.observed().is_none();
        let lacks_blocks = is_coarse || self.peak.as_ref().is_some_and(|it| it.origins_estimated);
        let unseen = |what| Some(format!("its probe doesn't see {what}"));
        match kind {
            Kind::Leak => self.lacks_steps(steps_to_judge_growth(is_coarse)),
            Kind::OutlierStep => self.lacks_steps(STEPS_TO_JUDGE_OUTLIERS),
            Kind::GraphKept | Kind::UnusedGradients | Kind::LargeBlock if lacks_blocks => {
                unseen("single blocks")
            }
            Kind::Activations | Kind::OptimizerTemporaries | Kind::UntrackedWeights
                if is_coarse =>
            {
                unseen("tensors apart from other memory")
            }
            _ => None,
        }
    }

    fn lacks_steps(&self, needed: u64) -> Option<String> {
        let listed = self.steps.last().map(|step| step.step);
        let finished = self.finished_steps.or(listed).unwrap_or(0);
        let told = count(finished, "step");
        (finished < needed).then(|| format!("it finished {told}, and the rule needs {needed}"))
    }
}
