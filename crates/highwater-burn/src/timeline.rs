//! Which layer made each node of the graph, and which weights it used.

use crate::layers::Path;
use crate::primitive;
use burn::backend::DispatchTensor;
use burn::backend::autodiff::NodeId;
use burn::module::ParamId;
use highwater::DeviceId;

/// A weight that may get a gradient.
pub(crate) struct Trained {
    pub id: ParamId,
    pub device: DeviceId,
    pub tensor: DispatchTensor,
}

/// The forward passes of a step.
#[derive(Default)]
pub(crate) struct Timeline {
    /// Each path with the first node that was made in it. burn numbers nodes as it makes them.
    pub legs: Vec<(u64, Path)>,
    /// Each use of a trained weight, with the weight's node.
    pub uses: Vec<(u64, Trained)>,
}

impl Timeline {
    /// The nodes from now on are made in `path`.
    pub fn begin_leg(&mut self, path: Path) {
        self.legs.push((NodeId::new().value, path));
    }

    pub fn add_use(&mut self, weight: Trained) {
        (self.uses).extend(primitive::node(&weight.tensor).map(|node| (node, weight)));
    }

    /// The weight of the use that so many others have followed.
    pub fn used_before(&self, later_uses: usize) -> Option<&Trained> {
        Some(&self.uses.iter().nth_back(later_uses)?.1)
    }

    /// The index of the leg in which a node was made.
    pub fn leg_of(&self, node: u64) -> Option<usize> {
        let begun = self.legs.partition_point(|(first, _)| *first < node);
        begun.checked_sub(1)
    }
}
