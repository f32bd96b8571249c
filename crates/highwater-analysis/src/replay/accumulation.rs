//! Gradient accumulation: each pass but the first begins with the gradients' sum.

use super::lives::{Life, Lives};
use highwater_status::{Kind, Phase};

/// `is_in_place` tells that the framework adds each gradient to the sum at once.
pub(super) fn apply(lives: &mut Lives, is_in_place: bool) {
    let is_gradient = |life: &Life| life.kind == Some(Kind::Gradients);
    let is_new = |life: &Life| is_gradient(life) && life.born > 0;
    let ends: Vec<_> = lives.phases(Phase::Backward).map(|it| it.end).collect();
    // A step with several passes accumulates already.
    let (&[backward_end], true) = (&ends[..], lives.lives.iter().any(is_new)) else {
        return;
    };
    let end = lives.end;
    (lives.lives).retain(|it| !is_gradient(it) || it.born > 0 || it.freed > end);
    let mut sums = Vec::new();
    for life in lives.lives.iter_mut().filter(|it| is_new(it)) {
        sums.push(Life { born: 0, ..*life });
        life.kind = None;
        life.freed = if is_in_place {
            life.born + 1
        } else {
            backward_end
        };
    }
    lives.lives.append(&mut sums);
}
