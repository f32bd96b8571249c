//! Piles that have a bound, and that nobody wants. Their trends look like those of a replay buffer
//! or a rollout, so what they hold has to decide.

use super::super::piles;
use super::super::run::{FLOOR, Run, scope_of, total};
use super::saving::{self, LetGo};
use super::{LEAST_BYTES, holders, place_of_site, source};
use crate::words::holders as words;
use highwater_status::holder::{Holding, Keeper};
use highwater_status::measurements::GrowingSite;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};

/// A GAN or a recurrent model may well need the graphs of one or two earlier steps.
const LEAST_STEPS: u64 = 3;
/// A step's outputs have fewer blocks than this, and a graph has more.
const LEAST_BLOCKS: u64 = 3;

/// How many steps' blocks the site has held at most.
fn steps_held(site: &GrowingSite) -> u64 {
    (site.old_blocks.high().checked_div(site.blocks_per_rise)).unwrap_or(0)
}

/// The sites that have held the blocks of several steps.
fn piles<'a>(run: &Run<'a>) -> impl Iterator<Item = &'a GrowingSite> + Clone {
    (run.measured.sites.iter()).filter(|site| steps_held(site) >= LEAST_STEPS)
}

/// The graphs of earlier steps, as in a buffer of the last losses, or a sum that each epoch resets.
pub(super) fn graphs(run: &Run<'_>) -> Option<Finding> {
    let trains_alone = run.is_training() && !run.measured.facts.trains_on_threads;
    let pass = run.phase(Phase::Forward).filter(|_| trains_alone)?;
    let piles = piles(run).filter(|site| site.location.phase == Phase::Forward);
    let sum = |figure: fn(&GrowingSite) -> u64| total(piles.clone().map(figure));
    // The pass is the run's largest, so a usual one may be much smaller.
    let is_graph = sum(|site| site.blocks_per_rise) >= LEAST_BLOCKS.max(pass.blocks / 2)
        && sum(|site| site.old_bytes.high() / steps_held(site)) >= pass.at_end[Origin::Forward] / 4;
    // Named memory is in the sites if its blocks aren't known, but never in the baseline.
    let bytes = sum(|site| site.old_bytes.high());
    let is_confirmed = run.measured.baseline.as_ref()?.old.high() >= bytes / 2;
    let sites = Vec::from_iter(piles);
    let site = sites.iter().max_by_key(|site| site.old_bytes.high())?;
    // One site's last rise may have been only a part of a step's blocks.
    let mut held = Vec::from_iter(sites.iter().map(|site| steps_held(site)));
    held.sort_unstable();
    let pile = Pile {
        sites: &sites,
        largest: site,
        bytes,
        what: format!("graphs of up to {} earlier steps", held[held.len() / 2]),
        holding: holder(run, &sites, words::keeps_graphs),
    };
    let cure = format!("{} {}", run.cures().look_for_leak, run.cures().detach);
    let text = format!("The {} stay alive, and take {}.", pile.what, size(bytes));
    (is_graph && is_confirmed && bytes >= LEAST_BYTES).then(|| pile.finding(run, text, cure))
}

/// Blocks of earlier steps that only the garbage collector has freed.
pub(super) fn garbage(run: &Run<'_>) -> Option<Finding> {
    let piles = piles(run).filter(|site| site.garbage > site.old_bytes.high() / 2);
    let bytes = total(piles.clone().map(|site| site.garbage));
    let sites = Vec::from_iter(piles);
    let site = sites.iter().max_by_key(|site| site.garbage)?;
    let pile = Pile {
        sites: &sites,
        largest: site,
        bytes,
        what: format!("garbage of up to {} earlier steps", steps_held(site)),
        holding: holder(run, &sites, |it| it.keeper == Keeper::Cycle),
    };
    let cure = run.cures().garbage.to_owned();
    let text = format!(
        "Garbage of up to {} earlier steps waits for the collector, and takes {}.",
        steps_held(site),
        size(bytes)
    );
    let matters = bytes >= FLOOR.max(run.measured.peak / 20);
    matters.then(|| pile.finding(run, text, cure))
}

/// Of the holdings that `fits` picks, the one that has most old blocks of these sites.
fn holder<'a>(
    run: &Run<'a>,
    sites: &[&GrowingSite],
    fits: fn(&Holding) -> bool,
) -> Option<&'a Holding> {
    let of_sites = |it| {
        holders::bytes_in(it, |part| {
            part.origin == Origin::Earlier && sites.iter().any(|it| it.location == part.location)
        })
    };
    let holdings = (run.measured.holders.iter()).filter(|it| fits(it) && of_sites(it) > 0);
    holdings.max_by_key(|it| of_sites(it))
}

struct Pile<'a> {
    sites: &'a [&'a GrowingSite],
    largest: &'a GrowingSite,
    bytes: u64,
    /// What it is, without an article.
    what: String,
    holding: Option<&'a Holding>,
}

impl Pile<'_> {
    /// `text` and `cure` are for a pile without a holder.
    fn finding(&self, run: &Run<'_>, text: String, cure: String) -> Finding {
        let Self { largest, what, .. } = self;
        let (source, bytes) = (source(largest, false), size(self.bytes));
        let place = place_of_site(largest, source.as_deref());
        let text = match self.holding {
            Some(it) => format!("{} keeps {bytes} in the {what}.", words::subject(it)),
            None => text,
        };
        let mut finding = build!(Finding {
            kind: FindingKind::Leak,
            bytes: self.bytes,
            phase: Some(largest.location.phase),
            scope: scope_of(&largest.location),
            text: format!("{text} The largest part is allocated {place}."),
            cure,
            source,
        });
        let let_go = LetGo {
            is_kept: &|life| saving::is_old_at(run, life, self.sites),
            stays: self.holding.map_or(0.0, holders::share_that_stays),
            most: &|all| all,
        };
        match self.holding {
            Some(holding) => holders::explain(run, &mut finding, holding, &let_go),
            None => {
                piles::add_holder(run, &mut finding);
                saving::promise(run, &mut finding, &let_go, |_| {});
            }
        }
        finding
    }
}
