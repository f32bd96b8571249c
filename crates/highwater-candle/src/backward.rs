//! Running candle's backward pass with each scope open while its operations run.

use crate::driver::{self, Begun};
use crate::ledger::Lines;
use crate::pass::{self, Running};
use crate::plan::Plan;
use crate::tape::{self, Hold};
use crate::{link, shapes};
use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, TensorId};
use highwater::adapter::{Framework, set_framework, uncounted};
use highwater::{Kind, Phase};
use std::borrow::Borrow;

/// What a backward pass has computed.
pub(crate) struct Computed {
    pub(crate) store: GradStore,
    /// The graph's variables. It is `None` if no tracker has looked at the graph.
    pub(crate) variables: Option<Vec<TensorId>>,
    pub(crate) lines: Lines,
}

/// Takes `loss` backward. `finish` runs in the backward phase too, and gets the loss back.
pub(crate) fn run<L: Borrow<Tensor>, T>(
    loss: L,
    finish: impl FnOnce(L, Computed) -> Result<T>,
) -> Result<T> {
    if !highwater::is_active() && !driver::is_installed() {
        let computed = Computed {
            store: loss.borrow().backward()?,
            variables: None,
            lines: Lines::new(Kind::Gradients),
        };
        return finish(loss, computed);
    }
    set_framework(Framework::Candle);
    let _hold = Hold::Backward.begin();
    highwater::phase(Phase::Backward, || {
        if pass::is_running() {
            // The gradients that have arrived are the enclosing pass's. A new pass would discard them.
            driver::tell(|driver| driver.collect_gradients())?;
        }
        let begun = Begun::new(|driver| driver.begin_backward())?;
        let computed = run_hooked(loss.borrow())?;
        begun.finish(|driver| driver.end_backward())?;
        finish(loss, computed)
    })
}

fn plan(loss: &Tensor) -> Plan<'_> {
    let current = driver::current();
    let driver = current.as_ref().map(|current| (*current.driver).borrow());
    let is_weight = |node: &Tensor| {
        node.is_variable() || driver.as_ref().is_some_and(|driver| driver.is_weight(node))
    };
    let mut nodes = loss.sorted_nodes();
    nodes.reverse();
    shapes::describe_largest(&nodes);
    tape::with(|tape| Plan::new(&nodes, tape::owners(tape), is_weight))
}

fn run_hooked(loss: &Tensor) -> Result<Computed> {
    let plan = uncounted(|| plan(loss));
    let chain = uncounted(|| link::chain(&plan, pass::before_run));
    if let Err(error) = &chain {
        highwater::warn(
            "backward_unhooked",
            format_args!(
                "scopes aren't measured in the backward pass, which Highwater can hook only on \
                 the CPU and on CUDA: {error}"
            ),
        );
    }
    let root = chain.as_ref().ok().and_then(Option::as_ref).unwrap_or(loss);
    let running = Running::begin(&plan);
    let (store, lines) = running.end(root.backward())?;
    if chain.is_ok() {
        tape::with(|tape| tape.expect_reached());
    }
    let variables = uncounted(|| plan.weights.iter().map(|weight| weight.id()).collect());
    Ok(Computed {
        store,
        variables: Some(variables),
        lines,
    })
}
