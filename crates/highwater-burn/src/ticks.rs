//! Calls back between the depths of the backward pass.
//!
//! burn runs the operations of a graph by depth, deepest first. So a chain of empty operations beside
//! the graph, as deep as the loss, runs one link after each depth. The graph itself stays as it is,
//! and with it the order in which gradients are summed.

use crate::graph::{self, Graph};
use crate::primitive::Loss;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops, OpsKind};
use burn::backend::ops::FloatTensorOps;
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, AutodiffBackend, Backend, BackendTensor, Flex};
use burn::backend::{DispatchTensor, DispatchTensorKind};
use burn::tensor::TensorData;
use highwater::adapter::uncounted;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Listener {
    /// Is called before any operation runs, with a function that reads the graph.
    pub begin: fn(Loss, &dyn Fn() -> Graph),
    /// Gets the depth that has just run, from the loss's down to 1, and the gradients so far.
    pub tick: fn(usize, &Gradients),
}

#[derive(Debug)]
struct Tick(Listener);

impl<B: Backend, const N: usize> Backward<B, N> for Tick {
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        (self.0.tick)(ops.node.order, gradients);
    }
}

/// Joins the chain and the loss. burn walks the last parent first, so at each depth the loss's
/// operations come before the tick.
#[derive(Clone, Copy, Debug)]
struct Root(Listener, Loss);

impl<B: Backend> Backward<B, 2> for Root {
    type State = ();

    fn backward(self, ops: Ops<(), 2>, gradients: &mut Gradients, checkpointer: &mut Checkpointer) {
        let (Self(listener, loss), seed) = (self, gradients.consume::<B>(&ops.node));
        if let [_, Some(parent)] = ops.parents {
            gradients.register::<B>(parent.id, seed);
            uncounted(|| (listener.begin)(loss, &|| graph::read(checkpointer, loss.node)));
        }
    }
}

/// Lets a chain skip depths. A node lies one deeper than its deepest parent, and the backward pass
/// neither runs nor consumes a parent that needs no gradient. So such parents serve every pass.
pub(crate) struct Ladder(Vec<FloatTensor<Autodiff<Flex>>>);

impl Ladder {
    /// For ticks at depth 1 and at these, which must rise.
    pub fn to(depths: impl Iterator<Item = usize>) -> Self {
        let zero = Flex::float_from_data(TensorData::from([0f32]), &Default::default());
        let (mut rung, mut reached) = (Autodiff::<Flex>::from_inner(zero), 1);
        let climb = |depth| {
            for _ in std::mem::replace(&mut reached, depth)..depth {
                rung = Autodiff::<Flex>::float_neg(rung.clone());
            }
            rung.clone()
        };
        Self(depths.filter(|&depth| depth > 1).map(climb).collect())
    }
}

fn node<B: Backend, const N: usize>(
    operation: impl Backward<B, N, State = ()>,
    parents: [NodeGuard; N],
    value: FloatTensor<B>,
) -> FloatTensor<Autodiff<B>> {
    let prepared = operation.prepare::<NoCheckpointing>(parents);
    match prepared.compute_bound().stateful() {
        OpsKind::Tracked(it) => it.finish((), value),
        OpsKind::UnTracked(it) => it.finish(value),
    }
}

/// Every node has the loss's own value, so nothing is allocated or launched.
fn chain<B: Backend>(loss: &mut FloatTensor<Autodiff<B>>, root: Root, ladder: Option<&Ladder>) {
    let (value, Root(listener, Loss { depth, .. })) = (loss.primitive().clone(), root);
    let leaf = Autodiff::<B>::from_inner(value.clone());
    let mut chain = Autodiff::<B>::float_set_require_grad(leaf, true);
    for _ in 0..ladder.map_or(depth, |_| 1) {
        chain = node::<B, 1>(Tick(listener), [chain.node()], value.clone());
    }
    for rung in ladder.iter().flat_map(|ladder| &ladder.0) {
        chain = node::<B, 2>(Tick(listener), [chain.node(), rung.node()], value.clone());
    }
    *loss = node::<B, 2>(root, [chain.node(), loss.node()], value);
}

/// Makes the backward pass of `tensor` call `listener` at a ladder's depths, or else at all. It does
/// nothing for a backend that isn't measured.
pub(crate) fn attach(
    tensor: &mut DispatchTensor,
    loss: Loss,
    listener: Listener,
    ladder: Option<&Ladder>,
) {
    let root = Root(listener, loss);
    if let DispatchTensorKind::Autodiff(inner) = &mut tensor.kind {
        match &mut **inner {
            DispatchTensorKind::Flex(BackendTensor::Autodiff(it)) => chain(it, root, ladder),
            #[cfg(feature = "cubecl")]
            DispatchTensorKind::Cube(BackendTensor::Autodiff(it)) => chain(it, root, ladder),
            _ => {}
        }
    }
}
