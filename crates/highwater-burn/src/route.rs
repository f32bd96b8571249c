//! Where a backward pass enters another layer, or completes a weight's gradient.
//!
//! Reading the graph for that takes as long as a tenth of a small model's step. So a pass follows the
//! route of an earlier one if its layers have made as many nodes and used the same weights.

use crate::graph::Graph;
use crate::layers::{Path, shared_length};
use crate::primitive::Loss;
use crate::ticks::Ladder;
use crate::timeline::Timeline;
use burn::module::ParamId;
use highwater::ScopeId;
use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

const KEPT_ROUTES: usize = 8;

thread_local! {
    /// The newest first.
    static KNOWN: RefCell<VecDeque<Rc<Route>>> = RefCell::default();
}

/// What is due when the operations of one depth have run.
pub(crate) struct Stop {
    depth: usize,
    /// The weights whose gradients exist now, as uses counted back from the timeline's last.
    pub uses: Vec<usize>,
    /// The scopes that the next operations have in common.
    pub path: Path,
}

pub(crate) struct Route {
    depth: usize,
    /// The end of the timeline that the graph spans, backward. Nodes are counted from the loss.
    legs: Vec<(u64, Path)>,
    weights: Vec<ParamId>,
    /// The scopes of the first operations.
    pub start: Path,
    /// The deepest first.
    stops: Vec<Stop>,
    ladder: OnceCell<Ladder>,
}

impl Route {
    pub fn known(timeline: &Timeline, loss: Loss) -> Option<Rc<Self>> {
        let fits = |route: &&Rc<Self>| {
            let legs = route.legs.iter().map(|(first, path)| (*first, path));
            let weights = weights_backward(timeline).take(route.weights.len());
            route.depth == loss.depth
                && legs.eq(legs_backward(timeline, loss).take(route.legs.len()))
                && weights.eq(route.weights.iter().copied())
        };
        KNOWN.with_borrow(|known| known.iter().find(fits).cloned())
    }

    /// Works out the route through `graph`, and keeps it for later passes.
    pub fn learn(timeline: &Timeline, loss: Loss, graph: &Graph) -> Rc<Self> {
        let levels = levels(timeline, graph);
        let start = levels.first().and_then(|level| level.path);
        let start = Path::from(start.unwrap_or_default());
        let (mut stops, mut path) = (Vec::new(), start.clone());
        for (at, level) in levels.iter().enumerate() {
            let next = levels.get(at + 1).map_or(Some(&[][..]), |next| next.path);
            let next = next.filter(|next| **next != *path).map(Path::from);
            if next.is_some() || !level.uses.is_empty() {
                path = next.unwrap_or(path);
                stops.push(Stop {
                    depth: loss.depth.saturating_sub(at),
                    uses: level.uses.clone(),
                    path: path.clone(),
                });
            }
        }
        let oldest = graph.iter().find(|(_, node)| node.runs_at.is_some());
        let first_leg = oldest.and_then(|(&id, _)| timeline.leg_of(id));
        let legs = legs_backward(timeline, loss).take(timeline.legs.len() - first_leg.unwrap_or(0));
        let oldest_use = stops.iter().flat_map(|stop| &stop.uses).max();
        let weights = weights_backward(timeline).take(oldest_use.map_or(0, |back| back + 1));
        let route = Rc::new(Self {
            depth: loss.depth,
            legs: legs.map(|(first, path)| (first, path.clone())).collect(),
            weights: weights.collect(),
            start,
            stops,
            ladder: OnceCell::new(),
        });
        // A route that spans no layer would fit any pass of its depth.
        if !route.legs.is_empty() {
            KNOWN.with_borrow_mut(|known| {
                known.truncate(KEPT_ROUTES - 1);
                known.push_front(Rc::clone(&route));
            });
        }
        route
    }

    pub fn stop_at(&self, depth: usize) -> Option<&Stop> {
        let place = self.stops.binary_search_by(|stop| depth.cmp(&stop.depth));
        self.stops.get(place.ok()?)
    }

    pub fn ladder(&self) -> &Ladder {
        (self.ladder).get_or_init(|| Ladder::to(self.stops.iter().rev().map(|stop| stop.depth)))
    }
}

fn legs_backward(timeline: &Timeline, loss: Loss) -> impl Iterator<Item = (u64, &Path)> {
    (timeline.legs.iter().rev()).map(move |(first, path)| (loss.node.wrapping_sub(*first), path))
}

fn weights_backward(timeline: &Timeline) -> impl Iterator<Item = ParamId> {
    timeline.uses.iter().rev().map(|(_, weight)| weight.id)
}

/// One depth of a backward pass.
#[derive(Clone, Default)]
struct Level<'a> {
    /// The scopes that its operations have in common, if it has any operations.
    path: Option<&'a [ScopeId]>,
    uses: Vec<usize>,
}

/// The levels of a backward pass through `graph`, from the loss down.
fn levels<'a>(timeline: &'a Timeline, graph: &Graph) -> Vec<Level<'a>> {
    let uses = timeline.uses.iter().rev().enumerate().rev();
    let last_uses = HashMap::<_, _>::from_iter(uses.map(|(back, (node, _))| (node, back)));
    let count = graph.values().map(|node| node.is_complete_at).max();
    let mut levels = vec![Level::default(); count.unwrap_or(0)];
    for (id, node) in graph {
        if let Some(level) = node.runs_at.and_then(|at| levels.get_mut(at)) {
            let own = (timeline.leg_of(*id)).map_or(&[][..], |leg| &timeline.legs[leg].1);
            level.path = Some(&own[..shared_length(level.path.unwrap_or(own), own)]);
        }
        if let Some(at) = node.is_complete_at.checked_sub(1) {
            levels[at].uses.extend(last_uses.get(id));
        }
    }
    levels
}
