//! Chooses the stretches whose blocks the adapter describes. That is slow, so they are few.

use super::account::Account;
use highwater_status::Kind;

/// The most steps that are described in a run.
const MAX_STEPS: u32 = 8;
/// The second of two steps in a row has the optimizer's state, and what the first one left behind.
const STEPS_IN_A_ROW: u32 = 2;
/// Steps are described again when the weights and the optimizer's state change by this part.
const CHANGED_PART: u64 = 8;

#[derive(Debug, Default)]
pub(crate) struct DescribedStretches {
    /// The stretch that was asked about last, and the answer.
    latest: Option<((Option<u64>, u64), bool)>,
    steps: u32,
    /// The latest described step, and how many in a row had finished before it.
    step: Option<(u64, u32)>,
    /// The weights and the optimizer's state at that step's start.
    model: u64,
    /// Whether a stretch outside steps has been described: before training, and during it.
    has_outside: [bool; 2],
}

impl DescribedStretches {
    /// Whether the account's running stretch is described, and whether that is news.
    pub fn decide(&mut self, account: &Account) -> (bool, bool) {
        let stretch = account.stretch_steps();
        if let Some((_, is_described)) = self.latest.filter(|latest| latest.0 == stretch) {
            return (is_described, false);
        }
        let is_described = match stretch {
            (Some(step), _) => self.wants_step(step, account),
            (None, steps) => {
                !std::mem::replace(&mut self.has_outside[usize::from(steps > 0)], true)
            }
        };
        self.latest = Some((stretch, is_described));
        (is_described, is_described)
    }

    fn wants_step(&mut self, step: u64, account: &Account) -> bool {
        let model = account.level().model;
        let model = model[Kind::Parameters] + model[Kind::Optimizer];
        let finished = match self.step {
            Some((last, before)) if account.history.last_finished >= Some(last) => before + 1,
            _ => 0,
        };
        let is_done = finished >= STEPS_IN_A_ROW;
        let has_changed = model.abs_diff(self.model) > self.model / CHANGED_PART;
        let is_wanted = self.steps < MAX_STEPS && (!is_done || has_changed);
        if is_wanted {
            self.step = Some((step, if is_done { 0 } else { finished }));
            (self.steps, self.model) = (self.steps + 1, model);
        }
        is_wanted
    }
}
