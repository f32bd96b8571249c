//! Gives the piles of a Rust trainer their lines.

use super::places::Lookup;
use crate::accounting::fold::views::BlocksOfRun;
use crate::source::backtrace::Calls;
use highwater_status::build;
use highwater_status::pile::Pile;

pub(super) fn name(blocks: &BlocksOfRun, lookup: &Lookup<'_>) -> Vec<Pile> {
    // The outermost call that isn't one of the loop's own leads from the loop into the model.
    let line_in_loop = |root: &Calls| {
        let of_loop = blocks.loop_stacks.iter().find_map(|it| lookup.calls(*it))?;
        let own = (root.lines.iter()).take_while(|line| !of_loop.lines.contains(line));
        own.last().cloned()
    };
    let piles = blocks.piles.iter().map(|pile| {
        // What the user's code allocates itself, such as a line of a log, is no tensor.
        let mut small = pile.small_roots.iter().filter_map(|it| lookup.calls(*it));
        let listed = pile.root.and_then(|root| lookup.calls(root.stack));
        let root = listed.or_else(|| small.find(|calls| calls.is_in_dependency));
        let mut collections = pile.collections.iter().filter_map(|it| lookup.calls(*it));
        let collection =
            collections.find(|calls| !calls.is_in_dependency && !calls.pushes_plain_data);
        build!(Pile {
            origin: pile.origin,
            blocks: pile.root.map(|root| root.blocks),
            returned_at: root.as_ref().and_then(line_in_loop),
            made_at: root.and_then(|calls| calls.lines.into_iter().next()),
            stored_at: collection.and_then(|calls| calls.lines.into_iter().next()),
        })
    });
    (piles.filter(|pile| pile.made_at.is_some() || pile.stored_at.is_some())).collect()
}
