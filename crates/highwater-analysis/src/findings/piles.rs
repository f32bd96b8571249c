//! Gives the findings of a Rust trainer their holders, from the lines behind its piles.

use super::run::Run;
use crate::replay::{Life, Lives};
use crate::words::piles::{Items, cure, describe};
use highwater_status::facts::Call;
use highwater_status::holder::Holder;
use highwater_status::measurements::Framework;
use highwater_status::other_memory::{AUTOGRAD_GRAPH, Memory};
use highwater_status::pile::Pile;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};

/// A sample with its label has fewer blocks than this, and a graph has more.
pub(super) const GRAPH_BLOCKS: u64 = 3;

/// Gives a finding the holder of its pile, if it has none. A leak gets the cure that fits, too.
pub(super) fn add_holder(run: &Run<'_>, finding: &mut Finding) {
    let mut piles = run.measured.piles.iter();
    let Some(pile) = piles.find(|it| finding.holder.is_none() && is_about(run, finding, it)) else {
        return;
    };
    let items = items(run, finding, pile);
    let Some(source) = pile.stored_at.as_ref().or(root_line(finding, pile, items)) else {
        return;
    };
    let source = Some(source.clone());
    finding.holder = Some(build!(Holder { source }));
    finding.text += &describe(pile, items);
    if finding.kind == FindingKind::Leak
        && let Some(cure) = cure(run.measured, pile, items, run.is_inference())
    {
        finding.cure = cure;
    }
}

/// Whether the finding is about tensors that are known to have no graph.
pub(super) fn is_plain_data(run: &Run<'_>, finding: &Finding) -> bool {
    let is_plain = |pile| is_about(run, finding, pile) && items(run, finding, pile) == Items::Plain;
    run.measured.piles.iter().any(is_plain)
}

fn is_about(run: &Run<'_>, finding: &Finding, pile: &Pile) -> bool {
    match (finding.kind, pile.origin) {
        (FindingKind::Leak, Origin::Earlier) => match items(run, finding, pile) {
            _ if finding.memory.is_some_and(|it| it != Memory::Tensors) => false,
            Items::Plain => pile.made_at == finding.source,
            Items::Graphs => finding.phase.is_some(),
            Items::Nodes | Items::Unknown => true,
        },
        (FindingKind::GraphKept | FindingKind::ResultsKept, Origin::Eval) => {
            finding.phase == Some(Phase::Eval)
        }
        (FindingKind::GraphKept, Origin::Other | Origin::Setup) => {
            let is_cached = run.line_of(Call::GraphFromSetup).is_some();
            finding.phase == Some(Phase::Other) && is_cached == (pile.origin == Origin::Setup)
        }
        _ => false,
    }
}

fn items(run: &Run<'_>, finding: &Finding, pile: &Pile) -> Items {
    // candle's graph has a block for each operation. The others keep only what a gradient needs.
    let shows_graphs = run.measured.framework == Framework::Candle;
    match pile.blocks {
        _ if finding.scope.as_deref() == Some(AUTOGRAD_GRAPH) => Items::Nodes,
        Some(GRAPH_BLOCKS..) => Items::Graphs,
        Some(blocks) if shows_graphs || (blocks == 1 && pile.stored_at.is_some()) => Items::Plain,
        _ => Items::Unknown,
    }
}

/// A model only returns its output. A sum or an average is kept close to where it is made.
fn root_line<'a>(finding: &Finding, pile: &'a Pile, items: Items) -> Option<&'a String> {
    let is_output = match items {
        Items::Nodes => return None,
        Items::Plain => false,
        _ => {
            [Origin::Other, Origin::Setup].contains(&pile.origin)
                || finding.phase.is_none_or(|it| it == Phase::Forward)
        }
    };
    (pile.returned_at.as_ref().filter(|_| is_output)).or(pile.made_at.as_ref())
}

/// Frees this share of the small blocks that have come since the first step. On the host, they are
/// the headers and the graph nodes of a pile's tensors.
pub(super) fn free_headers(run: &Run<'_>, lives: &mut Lives, share: f64) {
    let origins = run.moment().and_then(|moment| moment.origins);
    let freed = origins.map_or(0, |it| it[Origin::Unknown]) as f64 * share;
    let is_unlisted = |it: &&mut Life| it.block.is_none() && it.origin == Origin::Unknown;
    if let Some(unlisted) = lives.lives.iter_mut().find(is_unlisted) {
        unlisted.bytes -= freed.min(unlisted.bytes);
    }
}
