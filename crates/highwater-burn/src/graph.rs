//! The shape of the graph under a loss: at which depth each of its nodes lies.
//!
//! burn has no accessor for a graph, but the checkpointer of a backward pass prints it. If that text
//! should change, the graph is empty, and the backward pass merely has no layers.

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use std::collections::BTreeMap;

/// A branch of so few operations that waits for the rest only prepares a weight, as a reshape or
/// LoRA's product does. burn runs all of those at the very end.
const PREPARATION_DEPTH: usize = 6;
const PREPARATION_WAIT: usize = 3;

/// Where a node lies, counted in operations below the loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    /// When its own backward operation runs. `None` for a weight, or the preparation of one.
    pub runs_at: Option<usize>,
    /// The longest way from the loss. By then its gradient is complete.
    pub is_complete_at: usize,
}

/// The nodes that the loss depends on, by their ids. A node's id is higher than its parents'.
pub(crate) type Graph = BTreeMap<u64, Node>;

pub(crate) fn read(checkpointer: &Checkpointer, loss: u64) -> Graph {
    let text = format!("{checkpointer:?}");
    let tree = text.rsplit_once("NodeTree").map_or("", |(_, tree)| tree);
    arrange(&parse(tree), loss)
}

/// Reads `NodeId { value: 7 }: [NodeId { value: 5 }, NodeId { value: 2 }], …`.
fn parse(tree: &str) -> BTreeMap<u64, Vec<u64>> {
    let entry = |entry: &str| {
        let words = entry.split(|letter: char| !letter.is_ascii_digit());
        let mut ids = words.filter_map(|word| word.parse().ok());
        Some((ids.next()?, ids.collect()))
    };
    tree.split(']').filter_map(entry).collect()
}

fn arrange(parents: &BTreeMap<u64, Vec<u64>>, loss: u64) -> Graph {
    let mut heights = BTreeMap::new();
    for (&id, parents) in parents.range(..=loss) {
        let above = |parent| heights.get(parent).map_or(1, |height| height + 1);
        heights.insert(id, parents.iter().map(above).max().unwrap_or(0));
    }
    let Some(&top) = heights.get(&loss) else {
        return Graph::new();
    };
    let (mut graph, mut reached) = (Graph::new(), BTreeMap::from([(loss, 0)]));
    while let Some((id, is_complete_at)) = reached.pop_last() {
        for &parent in parents.get(&id).into_iter().flatten() {
            let distance = reached.entry(parent).or_insert(0);
            *distance = (is_complete_at + 1).max(*distance);
        }
        let height: usize = heights.get(&id).copied().unwrap_or(0);
        let runs_at = top.saturating_sub(height);
        let is_preparation =
            height <= PREPARATION_DEPTH && runs_at > is_complete_at + PREPARATION_WAIT;
        let runs_at = (height > 0 && !is_preparation).then_some(runs_at);
        graph.insert(
            id,
            Node {
                runs_at,
                is_complete_at,
            },
        );
    }
    graph
}
