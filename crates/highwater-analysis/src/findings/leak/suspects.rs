//! Finds the non-model data that has grown, and the sites that allocated it.
//!
//! The sites say where memory grows. The baseline, which is all non-model data at the end of a step,
//! has to confirm it: a site also grows when the user has named its memory, or when its blocks
//! replace older ones.

use super::super::run::{MIB, Run, total};
use super::{COARSE_BYTES, COARSE_STEPS};
use crate::growth::{Course, Growth, STEADY_RISES, gain_since};
use highwater_status::Phase;
use highwater_status::holder::Holding;
use highwater_status::measurements::{Baseline, GrowingSite};
use highwater_status::other_memory::AUTOGRAD_GRAPH;

/// A growable array doubles ever more rarely. A scratch buffer doesn't grow this often.
const DOUBLINGS: u64 = 5;

#[derive(Clone, Copy)]
pub(super) struct Suspect<'a> {
    /// `None` if no site accounts for the growth.
    pub site: Option<&'a GrowingSite>,
    pub growth: Growth,
    /// Whether a block is replaced by ever larger ones. If not, blocks pile up.
    pub is_copied: bool,
    /// What keeps the blocks, if the adapter has found it.
    pub holding: Option<&'a Holding>,
}

impl<'a> Suspect<'a> {
    pub fn of_site(site: &'a GrowingSite, now: u64) -> Option<Self> {
        let suspect = |growth, is_copied| Self {
            site: Some(site),
            growth,
            is_copied,
            holding: None,
        };
        // The number of old blocks has the least noise. A few of them must be alike in size, too.
        let pile = Growth::of(&site.old_blocks, now).and_then(|blocks| match blocks.is_steady() {
            true => blocks.measured_by(&site.old_bytes, now),
            false => Growth::of(&site.old_bytes, now),
        });
        let is_later = |other: &Growth| pile.is_none_or(|pile| other.first > pile.last);
        let Some(growth) = Growth::of(&site.bytes, now).filter(is_later) else {
            return pile.map(|pile| suspect(pile, false));
        };
        // The newest block isn't old yet, and a copy that lives for some steps is.
        let (_, new_blocks) = gain_since(&site.old_blocks, growth.first);
        if new_blocks >= (growth.rises / 2).max(2) {
            return Some(suspect(growth, false));
        }
        let has_doubled = growth.rises >= DOUBLINGS && growth.gain >= site.bytes.now() / 4 * 3;
        let copy = (growth.is_steady() || has_doubled).then(|| suspect(growth, true));
        copy.or(pile.map(|pile| suspect(pile, false)))
    }

    pub fn phase(&self) -> Option<Phase> {
        self.site.map(|site| site.location.phase)
    }

    /// Whether its blocks stand for the nodes of autograd graphs.
    pub fn is_of_graphs(&self) -> bool {
        (self.site).is_some_and(|site| site.location.scope == AUTOGRAD_GRAPH)
    }

    /// Whether the baseline has risen with the site. Something large may have been freed meanwhile,
    /// and then the steps since that count.
    fn is_confirmed(&self, baseline: &Baseline) -> bool {
        let Growth {
            gain,
            per_step,
            first,
            last,
            ..
        } = self.growth;
        let whole = if self.is_copied {
            &baseline.all
        } else {
            &baseline.old
        };
        let (since, gained) = gain_since(whole, first);
        let steps = last.saturating_sub(since);
        let needed = match steps >= STEADY_RISES || since == first {
            true => per_step.saturating_mul(steps).min(gain),
            false => gain,
        };
        // A jump of the last step is in the baseline's old part only from the next one on.
        let newest = if self.growth.jump_gap.is_some() {
            gain / self.growth.rises
        } else {
            0
        };
        gained.saturating_add(newest.min(needed / 2)) >= needed / 4 * 3
    }
}

/// The growth that may be a leak, or that has levelled off.
pub(super) fn find<'a>(run: &Run<'a>, baseline: &Baseline) -> Vec<Suspect<'a>> {
    let sites = run.measured.sites.iter();
    let grown = sites.filter_map(|site| Suspect::of_site(site, baseline.step));
    let (mut suspects, oversized): (Vec<_>, Vec<_>) =
        grown.partition(|it| it.is_confirmed(baseline));
    let rest = of_no_site(run, baseline, &suspects, &oversized);

    let copies = || {
        suspects
            .iter()
            .filter(|it| it.is_copied)
            .map(|it| it.growth)
    };
    let rate = total(copies().map(|growth| growth.per_step));
    let are_batches = copies().any(|growth| steps_grow_faster(run, &growth, rate));
    // An array that doubles is refilled too, when it is moved.
    let is_refilled =
        |it: &Suspect| it.growth.is_steady() && it.site.is_some_and(|it| it.is_refilled);
    suspects.retain(|it| !(it.is_copied && (are_batches || is_refilled(it))));
    suspects.extend(rest);
    suspects
}

/// Growth that no site accounts for: in blocks that aren't listed, or beside named memory.
fn of_no_site<'a>(
    run: &Run<'a>,
    baseline: &Baseline,
    confirmed: &[Suspect<'a>],
    oversized: &[Suspect<'a>],
) -> Option<Suspect<'a>> {
    let growth = Growth::of(&baseline.old, baseline.step)?;
    let gain_of = |site: &GrowingSite| gain_since(&site.old_bytes, growth.first).1;
    // A few rises may be the one-time costs of different sites.
    let listed = match growth.is_steady() || !oversized.is_empty() {
        true => total(confirmed.iter().filter_map(|it| it.site).map(gain_of)),
        false => total(run.measured.sites.iter().map(gain_of)),
    };
    let share = 1.0 - listed as f64 / growth.gain as f64;
    let is_certain = match run.measured.is_coarse {
        true => {
            let start = baseline.old.now().saturating_sub(growth.gain);
            growth.is_steady()
                && growth.last.saturating_sub(growth.first) >= COARSE_STEPS
                && growth.gain >= COARSE_BYTES.max(start / 4)
        }
        false => growth.is_steady() || growth.gain >= MIB,
    };
    let may_be_batches = !run.device.has_blocks && steps_grow_faster(run, &growth, growth.per_step);
    let growth = growth.scaled(share);
    let site = match oversized {
        [only] if only.growth.course == Course::Rising => only.site,
        _ => None,
    };
    (share >= 0.5 && is_certain && !may_be_batches).then_some(Suspect {
        site,
        growth,
        is_copied: false,
        holding: None,
    })
}

/// Whether what a step needs for itself has grown much faster than by `rate` during `growth`. Then
/// the batches have got longer, and the one that is alive when a step ends has grown with them.
fn steps_grow_faster(run: &Run<'_>, growth: &Growth, rate: u64) -> bool {
    let peaks = run.measured.step_peaks.iter();
    let mut needs: Vec<_> = (peaks
        .filter(|it| (growth.first.max(1)..=growth.last).contains(&it.step)))
    .map(|it| (it.step, it.peak.saturating_sub(it.base)))
    .collect();
    needs.sort_unstable();
    let (early, late) = needs.split_at(needs.len() / 2);
    let is_faster = |(from, to): &(&(u64, u64), &(u64, u64))| {
        to.1.saturating_sub(from.1) / 3 * 2 > rate.saturating_mul(to.0 - from.0)
    };
    early.iter().zip(late).filter(is_faster).count() * 4 > early.len() * 3
}
