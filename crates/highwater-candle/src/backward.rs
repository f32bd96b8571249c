//! The backward pass, with each scope open while its operations run.

use crate::driver::{self, Begun, Entered, Visit};
use crate::gradients::{Gradients, Lines};
use crate::link;
use crate::plan::Plan;
use crate::tape::{self, Hold};
use candle_core::{Error, Result, Tensor};
use highwater::adapter::{CallId, uncounted};
use highwater::{Guard, Phase};
use std::cell::RefCell;
use std::ops::Range;

/// `loss.backward()` as the backward phase, with every [`scope`](crate::scope) measured and the
/// variables' gradients counted as model data.
///
/// Call it on the thread that ran the forward pass, and in the same [`step`](crate::step).
///
/// ```
/// use candle_core::{Device, Var};
/// use highwater_candle as hw;
///
/// let weight = Var::new(&[1f32, 2.], &Device::Cpu)?;
/// let loss = hw::scope("square", || weight.sqr())?.sum_all()?;
/// let gradients = hw::backward(&loss)?;
/// assert_eq!(gradients.get(&weight).unwrap().to_vec1::<f32>()?, [2., 4.]);
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// Those of [`Tensor::backward`]. They are reported with the scope that was going backward.
pub fn backward(loss: &Tensor) -> Result<Gradients> {
    if !highwater::is_active() && !driver::is_installed() {
        return loss.backward().map(Gradients::uncounted);
    }
    let _hold = Hold::Backward.begin();
    highwater::phase(Phase::Backward, || {
        if PASSES.with_borrow(|passes| !passes.is_empty()) {
            // These are the enclosing pass's, and a new pass discards what it finds.
            driver::tell(|driver| driver.collect_gradients())?;
        }
        let begun = Begun::new(|driver| driver.begin_backward())?;
        let gradients = hooked(loss)?;
        begun.finish(|driver| driver.end_backward())?;
        Ok(gradients)
    })
}

fn plan(loss: &Tensor) -> Plan<'_> {
    let current = driver::current();
    let driver = current.as_ref().map(|current| current.driver.borrow());
    let is_weight = |node: &Tensor| {
        node.is_variable() || driver.as_ref().is_some_and(|driver| driver.is_weight(node))
    };
    tape::with(|tape| Plan::new(loss, tape::owners(tape), is_weight))
}

fn hooked(loss: &Tensor) -> Result<Gradients> {
    let plan = uncounted(|| plan(loss));
    let mut is_hooked = true;
    let root = uncounted(|| {
        link::chain(&plan, before_run).unwrap_or_else(|error| {
            is_hooked = false;
            highwater::warn(
                "backward_unhooked",
                format_args!(
                    "scopes aren't measured in the backward pass, which Highwater can hook only \
                     on the CPU and on CUDA: {error}"
                ),
            );
            None
        })
    });
    let running = Running::begin(&plan);
    let result = root.as_ref().unwrap_or(loss).backward();
    let mut pass = running.end();
    match result.and_then(|store| pass.advance(None).map(|()| store)) {
        Ok(store) => {
            if is_hooked {
                tape::with(|tape| tape.expect_reached());
            }
            let lines = std::mem::take(&mut pass.lines);
            Ok(Gradients::counted(store, &plan.weights, lines))
        }
        Err(error) => Err(pass.fail(error)),
    }
}

thread_local! {
    /// A stack, since a custom operation's `bwd` may run a backward pass of its own.
    static PASSES: RefCell<Vec<Pass>> = RefCell::default();
}

fn before_run(run: usize) -> Result<()> {
    let Some(mut pass) = PASSES.with_borrow_mut(Vec::pop) else {
        return Ok(());
    };
    // Off the stack meanwhile: opening a scope runs the user's `tracing` subscriber.
    let result = pass.advance(Some(run));
    PASSES.with_borrow_mut(|passes| uncounted(|| passes.push(pass)));
    result
}

/// Keeps a [`Pass`] where the links find it, and takes it away again after a panic too.
struct Running {
    depth: usize,
}

impl Running {
    fn begin(plan: &Plan<'_>) -> Self {
        let runs = plan.runs.iter().map(|run| (run.owner, run.weights.clone()));
        let mut pass = Pass::default();
        pass.runs = uncounted(|| runs.collect());
        pass.weights = uncounted(|| plan.weights.iter().map(|&weight| weight.clone()).collect());
        PASSES.with_borrow_mut(|passes| {
            let depth = passes.len();
            uncounted(|| passes.push(pass));
            Self { depth }
        })
    }

    fn take(&self) -> Option<Pass> {
        PASSES.with_borrow_mut(|passes| (passes.len() > self.depth).then(|| passes.pop())?)
    }

    fn end(self) -> Pass {
        self.take().unwrap_or_default()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.take();
    }
}

/// A call that is going backward. The fields close in this order.
struct Open {
    call: CallId,
    entered: Option<Entered>,
    guard: Option<Guard>,
}

/// The state of a backward pass between two runs.
#[derive(Default)]
struct Pass {
    runs: Vec<(Option<CallId>, Range<usize>)>,
    weights: Vec<Tensor>,
    current: Option<usize>,
    /// Outermost first.
    open: Vec<Open>,
    lines: Lines,
}

impl Pass {
    /// Ends the current run and starts `next`.
    fn advance(&mut self, next: Option<usize>) -> Result<()> {
        if let Some(ended) = std::mem::replace(&mut self.current, next) {
            self.lines.add(&self.weights[self.runs[ended].1.clone()]);
        }
        let wanted = next.and_then(|run| self.runs[run].0);
        let is_left = |open: &mut Open| !tape::with(|tape| tape.encloses(open.call, wanted));
        while self.open.pop_if(is_left).is_some() {}
        driver::tell(|driver| driver.collect_gradients())?;
        while let Some((call, scope, site)) = tape::with(|tape| {
            let call = tape.next_toward(self.open.last().map(|open| open.call), wanted)?;
            Some((call, tape.scope(call), *tape.data(call)?))
        }) {
            let mut open = Open {
                call,
                entered: None,
                guard: scope.map(|scope| scope.enter()),
            };
            let driven = (driver::current().zip(site))
                .filter(|(current, (serial, _))| current.serial == *serial)
                .map(|(current, (_, site))| Entered::new(current, site, Visit::Backward));
            let entered = driven.transpose().map(|entered| open.entered = entered);
            uncounted(|| self.open.push(open));
            entered?;
        }
        Ok(())
    }

    fn fail(&mut self, mut error: Error) -> Error {
        while let Some(open) = self.open.pop() {
            if let Some(entered) = open.entered {
                error = entered.explain(error);
            }
            if let Some(guard) = open.guard {
                guard.fail(&error);
            }
        }
        error
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        // Innermost first, so that a panic is reported where it happened.
        while let Some(open) = self.open.pop() {
            drop(open);
        }
    }
}
