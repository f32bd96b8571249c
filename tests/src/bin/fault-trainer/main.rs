//! A trainer that starts in milliseconds and misbehaves on request: `fault-trainer [FAULT [NAME...]]`.
//!
//! It fits a line to points, from scratch, again and again until its standard input closes. Every
//! round must give the same loss, so its result doesn't depend on how long a test keeps it running.

mod fault;
mod system;
mod witness;

use fault::{Fault, STEPS_IN_A_ROUND};
use highwater::probe::CountingAllocator;
use highwater::{Phase, enter_phase, enter_scope, enter_step};
use std::hint::black_box;
use std::io;
use witness::Witnessed;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator::new();

const POINTS: usize = 16;

fn main() -> io::Result<()> {
    let mut fault = Fault::from_arguments();
    let loss = highwater::run(|| {
        println!("training");
        let first = round(&mut fault);
        println!("first round done");
        while !system::input_closes_within(fault.pause()) {
            assert_eq!(round(&mut fault), first);
        }
        io::Result::Ok(first)
    })?;
    println!("final loss {loss}");
    Ok(())
}

fn round(fault: &mut Fault) -> f64 {
    let mut slope = 0.;
    (0..STEPS_IN_A_ROUND).fold(f64::NAN, |_, _| step(&mut slope, fault))
}

/// The test of kills has a table of these regions.
fn step(slope: &mut f64, fault: &mut Fault) -> f64 {
    let step = Witnessed::new(enter_step);
    let points = || (0..POINTS).map(|index| index as f64 / POINTS as f64);
    let (errors, loss) = {
        let _forward = Witnessed::new(|| enter_phase(Phase::Forward));
        let _model = Witnessed::new(|| enter_scope("model"));
        let errors: Vec<f64> = {
            // Longer than a word, so that a torn record would show.
            let _line = Witnessed::new(|| enter_scope("a_line_through_the_origin"));
            points().map(|x| *slope * x - x.sin()).collect()
        };
        let _loss = Witnessed::new(|| enter_scope("loss"));
        black_box(vec![0_u8; 4096]);
        fault.in_scope(round);
        let loss = errors.iter().map(|error| error * error).sum();
        (errors, loss)
    };
    let gradient: f64 = {
        let _backward = Witnessed::new(|| enter_phase(Phase::Backward));
        let _gradient = Witnessed::new(|| enter_scope("gradient"));
        points().zip(errors).map(|(x, error)| x * error).sum()
    };
    {
        let _optimizer = Witnessed::new(|| enter_phase(Phase::Optimizer));
        *slope -= 0.02 * gradient;
    }
    fault.end_step(step);
    loss
}
