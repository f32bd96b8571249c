//! The shapes that have been seen, for the tensors whose inputs tell nothing.

use super::operand::{Axis, Basis, Growth};
use foldhash::{HashMap, HashSet};

#[derive(Default)]
pub(super) struct Sizes {
    /// The batch size of the running pass.
    pub batch: Option<u64>,
    growing: HashMap<Vec<u64>, Vec<Axis>>,
    /// The sizes of first dimensions that carry the batch, such as its number of tokens.
    rows: HashMap<u64, Axis>,
    weights: HashSet<Vec<u64>>,
}

impl Sizes {
    pub fn note(&mut self, shape: &[u64], growth: &Growth) {
        if growth.is_sure() && self.growing.get(shape) != Some(&growth.axes) {
            self.growing.insert(shape.to_vec(), growth.axes.clone());
            let first = growth.axes.iter().find(|axis| axis.dim == 0);
            self.rows.extend(first.map(|&axis| (shape[0], axis)));
        }
    }

    pub fn note_weight(&mut self, shape: &[u64]) {
        self.weights.insert(shape.to_vec());
    }

    pub fn is_weight(&self, shape: &[u64]) -> bool {
        self.weights.contains(shape)
    }

    /// The axes of the latest growing tensor of this shape.
    pub fn axes_of(&self, shape: &[u64]) -> Option<Vec<Axis>> {
        self.growing.get(shape).cloned()
    }

    /// The axis of a tensor whose dimension `dim` is made of whole samples.
    pub fn axis(&self, shape: &[u64], dim: usize) -> Option<Axis> {
        let (batch, size) = (self.batch?, *shape.get(dim)?);
        (size > 0 && size.is_multiple_of(batch)).then_some(Axis {
            dim,
            run: size / batch,
            is_single: batch == 1,
        })
    }

    /// What a shape suggests, if only the dimensions that are `free` can carry the batch.
    pub fn guess(&self, shape: &[u64], is_free: impl Fn(usize) -> bool) -> Growth {
        let of_batch = |dim: usize| {
            let axis = self.axis(shape, dim)?;
            (axis.run == 1 && (dim == 0 || !axis.is_single)).then(|| vec![axis])
        };
        // A vector of positions is as long as a single sample has tokens.
        let of_rows = || {
            Some(vec![
                *self.rows.get(shape.first().filter(|_| shape.len() > 1)?)?,
            ])
        };
        let of_recurrent_state = of_batch(1).filter(|_| shape.len() == 3);
        let guesses = [
            self.axes_of(shape),
            of_batch(0),
            of_rows(),
            of_recurrent_state,
        ];
        let mut guesses = guesses.into_iter().flatten();
        let axes = guesses.find(|axes| axes.iter().all(|axis| is_free(axis.dim)));
        let basis = Basis::Sizes;
        axes.map_or_else(Growth::default, |axes| Growth { axes, basis })
    }
}
