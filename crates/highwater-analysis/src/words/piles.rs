//! What is said of a pile in a Rust trainer.

use super::advice::Advice;
use super::cures::Cures;
use super::text::count;
use highwater_status::Origin;
use highwater_status::measurements::{Framework, Measurements};
use highwater_status::pile::Pile;

/// What the rounds of a loop leave behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Items {
    /// Tensors that keep their graphs.
    Graphs,
    /// libtorch's graphs without their tensors. The block that stands for them has no true line.
    Nodes,
    /// Tensors that keep only their own blocks.
    Plain,
    /// Tensors that may keep a graph or not.
    Unknown,
}

/// Tells the pile's lines, in sentences that each begin with a space.
pub(crate) fn describe(pile: &Pile, items: Items) -> String {
    let round = match pile.origin {
        Origin::Earlier => "step",
        _ => "batch",
    };
    let root = pile.made_at.as_ref().and_then(|made_at| {
        let call = match &pile.returned_at {
            Some(line) if line != made_at => format!(", in the call at {line}"),
            _ => String::new(),
        };
        let what = match (items, pile.blocks) {
            (Items::Graphs, Some(blocks)) => {
                format!("a graph of {}, whose last", count(blocks, "block"))
            }
            (Items::Unknown, _) => "tensors, of which the last".to_owned(),
            _ => return None,
        };
        Some(format!(
            " Each {round} leaves {what} is made at {made_at}{call}."
        ))
    });
    let store =
        (pile.stored_at.iter()).map(|line| format!(" A collection grows in step at {line}."));
    root.into_iter().chain(store).collect()
}

/// The cure of a leak. `is_inference` tells that no backward pass has run.
pub(crate) fn cure(
    measured: &Measurements,
    pile: &Pile,
    items: Items,
    is_inference: bool,
) -> Option<String> {
    // What turns a loss into a number, and what gives a slice memory of its own.
    let (number, copy) = match measured.framework {
        Framework::Candle => ("to_scalar()", "force_contiguous()"),
        Framework::Burn => ("into_scalar()", "into_data()"),
        Framework::Tch => ("double_value(&[])", "copy()"),
        _ => return None,
    };
    let no_graph = Advice::of(measured).no_graph;
    let cut = match (is_inference, &pile.stored_at) {
        // burn keeps a graph until a backward pass, even if no tensor of it is left.
        (true, _) if measured.framework == Framework::Burn => no_graph.to_owned(),
        (true, None) => no_graph.to_owned(),
        (_, Some(_)) => format!("Store `detach()` of the tensor there, or `{number}` of a loss."),
        (false, None) => format!(
            "Where that tensor is kept, as a state, an average or a sum is, keep `detach()` of it, \
             or `{number}` of a loss."
        ),
    };
    let name = Cures::of(measured.framework).name;
    let limit = format!("clear what holds them, or give it a limit. {name}");
    Some(match items {
        Items::Graphs | Items::Nodes => cut,
        Items::Unknown => format!("{cut} If the tensors have no graph, {limit}"),
        Items::Plain => format!(
            "If you keep a slice of each tensor, keep `{copy}` of the slice, which frees the rest. \
             Otherwise {limit}"
        ),
    })
}
