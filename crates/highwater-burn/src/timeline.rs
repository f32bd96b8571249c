//! Which layer made each node of the graph, and so where the backward pass is at each depth.

use crate::graph::Graph;
use crate::layers::{Path, shared_length};
use crate::primitive;
use burn::backend::DispatchTensor;
use burn::backend::autodiff::NodeId;
use burn::module::ParamId;
use highwater::DeviceId;
use std::collections::HashMap;

/// A weight that may get a gradient.
#[derive(Clone)]
pub(crate) struct Trained {
    pub id: ParamId,
    pub device: DeviceId,
    pub tensor: DispatchTensor,
}

/// The forward passes of a step.
#[derive(Default)]
pub(crate) struct Timeline {
    /// Each path with the first node that was made in it. burn numbers nodes as it makes them.
    legs: Vec<(u64, Path)>,
    /// By their nodes.
    trained: HashMap<u64, Trained>,
}

/// One depth of a backward pass.
#[derive(Clone, Default)]
pub(crate) struct Level {
    /// The scopes that its operations have in common, if it has any operations.
    pub path: Option<Path>,
    /// The weights whose gradients exist once it has run.
    pub weights: Vec<Trained>,
}

impl Timeline {
    /// The nodes from now on are made in `path`.
    pub fn begin_leg(&mut self, path: Path) {
        self.legs.push((NodeId::new().value, path));
    }

    pub fn add_weight(&mut self, weight: Trained) {
        self.trained
            .extend(primitive::node(&weight.tensor).map(|node| (node, weight)));
    }

    pub fn trained(&self) -> impl Iterator<Item = &Trained> {
        self.trained.values()
    }

    /// The levels of a backward pass through `graph`, the first one last.
    pub fn levels(&self, graph: &Graph) -> Vec<Level> {
        let count = graph.values().map(|node| node.is_complete_at).max();
        let mut levels = vec![Level::default(); count.unwrap_or(0)];
        for (id, node) in graph {
            if let Some(level) = node.runs_at.and_then(|at| levels.get_mut(at)) {
                let own = self.path_of(*id);
                let path = level.path.get_or_insert_with(|| own.to_vec());
                path.truncate(shared_length(path, own));
            }
            let level = node.is_complete_at.checked_sub(1).map(|at| &mut levels[at]);
            if let Some((level, weight)) = level.zip(self.trained.get(id)) {
                level.weights.push(weight.clone());
            }
        }
        levels.reverse();
        levels
    }

    fn path_of(&self, node: u64) -> &[highwater::ScopeId] {
        let begun = self.legs.partition_point(|(first, _)| *first < node);
        self.legs[..begun].last().map_or(&[], |(_, path)| path)
    }
}
