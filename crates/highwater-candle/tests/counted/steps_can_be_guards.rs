//! A step's guard measures what its closure does, and a loop can go on after running out of memory.

use crate::model::random;
use crate::{host, problems, tracked, turn};
use candle_core::{Device, Error, Module, Result};
use candle_nn::{Linear, VarBuilder, linear};
use highwater::status::ExitReason;
use highwater::{Phase, Tracker};
use highwater_candle::{self as hw, Offload, OffloadedAdamW, Scoped};

const REFUSAL: &str = "out of memory";

fn offloaded() -> Result<(Scoped<Linear>, OffloadedAdamW)> {
    let head = |vb: VarBuilder| Ok(Scoped::new("head", linear(64, 64, vb.pp("head"))?));
    Offload::new(&Device::Cpu).build(head)
}

/// The device has room for 16 rows.
fn train((model, optimizer): &mut (Scoped<Linear>, OffloadedAdamW), rows: usize) -> Result<()> {
    let output = model.forward(&random(0, (rows, 64)))?;
    if rows > 16 {
        return Err(Error::msg(REFUSAL));
    }
    let gradients = hw::backward(&output.sqr()?.mean_all()?)?;
    hw::optimize(|| optimizer.step(&gradients))
}

#[test]
fn a_guard_gives_the_rows_of_a_closure() {
    let _turn = turn();
    let measure = |step: fn(&mut dyn FnMut() -> Result<()>) -> Result<()>| {
        tracked(|tracker| {
            let mut trainer = offloaded()?;
            (0..3).try_for_each(|_| step(&mut || train(&mut trainer, 16)))?;
            assert_eq!(problems(tracker, "backward_unhooked"), 0);
            let growth = |phase| host(tracker).scope("head", phase).unwrap().growth;
            let growths = [Phase::Forward, Phase::Backward].map(growth);
            Ok((tracker.status().steps, growths))
        })
    };
    let of_closure = measure(|work| hw::step(work));
    let of_guard = measure(|work| {
        let _step = hw::enter_step()?;
        work()
    });
    assert_eq!((of_guard.0, of_closure.0), (3, 3));
    // The test harness's own threads allocate a few bytes meanwhile.
    for (one, other) in of_guard.1.into_iter().zip(of_closure.1) {
        assert!(one.abs_diff(other) < 1024, "{of_guard:?}, {of_closure:?}");
    }
}

#[test]
fn a_loop_retries_with_a_smaller_batch() {
    let _turn = turn();
    tracked(|tracker| {
        let (mut trainer, mut rows) = (offloaded()?, 64);
        loop {
            let step = hw::enter_step()?;
            match train(&mut trainer, rows) {
                Err(error) if hw::is_out_of_memory(&error) => step.fail(&error),
                outcome => break outcome.and(step.finish())?,
            }
            rows /= 2;
        }
        assert_eq!(
            (rows, host(tracker).ooms, tracker.status().steps),
            (16, 2, 1)
        );
        Ok(())
    });
}

#[test]
fn a_job_may_return_nothing() {
    let _turn = turn();
    let tracker = Tracker::builder().publish(false).build();
    tracker.run(|| drop(hw::enter_step().unwrap()));
    let status = tracker.status();
    assert_eq!(
        (status.steps, status.exit.unwrap().reason),
        (1, ExitReason::Finished)
    );
}
