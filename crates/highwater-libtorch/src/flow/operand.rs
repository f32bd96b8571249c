//! A tensor, and which of its dimensions carry the batch.
//!
//! A block only remembers how far apart its samples lie. The strides of any tensor over that block
//! then tell the dimension, so views such as a transpose, a slice or a reshape need no rules.

use crate::ffi::Device;
use highwater::adapter::Description;
use std::cmp::Reverse;

/// A block's device and address.
pub(super) type BlockKey = (Device, u64);

#[derive(Clone, Debug)]
pub(super) struct Operand {
    pub block: BlockKey,
    pub block_bytes: u64,
    pub shape: Vec<u64>,
    /// In bytes.
    pub strides: Vec<u64>,
    pub dtype: &'static str,
    pub value_bytes: u64,
}

/// A dimension that carries the batch, maybe merged with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    pub dim: usize,
    /// How many indices in a row belong to one sample.
    pub run: u64,
    /// Whether the batch has one sample, which no size or stride shows.
    pub is_single: bool,
}

/// How a tensor depends on the batch. It is fixed if it has no axes, and quadratic with two.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Growth {
    pub axes: Vec<Axis>,
    pub basis: Basis,
}

/// What a [`Growth`] rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Basis {
    /// The tensor comes from the model's inputs, or from nothing that grows.
    #[default]
    Flow,
    /// Only its sizes look like the batch's, as with a tensor of labels or of noise.
    Sizes,
    /// It comes from code whose operations aren't seen, such as a compiled model.
    Nothing,
}

impl Growth {
    pub const UNKNOWN: Self = Self {
        axes: Vec::new(),
        basis: Basis::Nothing,
    };

    /// Whether the tensor is known to come from the model's inputs.
    pub fn is_sure(&self) -> bool {
        self.basis == Basis::Flow && !self.axes.is_empty()
    }

    pub fn power(&self) -> Option<u8> {
        (self.basis != Basis::Nothing).then_some(self.axes.len() as u8)
    }
}

/// A [`Growth`] in the form that holds for all tensors over one block.
#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    /// For each axis, the bytes from one sample to the next, and [`Axis::is_single`].
    spacings: Vec<(u64, bool)>,
    pub basis: Basis,
}

impl Layout {
    pub fn of(operand: &Operand, growth: &Growth) -> Self {
        let spacing = |axis: &Axis| match axis.dim == 0 && operand.shape[0] == 1 {
            // The stride of a dimension of size 1 may be any number.
            true => (operand.block_bytes, axis.is_single),
            false => (operand.strides[axis.dim] * axis.run, axis.is_single),
        };
        Self {
            spacings: growth.axes.iter().map(spacing).collect(),
            basis: growth.basis,
        }
    }

    pub fn is_fixed(&self) -> bool {
        self.spacings.is_empty() && self.basis != Basis::Nothing
    }

    /// The growth of a tensor over this block.
    pub fn growth(&self, operand: &Operand) -> Growth {
        let axes = (self.spacings.iter()).filter_map(|&(bytes, one)| operand.axis(bytes, one));
        Growth {
            axes: axes.collect(),
            basis: self.basis,
        }
    }
}

impl Operand {
    pub fn bytes(&self) -> u64 {
        (self.shape.iter()).fold(self.value_bytes, |bytes, &size| bytes.saturating_mul(size))
    }

    /// Whether the tensor is most of its block, and no slice of a larger one such as a data set.
    pub fn fills_block(&self) -> bool {
        self.bytes() > self.block_bytes / 2
    }

    /// Whether the tensor has the same values at each index of `dim`.
    pub fn repeats_along(&self, dim: usize) -> bool {
        self.shape[dim] == 1 || self.strides[dim] == 0
    }

    /// The dimension along which one passes from sample to sample, if they lie `spacing` bytes apart.
    fn axis(&self, spacing: u64, is_single: bool) -> Option<Axis> {
        let (shape, strides) = (&self.shape, &self.strides);
        let is_whole = is_single && spacing >= self.block_bytes && shape.first() == Some(&1);
        let crosses = |&dim: &usize| {
            (1..=spacing).contains(&strides[dim])
                && (is_single || strides[dim] * shape[dim] > spacing)
        };
        let outermost = |&dim: &usize| (strides[dim], shape[dim] == 1, Reverse(dim));
        let dim = match is_whole {
            true => 0,
            false => (0..shape.len()).filter(crosses).max_by_key(outermost)?,
        };
        Some(Axis {
            dim,
            run: (spacing / strides[dim].max(1)).min(shape[dim]).max(1),
            is_single,
        })
    }

    /// The description of the tensor's whole block.
    pub fn description(&self, operation: Option<&str>) -> Description {
        let flat = [self.block_bytes / self.value_bytes.max(1)];
        let is_block = self.bytes() == self.block_bytes;
        let shape = if is_block { &self.shape[..] } else { &flat };
        Description::tensor(operation, shape.iter().copied(), self.dtype)
    }
}
