//! Gradient accumulation: each pass but the first begins with the gradients' sum.

use super::lives::{Life, Lives};
use highwater_status::{Kind, Origin, Phase};

/// `is_in_place` tells that the framework adds each gradient to the sum at once.
pub(super) fn apply(lives: &mut Lives, is_in_place: bool) {
    let is_gradient = |life: &Life| life.kind == Some(Kind::Gradients);
    let is_new = |life: &Life| is_gradient(life) && life.born > 0;
    let ends: Vec<_> = lives.phases(Phase::Backward).map(|it| it.end).collect();
    // A step with several passes accumulates already.
    if ends.len() > 1 || !lives.lives.iter().any(is_new) {
        return;
    }
    let (end, backward_end) = (lives.end, ends.first().copied().unwrap_or(lives.end));
    // A partial trace may begin with some of its own step's gradients.
    let is_left_over = |it: &Life| it.born == 0 && it.freed <= end && it.origin != Origin::Backward;
    (lives.lives).retain(|it| !is_gradient(it) || !is_left_over(it));
    let mut sums = Vec::new();
    for life in lives.lives.iter_mut().filter(|it| is_new(it)) {
        sums.push(Life { born: 0, ..*life });
        life.kind = None;
        life.freed = match (life.block, is_in_place) {
            // This life stands for all gradients that the trace lacks, which never come at once.
            (None, _) => life.born,
            (_, true) => life.born + 1,
            (_, false) => backward_end,
        };
    }
    lives.lives.append(&mut sums);
}
