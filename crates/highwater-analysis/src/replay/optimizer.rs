//! Replaces the optimizer's state and temporaries.

use super::OptimizerChange;
use super::lives::{Life, Lives, NEVER, Time};
use highwater_status::{Kind, Phase};

/// 8-bit optimizers leave the state of a tensor with fewer values in float32.
const FEWEST_QUANTIZED: f64 = 4096.0;
/// A value takes one byte, and each 256 values share a float32 scale.
const QUANTIZED_BYTES: f64 = 1.0 + 4.0 / 256.0;

/// The first step makes the state at its end, and every later step has it from the start.
pub(super) fn keep_state_from_start(lives: &mut Lives) {
    let is_state = |life: &Life| life.kind == Some(Kind::Optimizer);
    if lives.sum(|life| is_state(life) && life.born == 0) == 0.0 {
        let kept = lives
            .lives
            .iter_mut()
            .filter(|it| is_state(it) && it.freed == NEVER);
        kept.for_each(|life| life.born = 0);
    }
}

/// `is_in_place` tells that the framework's SGD needs no temporaries.
pub(super) fn apply(lives: &mut Lives, change: OptimizerChange, is_in_place: bool) {
    let is_temporary = |it: &Life| it.phase == Phase::Optimizer && it.born > 0 && it.kind.is_none();
    lives.lives.retain(|life| !is_temporary(life));
    match change {
        OptimizerChange::Fused => {}
        OptimizerChange::EightBit => {
            let value_bytes = lives.value_bytes;
            let state = lives
                .lives
                .iter_mut()
                .filter(|it| it.kind == Some(Kind::Optimizer));
            for life in state {
                let values = life.bytes / value_bytes;
                life.bytes = values
                    * if values < FEWEST_QUANTIZED {
                        4.0
                    } else {
                        QUANTIZED_BYTES
                    };
            }
        }
        OptimizerChange::Sgd => {
            // burn's state isn't marked. It is what the update before has left.
            let is_left = |it: &Life| it.phase == Phase::Optimizer && it.kind.is_none();
            lives
                .lives
                .retain(|life| life.kind != Some(Kind::Optimizer) && !is_left(life));
            // Otherwise a weight's update makes its scaled gradient, and then the difference.
            let gradients = lives
                .lives
                .iter()
                .filter(|it| it.kind == Some(Kind::Gradients));
            let largest = gradients.map(|life| life.bytes).fold(0.0, f64::max);
            let starts: Vec<Time> = lives.phases(Phase::Optimizer).map(|it| it.start).collect();
            let update = |start| Life::new(2.0 * largest, start, start + 1);
            (lives.lives).extend(starts.into_iter().filter(|_| !is_in_place).map(update));
        }
    }
}
