//! What burn's own tensors tell beneath `Tensor`: their memory, their node and their gradient.

use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::NodeGuard;
use burn::backend::{BackendTensor, DispatchTensor, DispatchTensorKind, TensorMetadata};
use burn::tensor::DType;

/// A tensor's memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// Where its block starts, if that is on the host.
    pub address: Option<u64>,
    pub bytes: u64,
}

/// Evaluates `$then` with the autodiff primitive of a `&DispatchTensor`, if it has one.
macro_rules! with_autodiff {
    ($tensor:expr, |$primitive:ident| $then:expr) => {
        match &$tensor.kind {
            DispatchTensorKind::Autodiff(inner) => match &**inner {
                DispatchTensorKind::Flex(BackendTensor::Autodiff($primitive)) => $then,
                #[cfg(feature = "cubecl")]
                DispatchTensorKind::Cube(BackendTensor::Autodiff($primitive)) => $then,
                _ => None,
            },
            _ => None,
        }
    };
}

impl Extent {
    pub fn of(tensor: &DispatchTensor) -> Self {
        let kind = match &tensor.kind {
            DispatchTensorKind::Autodiff(inner) => inner,
            plain => plain,
        };
        match kind {
            DispatchTensorKind::Flex(BackendTensor::Autodiff(it)) => {
                Self::at(it.primitive().bytes())
            }
            DispatchTensorKind::Flex(BackendTensor::Float(it)) => Self::at(it.bytes()),
            _ => Self::by_shape(tensor),
        }
    }

    /// The memory of the gradient that `weight` has so far, if it has one.
    pub fn of_gradient(weight: &DispatchTensor, gradients: &Gradients) -> Option<Self> {
        if let DispatchTensorKind::Autodiff(inner) = &weight.kind
            && let DispatchTensorKind::Flex(BackendTensor::Autodiff(weight)) = &**inner
        {
            return Some(Self::at(weight.grad(gradients)?.bytes()));
        }
        with_autodiff!(weight, |it| Some(Self::by_shape(&it.grad(gradients)?)))
    }

    fn at(block: &[u8]) -> Self {
        Self {
            address: Some(block.as_ptr().addr() as u64),
            bytes: block.len() as u64,
        }
    }

    pub fn by_shape(tensor: &impl TensorMetadata) -> Self {
        let bits = match tensor.dtype() {
            DType::QFloat(scheme) => scheme.size_bits_value(),
            dtype => dtype.size() * 8,
        };
        Self {
            address: None,
            bytes: (tensor.shape().num_elements() as u64 * bits as u64).div_ceil(8),
        }
    }
}

/// The id of a tensor's node, if it is in a graph.
pub(crate) fn node(tensor: &DispatchTensor) -> Option<u64> {
    with_autodiff!(tensor, |it| it.is_tracked().then(|| it.id().value))
}

/// The end of a graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loss {
    pub node: u64,
    /// How many operations deep it lies. The backward pass runs the deepest operations first.
    pub depth: usize,
}

impl Loss {
    /// Returns `None` unless the tensor is the result of an operation in a graph.
    pub fn of(tensor: &DispatchTensor) -> Option<Self> {
        Some(Self {
            node: node(tensor)?,
            depth: with_autodiff!(tensor, |it| order(&it.node())).filter(|&depth| depth > 0)?,
        })
    }
}

/// burn tells a node's depth only in print. A node of ours on top of it would know it too, but
/// would draw the tensor into a backward pass that it may have no part in.
fn order(node: &NodeGuard) -> Option<usize> {
    let text = format!("{node:?}");
    let (_, rest) = text.split_once("order: ")?;
    rest.split_once(',')?.0.parse().ok()
}
