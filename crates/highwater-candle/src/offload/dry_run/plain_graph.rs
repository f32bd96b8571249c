//! Makes a dry run's backward pass keep what a plain model's keeps.
//!
//! candle frees a gradient when it passes it on to an operation. A dry run's weights are the
//! results of operations, so their gradients are freed early. A plain model keeps the gradients of
//! its variables and of every frozen operand to the end, with the temporaries that they refer to.
//!
//! candle goes backward in the reverse of the order in which it first visits the nodes. So this
//! module gives the loss a new root that visits those nodes first. Their gradients then wait until
//! the rest of the pass is over, and at that point the driver is told that the optimizer begins.

use crate::allocation::Allocation;
use crate::offload::weight::Weight;
use crate::{counter, driver};
use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, CustomOp2, DType, Layout, Result, Shape, Tensor, Var};
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// An operation on a scalar and another node. It reads neither, and only fixes their order.
enum Order {
    /// The node's gradient waits.
    Hold,
    /// The node is the loss.
    Loss,
    /// A plain backward pass would be over when this goes backward.
    End,
}

impl CustomOp2 for Order {
    fn name(&self) -> &'static str {
        "highwater-order"
    }

    fn cpu_fwd(
        &self,
        scalar: &CpuStorage,
        layout: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        Ok((scalar.try_clone(layout)?, ().into()))
    }

    fn cuda_fwd(
        &self,
        scalar: &CudaStorage,
        layout: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        Ok((scalar.try_clone(layout)?, ().into()))
    }

    fn bwd(
        &self,
        _: &Tensor,
        node: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let of_node = match self {
            Self::Hold => None,
            Self::Loss => Some(node.ones_like()?),
            Self::End => driver::tell(|driver| driver.begin_optimizer()).map(|()| None)?,
        };
        Ok((Some(gradient.clone()), of_node))
    }
}

/// One of several equal parts of the gradients that a plain pass keeps.
#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    /// From 0. An index past the last share stands for no gradients.
    pub(super) index: usize,
    pub(super) count: usize,
}

/// A loss whose backward pass keeps gradients as a plain model's does.
pub(super) struct PlainGraph {
    pub(super) root: Tensor,
    /// The activations that a plain model would have freed, since nothing trained comes before
    /// them. Each has its tensor's number and its bytes.
    pub(super) surplus: Vec<(u64, u64)>,
}

impl PlainGraph {
    /// With `frees_frozen`, frozen weights behave as those from `freeze` do, which is as they do in
    /// any dry run. Only this `share` of the gradients is kept.
    pub(super) fn new(
        loss: &Tensor,
        weights: &[Weight],
        frees_frozen: bool,
        share: Share,
    ) -> Result<Self> {
        let (frozen, trained): (Vec<_>, Vec<_>) = weights.iter().partition(|w| w.frozen);
        let trained: HashSet<_> = trained.iter().map(|weight| weight.tensor.id()).collect();
        let nodes = loss.sorted_nodes();
        let (outermost, inner) = match frees_frozen || frozen.is_empty() {
            true => Default::default(),
            false => frozen_parts(&nodes, &frozen),
        };

        let mut surplus = BTreeMap::new();
        // The earliest view of a storage comes last, and it is the one that allocated.
        for node in inner {
            surplus.extend(Allocation::of(node).map(|place| (place, counter::number(node.id()))));
        }
        let needed = outermost.iter().copied();
        let needed = needed.chain(weights.iter().map(|weight| &weight.tensor));
        for place in needed.filter_map(Allocation::of) {
            surplus.remove(&place);
        }

        // The output of a frozen backbone is in every share, or the pass would go through that too.
        let of_weights: BTreeSet<_> = weights
            .iter()
            .map(|it| Allocation::of(&it.tensor))
            .collect();
        let is_computed = |node: &&Tensor| !of_weights.contains(&Allocation::of(node));
        let mut held: Vec<_> = outermost.iter().copied().filter(is_computed).collect();
        let frozen: HashSet<_> = outermost
            .iter()
            .filter(|it| !is_computed(it))
            .map(|it| it.id())
            .collect();
        // Neighbours in the pass keep the same temporaries alive, so they stay in one share.
        let is_kept = |node: &&Tensor| trained.contains(&node.id()) || frozen.contains(&node.id());
        let kept: Vec<_> = nodes.iter().copied().filter(is_kept).collect();
        let length = kept.len().div_ceil(share.count).max(1);
        held.extend(kept.chunks(length).nth(share.index).into_iter().flatten());
        let then = |chain: Tensor, node: &Tensor, order| {
            chain.to_device(node.device())?.apply_op2(node, order)
        };
        let start = Var::zeros((), DType::F32, loss.device())?.into_inner();
        let hold = |chain, node| then(chain, node, Order::Hold);
        let chain = held.into_iter().try_fold(start.clone(), hold)?;
        let surplus = surplus.into_iter();
        Ok(Self {
            root: then(then(chain, &start, Order::End)?, loss, Order::Loss)?,
            surplus: surplus.map(|(place, made)| (made, place.bytes)).collect(),
        })
    }
}

/// Finds the nodes that depend on frozen weights and on nothing trained. It returns the outermost
/// of them, and those that lie inside these. `nodes` are in the order of the backward pass.
fn frozen_parts<'a>(
    nodes: &[&'a Tensor],
    frozen: &[&Weight],
) -> (Vec<&'a Tensor>, Vec<&'a Tensor>) {
    // Each weight has a variable of its own behind it, which takes it into the graph.
    let behind_weights = frozen.iter().flat_map(|w| w.tensor.sorted_nodes());
    let anchors: HashSet<_> = behind_weights.map(Tensor::id).collect();
    let is_trained = |node: &&Tensor| node.is_variable() && !anchors.contains(&node.id());
    let (mut outermost, mut inner, mut covered) = (Vec::new(), Vec::new(), HashSet::new());
    for &node in nodes {
        if covered.contains(&node.id()) {
            inner.push(node);
            continue;
        }
        // candle shows a node's operands only through this walk.
        let sources = node.sorted_nodes();
        if !sources.iter().any(is_trained) {
            outermost.push(node);
            covered.extend(sources.into_iter().map(Tensor::id));
        }
    }
    (outermost, inner)
}
