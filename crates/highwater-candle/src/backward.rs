//! Running candle's backward pass with each scope open while its operations run.

use crate::driver::{self, Begun};
use crate::layers::{inferred, span_model};
use crate::ledger::Lines;
use crate::pass::{self, Running};
use crate::plan::Plan;
use crate::tape::{self, Hold};
use crate::{frozen, link, shapes};
use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, TensorId};
use highwater::adapter::{Framework, note_checkpointing, set_framework, uncounted};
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
    note_checkpointing(false);
    let may_infer_layers = tape::is_in_step()
        && !driver::is_installed()
        && matches!(highwater::current_phase(), None | Some(Phase::Forward));
    let _hold = Hold::Backward.begin();
    let phase;
    let computed = {
        // Inferred layers get rows in the forward phase, so the plan is made before that ends.
        let plan = uncounted(|| plan(loss.borrow(), may_infer_layers));
        phase = highwater::enter_phase(Phase::Backward);
        run_driven(loss.borrow(), &plan)
    };
    let result = computed.and_then(|computed| finish(loss, computed));
    if let Err(error) = &result {
        phase.fail(error);
    }
    result
}

fn run_driven(loss: &Tensor, plan: &Plan<'_>) -> Result<Computed> {
    if pass::is_running() {
        // The gradients that have arrived are the enclosing pass's. A new pass would discard them.
        driver::tell(|driver| driver.collect_gradients())?;
    }
    let begun = Begun::new(|driver| driver.begin_backward())?;
    let mut computed = run_hooked(loss, plan)?;
    begun.finish(|driver| driver.end_backward(&mut computed.store))?;
    Ok(computed)
}

fn plan(loss: &Tensor, may_infer_layers: bool) -> Plan<'_> {
    let mut nodes = loss.sorted_nodes();
    nodes.reverse();
    shapes::describe_graph(&nodes, weight_test());
    span_model::learn_from_graph(&nodes);
    let plan = tape::with(|tape| Plan::new(&nodes, tape::owners(tape), weight_test()));
    let owner = plan.only_owner_of_weights().filter(|_| may_infer_layers);
    let Some(layers) = owner.and_then(|owner| inferred::infer(&nodes, owner)) else {
        return plan;
    };
    tape::with(|tape| {
        let mut on_tape = tape::owners(tape);
        Plan::new(
            &nodes,
            |node| layers.owner(node, on_tape(node)),
            weight_test(),
        )
    })
}

/// A function that tells whether a node is a weight. It must see each node, in the walk's order.
fn weight_test() -> impl FnMut(&Tensor) -> bool {
    let (is_drivers, mut follows_anchor) = (driver::weight_test(), false);
    move |node| {
        let is_frozen = std::mem::replace(&mut follows_anchor, frozen::is_anchor(node));
        node.is_variable() || is_frozen || is_drivers(node)
    }
}

fn run_hooked(loss: &Tensor, plan: &Plan<'_>) -> Result<Computed> {
    let chain = uncounted(|| link::chain(plan, pass::before_run));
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
    let running = Running::begin(plan);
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
