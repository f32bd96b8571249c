//! Calls back after each depth of the backward pass.
//!
//! burn runs the operations of a graph by depth, deepest first. So a chain of empty operations beside
//! the graph, as deep as the loss, runs one link after each depth. The graph itself stays as it is,
//! and with it the order in which gradients are summed.

use crate::graph::{self, Graph};
use crate::primitive;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops, OpsKind};
use burn::backend::ops::FloatTensorOps;
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, AutodiffBackend, Backend, BackendTensor, DispatchTensorKind};
use burn::tensor::Tensor;
use highwater::adapter::uncounted;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Listener {
    /// Gets the graph, before any operation runs.
    pub begin: fn(&Graph),
    /// Gets the depth that has just run, from the loss's down to 1, and the gradients so far.
    pub tick: fn(usize, &Gradients),
}

#[derive(Debug)]
struct Tick(Listener);

impl<B: Backend> Backward<B, 1> for Tick {
    type State = ();

    fn backward(self, ops: Ops<(), 1>, gradients: &mut Gradients, _: &mut Checkpointer) {
        (self.0.tick)(ops.node.order, gradients);
    }
}

/// Joins the chain and the loss. burn walks the last parent first, so at each depth the loss's
/// operations come before the tick.
#[derive(Debug)]
struct Root(Listener);

impl<B: Backend> Backward<B, 2> for Root {
    type State = ();

    fn backward(self, ops: Ops<(), 2>, gradients: &mut Gradients, checkpointer: &mut Checkpointer) {
        let seed = gradients.consume::<B>(&ops.node);
        if let [_, Some(loss)] = ops.parents {
            gradients.register::<B>(loss.id, seed);
            uncounted(|| (self.0.begin)(&graph::read(checkpointer, loss.id.value)));
        }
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
fn chain<B: Backend>(loss: &mut FloatTensor<Autodiff<B>>, depth: usize, listener: Listener) {
    let value = loss.primitive().clone();
    let leaf = Autodiff::<B>::from_inner(value.clone());
    let mut chain = Autodiff::<B>::float_set_require_grad(leaf, true);
    for _ in 0..depth {
        chain = node::<B, 1>(Tick(listener), [chain.node()], value.clone());
    }
    *loss = node::<B, 2>(Root(listener), [chain.node(), loss.node()], value);
}

/// A tensor whose backward pass is that of `loss`, with calls to `listener`. It is `loss` itself if
/// that is in no graph, or of a backend that isn't measured.
pub(crate) fn attach<const D: usize>(loss: &Tensor<D>, listener: Listener) -> Tensor<D> {
    let mut root = loss.clone().into_dispatch();
    if let Some(depth) = primitive::depth(&root).filter(|&depth| depth > 0)
        && let DispatchTensorKind::Autodiff(inner) = &mut root.kind
    {
        match &mut **inner {
            DispatchTensorKind::Flex(BackendTensor::Autodiff(it)) => chain(it, depth, listener),
            #[cfg(feature = "cubecl")]
            DispatchTensorKind::Cube(BackendTensor::Autodiff(it)) => chain(it, depth, listener),
            _ => {}
        }
    }
    Tensor::from_dispatch(root)
}
