//! What is kept of the stages that are over: a few in full, and the others in sum.

use super::rows::Rows;
use super::stage::RecordedStage;
use crate::cli::nesting::Names;
use crate::cli::picture::Outcome;
use crate::cli::run::HighestRows;
use crate::summary::{Moment, Position, Stage, Step};
use std::rc::Rc;

type Kept = Option<Rc<RecordedStage>>;

#[derive(Default)]
pub struct History {
    pub steps: Vec<Step>,
    /// The highest point that lay in no recorded stage.
    pub highest_unrecorded: Option<Moment>,
    /// The first stage with the highest peak. That is the one which the trainer calls the worst.
    first_highest: Kept,
    /// The last finished step that equals it, so that a steady run shows what the gauges show.
    pub highest: Kept,
    pub latest_step: Kept,
    /// The last stage in which something failed.
    pub failed: Kept,
    /// The step that the file stops in.
    pub unfinished: Kept,
    /// The step that the user asked for.
    pub wanted: Kept,
    warm_up: Rows,
    steady: Rows,
    /// The second highest of the steady steps' figures, once there are two.
    recurring: Option<Rows>,
    outside_steps: Rows,
}

impl History {
    /// Adds a stage. `end` is what a step's last event told.
    pub fn add(&mut self, stage: RecordedStage, end: Option<Step>, wanted: Option<u64>) {
        let Stage { step, steps_before } = stage.picture.stage;
        let is_finished_step = step.is_some() && stage.picture.outcome == Outcome::Finished;
        if let Some(step) = step {
            let level = stage.picture.peak.and_then(|peak| peak.level);
            self.steps.push(Step {
                step,
                peak_bytes: stage.peak_bytes(),
                peak_model_bytes: level.map(|level| level.parts.model()),
                ..end.unwrap_or_default()
            });
        }
        match step {
            Some(0) if is_finished_step => self.warm_up.keep_highest(&stage.rows),
            Some(_) if is_finished_step => self.add_steady_step(&stage.rows),
            None if steps_before.is_some() => self.outside_steps.keep_highest(&stage.rows),
            _ => {}
        }
        let stage = Rc::new(stage);
        let best = self.highest.as_ref().and_then(|best| best.peak_bytes());
        let is_higher = stage.peak_bytes() > best;
        let is_equal = stage.peak_bytes() == best;
        for (role, fits) in [
            (&mut self.first_highest, is_higher),
            (
                &mut self.highest,
                is_higher || (is_equal && is_finished_step),
            ),
            (&mut self.latest_step, is_finished_step),
            (&mut self.failed, stage.picture.failure.is_some()),
            (&mut self.wanted, step.is_some() && step == wanted),
        ] {
            if fits {
                *role = Some(Rc::clone(&stage));
            }
        }
        self.unfinished = (stage.picture.outcome == Outcome::Unfinished).then_some(stage);
    }

    fn add_steady_step(&mut self, rows: &Rows) {
        if !self.steady.is_empty() {
            let recurring = self.recurring.get_or_insert_default();
            recurring.keep_second_highest(&self.steady, rows);
        }
        self.steady.keep_highest(rows);
    }

    /// The stage's events, if they were kept.
    pub fn find(&self, stage: Stage) -> Option<&RecordedStage> {
        let kept = [
            &self.first_highest,
            &self.highest,
            &self.failed,
            &self.unfinished,
            &self.latest_step,
            &self.wanted,
        ];
        let mut kept = kept.into_iter().filter_map(Option::as_deref);
        kept.find(|kept| kept.picture.stage == stage)
    }

    pub fn highest_rows(&self, names: &Names) -> HighestRows {
        let tables = |rows: &Rows| rows.tables(names, Position::default());
        let (usual, warm_up) = match self.steady.is_empty() {
            true => (&self.warm_up, None),
            false => (&self.steady, Some(&self.warm_up)),
        };
        HighestRows {
            usual: tables(usual),
            warm_up: warm_up.map(tables),
            recurring: self.recurring.as_ref().map(|rows| tables(rows).scopes),
            outside_steps: tables(&self.outside_steps),
        }
    }
}
