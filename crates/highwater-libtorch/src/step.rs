//! What this crate has to do at the start and the end of a step.

use crate::ffi::SHIM;
use crate::{flow, graphs, tapes};
use highwater::Phase;
use highwater::adapter::{is_described, make_step_quiet, uncounted};
use std::marker::PhantomData;

/// Lives as long as a step. Make it just inside the core's step, and drop it before that ends.
#[derive(Debug)]
pub struct Step(PhantomData<*const ()>);

impl Step {
    /// Begins the step's forward phase.
    pub fn begin() -> Self {
        // Without the shim, no block tells what a scope has done.
        if SHIM.get().is_some() && !is_described() {
            make_step_quiet();
        }
        highwater::imply_phase(Phase::Forward);
        if highwater::is_active() {
            uncounted(graphs::begin_step);
            flow::begin_step();
        }
        Self(PhantomData)
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        flow::end_step();
        tapes::with_own(|own, _| own.tape.forget_ended());
    }
}
