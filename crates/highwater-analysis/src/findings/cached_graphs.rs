//! `graph_kept`: tensors that were cached before the first step still have their graphs.

use super::piles::GRAPH_BLOCKS;
use super::promise::Verdict;
use super::run::Run;
use super::untracked_weights;
use crate::words::piles::{Items, cure};
use highwater_status::facts::Call;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Level, Origin, build};

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    let backward = run.line_of(Call::GraphFromSetup)?;
    let mut piles = run.measured.piles.iter();
    let pile = piles.find(|it| it.origin == Origin::Setup && it.blocks >= Some(GRAPH_BLOCKS))?;
    let Finding {
        bytes,
        phase,
        source,
        ..
    } = untracked_weights::untracked(run)?;
    let finding = build!(Finding {
        kind: FindingKind::GraphKept,
        level: Level::Fault,
        bytes,
        phase,
        source,
        text: format!(
            "{} from before the first step stays alive, in tensors that have graphs. The backward \
             pass at {backward} goes through them.",
            size(bytes)
        ),
        cure: cure(run.measured, pile, Items::Graphs, false)?,
    });
    Some(finding.into())
}
