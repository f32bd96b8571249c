use crate::backward_is_attributed::Spy;
use crate::model::random;
use crate::{host, tracked, turn};
use candle_core::{Error, Result, Var};
use highwater::status::ExitReason;
use highwater::{Phase, Tracker};
use highwater_candle as hw;

fn step_that_fails_backward(failure: fn() -> Result<()>) -> Result<()> {
    let weight = Var::from_tensor(&random(0, 4))?;
    hw::step(|| {
        let x = hw::scope("block", || {
            let x = hw::scope("inner", || weight.sin()?.apply_op1(Spy(failure)))?;
            x.sqr()
        })?;
        hw::backward(&hw::scope("head", || x * weight.as_tensor())?).map(drop)
    })
}

fn out_of_memory() -> Result<()> {
    Err(Error::msg("out of memory"))
}

fn assert_ended(tracker: &Tracker, reason: ExitReason, scope: &str, phase: Phase) {
    let exit = tracker.status().exit.unwrap();
    let location = exit.location.unwrap();
    assert_eq!(
        (exit.reason, &*location.scope, location.phase),
        (reason, scope, phase)
    );
}

#[test]
fn an_error_in_backward_names_the_innermost_scope() {
    let _turn = turn();
    tracked(|tracker| {
        assert!(
            tracker
                .run(|| step_that_fails_backward(out_of_memory))
                .is_err()
        );
        assert_ended(
            tracker,
            ExitReason::OutOfMemory,
            "block.inner",
            Phase::Backward,
        );
        Ok(())
    });
}

#[test]
fn a_panic_in_backward_names_the_innermost_scope() {
    let _turn = turn();
    tracked(|tracker| {
        let run = || tracker.run(|| step_that_fails_backward(|| panic!("on purpose")));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).is_err());
        assert_ended(tracker, ExitReason::Panic, "block.inner", Phase::Backward);
        Ok(())
    });
}

#[test]
fn an_error_in_forward_names_the_innermost_scope() {
    let _turn = turn();
    tracked(|tracker| {
        let step = || hw::step(|| hw::scope("block", || hw::scope("inner", out_of_memory)));
        assert!(tracker.run(step).is_err());
        assert_ended(
            tracker,
            ExitReason::OutOfMemory,
            "block.inner",
            Phase::Forward,
        );
        Ok(())
    });
}

#[test]
fn training_goes_on_after_a_failed_backward_pass() {
    let _turn = turn();
    tracked(|tracker| {
        assert!(step_that_fails_backward(out_of_memory).is_err());
        assert_eq!(host(tracker).model.total(), 0);
        step_that_fails_backward(|| Ok(()))?;
        assert_eq!((tracker.status().steps, host(tracker).ooms), (1, 1));
        assert_eq!(tracker.status().running, None);
        Ok(())
    });
}
