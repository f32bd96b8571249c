//! Completes the part of a finished step that holds its peak, since a change can move the peak to the update.

use super::lives::{Life, Lives, NEVER, TICK};
use highwater_status::measurements::PhaseVisit;
use highwater_status::{Kind, Origin, Phase};

/// Adds the rest of the gradients and the update as the run has measured it, unless the part has that.
pub(super) fn add_update(lives: &mut Lives, update: &PhaseVisit) {
    let is_of_update = |it: &Life| it.origin == Origin::Optimizer;
    if lives.phases(Phase::Optimizer).next().is_some() || lives.lives.iter().any(is_of_update) {
        return;
    }
    let passes_end = lives.end + TICK;
    let is_of_pass = |it: &&mut Life| matches!(it.phase, Phase::Forward | Phase::Backward);
    for life in lives.lives.iter_mut().filter(is_of_pass) {
        if life.kind.is_none() && life.origin != Origin::Setup {
            life.freed = life.freed.min(passes_end);
        }
    }
    let gradients = lives.sum(|it| it.kind == Some(Kind::Gradients) && it.freed == NEVER);
    let missing = update.model[Kind::Gradients] as f64 - gradients;
    lives.lives.push(Life {
        kind: Some(Kind::Gradients),
        ..Life::new(missing.max(0.0), passes_end, NEVER)
    });
    let temporaries = update.peak as f64 - lives.sum(|it| it.freed == NEVER);
    lives.lives.push(Life {
        phase: Phase::Optimizer,
        ..Life::new(
            temporaries.max(0.0),
            passes_end + TICK,
            passes_end + 2 * TICK,
        )
    });
}
