//! Works out which dimensions of an operation's output carry the batch.
//!
//! Sizes alone mislead, since an activation often has the shape of a weight. So the rules go by
//! the places of the inputs' axes, and know only one family of operations by name: matrix products.

use super::operand::{Axis, Basis, Growth, Operand};
use super::sizes::Sizes;

pub(super) struct Input {
    pub operand: Operand,
    pub growth: Growth,
}

/// An operation, without its outputs.
#[derive(Default)]
pub(super) struct Call {
    pub name: String,
    pub inputs: Vec<Input>,
    /// Its first list of integers, or else its first integer: often dimensions, or a shape.
    pub numbers: Vec<i64>,
    /// Whether it joins tensors outside all phases, as an evaluation does with its batches' results.
    pub is_gathering: bool,
}

impl Call {
    /// Whether the operation only makes a tensor for the one around it, which knows better what for.
    pub fn is_allocation(&self) -> bool {
        let starts = ["empty", "new_empty", "resize_"];
        self.inputs.is_empty() || starts.iter().any(|start| self.name.starts_with(start))
    }

    /// The power of what the operation allocates and shows as no tensor, such as a workspace.
    pub fn power_of_scratch(&self, bytes: u64) -> Option<u8> {
        let power = |input: &Input| input.growth.power();
        let alike = self.inputs.iter().filter(|it| it.operand.bytes() == bytes);
        // It may be a copy of one input, such as a weight in another layout.
        let highest =
            (alike.filter_map(power).max()).or(self.inputs.iter().filter_map(power).max());
        Some(highest.unwrap_or(0)).filter(|&power| power > 0 || !self.has_unknown_input())
    }

    /// The shapes that an output is likely to have.
    pub fn likely_shapes(&self) -> impl Iterator<Item = Vec<u64>> {
        let given = self.numbers.iter().map(|size| size.unsigned_abs());
        let inputs = self.inputs.iter().map(|input| input.operand.shape.clone());
        let given = self.is_allocation().then(|| given.collect());
        (given.into_iter().chain(self.product_shape())).chain(inputs)
    }

    /// The growth of an output of this shape.
    pub fn growth(&self, shape: &[u64], sizes: &Sizes) -> Growth {
        let sources = self.sources();
        let Some(first) = sources.first() else {
            return self.growth_without_sources(shape, sizes);
        };
        let axes = (self.of_product(shape, &sources))
            .or_else(|| self.of_gathering(shape, first))
            .or_else(|| self.of_broadcast(shape, &sources))
            .or_else(|| self.of_reduction(shape))
            .or_else(|| self.of_same_shape(shape))
            .or_else(|| sources.iter().find_map(|it| self.of_same_size(shape, it)))
            .or_else(|| sizes.is_weight(shape).then(Vec::new))
            .or_else(|| sizes.axes_of(shape))
            .or_else(|| self.of_new_size(shape, first));
        let axes = axes.unwrap_or_default();
        let basis = match axes.is_empty() {
            true => Basis::Flow,
            false => first.growth.basis,
        };
        Growth { axes, basis }
    }

    /// The inputs whose axes count. One that only looks like a batch gives way to those that are.
    fn sources(&self) -> Vec<&Input> {
        let mut sources = Vec::from_iter(self.inputs.iter().filter(|it| it.growth.is_sure()));
        if sources.is_empty() && !self.has_unknown_input() {
            sources.extend(self.inputs.iter().find(|it| !it.growth.axes.is_empty()));
        }
        sources
    }

    fn has_unknown_input(&self) -> bool {
        (self.inputs.iter()).any(|input| input.growth.basis == Basis::Nothing)
    }

    fn has_size(&self, size: u64) -> bool {
        (self.inputs.iter()).any(|input| input.operand.shape.contains(&size))
    }

    /// Nothing that goes in grows, so only a size that the caller has given can be the batch's.
    fn growth_without_sources(&self, shape: &[u64], sizes: &Sizes) -> Growth {
        if self.has_unknown_input() {
            return Growth::UNKNOWN;
        }
        let is_derived = shape.iter().all(|&size| size == 1 || self.has_size(size));
        match !self.inputs.is_empty() && (is_derived || sizes.is_weight(shape)) {
            true => Growth::default(),
            false => sizes.guess(shape, |_| true),
        }
    }

    /// The two factors of `mm`, `addmm`, `bmm` and their like.
    fn factors(&self) -> Option<[&Input; 2]> {
        let first = usize::from(self.name.contains("add"));
        let [left, right] = [self.inputs.get(first)?, self.inputs.get(first + 1)?];
        let rank = left.operand.shape.len();
        (self.name.contains("mm") && rank >= 2 && right.operand.shape.len() == rank)
            .then_some([left, right])
    }

    fn product_shape(&self) -> Option<Vec<u64>> {
        let [left, right] = self.factors()?.map(|factor| &factor.operand.shape);
        Some([&left[..left.len() - 1], &right[right.len() - 1..]].concat())
    }

    /// A product sums over one dimension of each factor. That is how a weight's gradient loses the batch.
    fn of_product(&self, shape: &[u64], sources: &[&Input]) -> Option<Vec<Axis>> {
        self.product_shape().filter(|product| product == shape)?;
        let mut axes = Vec::<Axis>::new();
        for (factor, summed) in self.factors()?.into_iter().zip([1, 2]) {
            if sources.iter().any(|source| std::ptr::eq(*source, factor)) {
                let is_new = |axis: &Axis| axes.iter().all(|other| other.dim != axis.dim);
                let kept = (factor.growth.axes.iter().copied())
                    .filter(|axis| axis.dim != shape.len() - summed && is_new(axis));
                axes.extend(Vec::from_iter(kept));
            }
        }
        Some(axes)
    }

    /// The results of many batches are as large as the data set, whatever the batch size.
    fn of_gathering(&self, shape: &[u64], source: &Input) -> Option<Vec<Axis>> {
        let is_longer = |axis: &Axis| shape.get(axis.dim) > source.operand.shape.get(axis.dim);
        (self.is_gathering && source.growth.axes.iter().any(is_longer)).then(Vec::new)
    }

    /// An operation on each element, whose inputs are lined up by their last dimensions.
    fn of_broadcast(&self, shape: &[u64], sources: &[&Input]) -> Option<Vec<Axis>> {
        let mut joint = vec![1; shape.len()];
        for own in self.inputs.iter().map(|input| &input.operand.shape) {
            let first = shape.len().checked_sub(own.len())?;
            for (joint, &size) in joint[first..].iter_mut().zip(own).filter(|it| *it.1 != 1) {
                (*joint == 1 || *joint == size).then(|| *joint = size)?;
            }
        }
        (joint == shape).then_some(())?;
        let offset = |input: &Input| shape.len() - input.operand.shape.len();
        let mut axes = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            for axis in &source.growth.axes {
                // A further axis pairs samples, so the sources before must repeat along it.
                let dim = axis.dim + offset(source);
                let repeats = |earlier: &&Input| {
                    (dim.checked_sub(offset(earlier))).is_none_or(|own| {
                        earlier.operand.repeats_along(own)
                            && earlier.growth.axes.iter().all(|it| it.dim != own)
                    })
                };
                let is_pairing = !axis.is_single || index == 0;
                if is_pairing && sources[..index].iter().all(repeats) {
                    axes.push(Axis { dim, ..*axis });
                }
            }
        }
        Some(axes)
    }

    /// A sum or its like, over the dimensions that the call names.
    fn of_reduction(&self, shape: &[u64]) -> Option<Vec<Axis>> {
        let Input { operand, growth } = self
            .inputs
            .first()
            .filter(|it| !it.growth.axes.is_empty())?;
        let rank = operand.shape.len();
        let is_reduced = |dim: usize| {
            (self.numbers.iter()).any(|&it| it == dim as i64 || it == dim as i64 - rank as i64)
        };
        let keeps_dims = shape.len() == rank;
        let dims = Vec::from_iter((0..rank).filter(|&dim| keeps_dims || !is_reduced(dim)));
        let size = |&dim: &usize| {
            if is_reduced(dim) {
                1
            } else {
                operand.shape[dim]
            }
        };
        let moved = |axis: &Axis| {
            let dim = dims
                .iter()
                .position(|&it| it == axis.dim && !is_reduced(it))?;
            Some(Axis { dim, ..*axis })
        };
        (shape != operand.shape && dims.iter().map(size).eq(shape.iter().copied()))
            .then(|| growth.axes.iter().filter_map(moved).collect())
    }

    /// An output is like an input of its shape. Only a gradient is taken to be like a fixed one.
    fn of_same_shape(&self, shape: &[u64]) -> Option<Vec<Axis>> {
        let alike = self.inputs.iter().filter(|it| it.operand.shape == shape);
        let growth = (alike.map(|it| &it.growth)).max_by_key(|it| (it.is_sure(), it.axes.len()))?;
        (!growth.axes.is_empty() || self.name.contains("backward")).then(|| growth.axes.clone())
    }

    /// An axis stays in its place, or else moves to a dimension whose size has no other source.
    fn of_same_size(&self, shape: &[u64], source: &Input) -> Option<Vec<Axis>> {
        let is_fixed_size = |size: u64| {
            self.inputs.iter().any(|Input { operand, growth }| {
                let is_fixed = |dim: usize| growth.axes.iter().all(|axis| axis.dim != dim);
                (operand.shape.iter().enumerate()).any(|(dim, &it)| it == size && is_fixed(dim))
            })
        };
        let moved = |axis: &Axis| {
            let size = source.operand.shape[axis.dim];
            let dim = match shape.get(axis.dim) == Some(&size) {
                true => axis.dim,
                false => (shape.iter()).position(|&it| it == size && !is_fixed_size(size))?,
            };
            Some(Axis { dim, ..*axis })
        };
        Some(Vec::from_iter(source.growth.axes.iter().filter_map(moved)))
            .filter(|it| !it.is_empty())
    }

    /// The batch is in no size that stays, so a new one has it, as after joining or picking rows.
    fn of_new_size(&self, shape: &[u64], source: &Input) -> Option<Vec<Axis>> {
        let axis = *source.growth.axes.first()?;
        let is_new = |&dim: &usize| {
            shape
                .get(dim)
                .is_some_and(|&it| it > 1 && !self.has_size(it))
        };
        // Rows may be joined to a size that another dimension happens to have.
        let others = |shape: &[u64]| [&shape[..axis.dim], &shape[axis.dim + 1..]].concat();
        let own = &source.operand.shape;
        let is_resized = own.len() == shape.len() && others(own) == others(shape);
        let dim = match is_resized && shape[axis.dim] > 1 {
            true => axis.dim,
            false => [axis.dim].into_iter().chain(0..shape.len()).find(is_new)?,
        };
        let run = Some(axis.run).filter(|&run| run < shape[dim] + u64::from(axis.is_single));
        let run = run.unwrap_or(1);
        Some(vec![Axis { dim, run, ..axis }])
    }
}
