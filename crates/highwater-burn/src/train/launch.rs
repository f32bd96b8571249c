//! Starts a `SupervisedTraining`, and ends the job as it ends.

use super::metric::PeakMemory;
use super::run::end_step;
use super::warnings::{self, Hold};
use crate::session::{self, Purpose, Running};
use crate::tracked::Tracked;
use burn::train::{Learner, LearnerModel, LearningResult, SupervisedTraining};
use highwater::Tracker;
use std::io::IsTerminal;

/// Use this in place of `training.launch(learner)`, with a model from [`track`](crate::track).
///
/// It starts a tracker unless the thread has one, and adds [`PeakMemory`] to the dashboard. If the
/// training fails, it ends the job with that error, or as out of memory. The result is burn's own,
/// and has the plain model.
pub fn launch<M: LearnerModel>(
    training: SupervisedTraining<Tracked<M>>,
    learner: Learner<Tracked<M>>,
) -> LearningResult<M> {
    let outcome = match highwater::is_active() {
        true => Ok(train(training, learner)),
        false => highwater::run(|| Ok::<_, std::convert::Infallible>(train(training, learner))),
    };
    let Ok(result) = outcome;
    LearningResult {
        model: result.model.into_inner(),
        renderer: result.renderer,
        interrupted: result.interrupted,
        error: result.error,
    }
}

fn train<M: LearnerModel>(
    training: SupervisedTraining<Tracked<M>>,
    learner: Learner<Tracked<M>>,
) -> LearningResult<Tracked<M>> {
    let Some(tracker) = Tracker::current() else {
        return training.launch(learner);
    };
    let member = learner.model().member;
    member.begin_launch(tracker.clone());
    warnings::echo();
    // burn draws its dashboard only on a terminal.
    let hold = std::io::stdout().is_terminal().then(Hold::begin);
    let result = (training.metric_train_numeric(PeakMemory::new())).launch(learner);
    // An interruption may have come between two passes of one step.
    if matches!(session::purpose(), Some(Purpose::LearnerStep { .. })) {
        end_step(Running::resume());
    }
    member.end_launch();
    // The dashboard may have drawn over the account of a job that has ended already.
    let early_exit = hold.and_then(|_| tracker.status().exit);
    if let Some(message) = early_exit.and_then(|exit| exit.message) {
        warnings::print(&format!(
            "the job failed: {message}. `highwater-report show` tells more"
        ));
    }
    result.error.iter().for_each(|error| tracker.fail(error));
    result
}
