//! Decides when a search for holders is worth its time, and keeps what the searches have found.

use super::fold::views::{KeptBlock, KeptBytes};
use super::names::ScopeNames;
use highwater_status::holder::{Held, HeldPart, Holding};
use highwater_status::{DeviceId, Kind, Origin, build};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MIB: u64 = 1 << 20;
/// The most holdings that a device keeps, and the most parts that each has.
const MAX_HOLDINGS: usize = 24;
const MAX_PARTS: usize = 24;
/// The least growth that starts a search, in blocks of earlier steps and in the whole process.
const LEAST_OF_EARLIER: u64 = 8 << 10;
const LEAST_OF_PROCESS: u64 = 32 * MIB;

/// A block that a holder keeps.
#[derive(Clone, Copy, Debug)]
pub struct HeldBlock {
    /// Its device.
    pub device: DeviceId,
    /// Where it starts.
    pub address: u64,
    /// Its size. A block of a sample also has the bytes of those that it stands for.
    pub bytes: u64,
    /// The part of `bytes` that the holder's tensors cover, or `None` if only a graph keeps it.
    pub needed: Option<u64>,
}

/// A figure whose growth starts a search. Each further search needs as much growth as there has been
/// so far, so a leak of any length gets about twenty.
#[derive(Clone, Copy, Debug)]
struct Watched {
    start: u64,
    searched: u64,
}

impl Watched {
    /// All that the figure has gained, if it has gained enough since the last search.
    fn gain(figure: &mut Option<Self>, now: u64, least: u64, is_last: bool) -> Option<u64> {
        let (start, searched) = (now, now);
        let this = figure.get_or_insert(Self { start, searched });
        let backoff = if is_last {
            0
        } else {
            this.searched - this.start
        };
        (now >= this.searched + least.max(backoff)).then(|| {
            this.searched = now;
            now - this.start
        })
    }
}

#[derive(Debug, Default)]
struct DeviceHolders {
    earlier: Option<Watched>,
    recent: Option<Watched>,
    models: Option<Watched>,
    refusals: Option<Watched>,
    holdings: Vec<Holding>,
}

#[derive(Debug, Default)]
pub(crate) struct Holders {
    devices: BTreeMap<DeviceId, DeviceHolders>,
    outside_tensors: Option<Watched>,
}

impl Holders {
    /// Takes in what a device holds now. If that is worth a search, it returns the bytes of growth.
    pub fn suspect(
        &mut self,
        device: DeviceId,
        kept: KeptBytes,
        (peak, refusals): (u64, u64),
        is_last: bool,
    ) -> Option<u64> {
        let it = self.devices.entry(device).or_default();
        let is_first = it.earlier.is_none();
        let stands = is_first && kept.setup + kept.earlier >= MIB.max(peak / 50);
        // A step's own blocks are many, and only a pile or a growing copy of them is suspect.
        let least_recent = MIB.max(peak / 16);
        Watched::gain(&mut it.refusals, 0, 1, is_last);
        let gains = [
            stands.then_some(0),
            Watched::gain(&mut it.earlier, kept.earlier, LEAST_OF_EARLIER, is_last),
            // Only the running functions can hold these, so no wider search is asked for.
            Watched::gain(&mut it.recent, kept.recent, least_recent, is_last).and(Some(0)),
            Watched::gain(
                &mut it.models,
                kept.model[Kind::Parameters],
                MIB / 4,
                is_last,
            ),
            Watched::gain(&mut it.refusals, refusals, 1, is_last),
        ];
        gains.into_iter().max().flatten()
    }

    /// Like [`suspect`](Self::suspect), for the process's memory outside its tensors.
    pub fn suspect_other_memory(&mut self, bytes: u64, is_last: bool) -> Option<u64> {
        Watched::gain(&mut self.outside_tensors, bytes, LEAST_OF_PROCESS, is_last)
    }

    /// Keeps a holding, unless an earlier search has found more in the same place.
    pub fn add(&mut self, device: DeviceId, mut new: Holding) {
        let holdings = &mut self.devices.entry(device).or_default().holdings;
        let is_same = |it: &&mut Holding| {
            let is_of_models = |it: &Holding| it.held.is_of_models().then_some(it.held);
            (&it.holder.path, it.keeper, is_of_models(it))
                == (&new.holder.path, new.keeper, is_of_models(&new))
        };
        match holdings.iter_mut().find(is_same) {
            Some(old) if weight(old) > weight(&new) => {}
            Some(old) => {
                // The storing code may be out of sight by now.
                (new.holder, new.limit) = (old.holder.clone(), new.limit.or(old.limit));
                if (old.held, new.held) == (Held::Checkpoint, Held::Data) {
                    new.held = old.held;
                }
                *old = new;
            }
            None => holdings.push(new),
        }
        holdings.sort_by_key(|it| Reverse(weight(it)));
        holdings.truncate(MAX_HOLDINGS);
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Holding> {
        (self.devices.values_mut()).flat_map(|device| &mut device.holdings)
    }

    pub fn on(&self, device: DeviceId) -> Vec<Holding> {
        let holders = self.devices.get(&device);
        holders.map(|it| it.holdings.clone()).unwrap_or_default()
    }
}

/// How much of a holding has come since the run began. A graph's nodes take room too.
pub(crate) fn growth(holding: &Holding) -> u64 {
    const OF_A_GRAPH: u64 = 16 << 10;
    let is_old = |part: &&HeldPart| part.origin == Origin::Setup;
    let setup: u64 = holding.parts.iter().filter(is_old).map(|it| it.bytes).sum();
    let objects = (holding.object_bytes).min(holding.objects_per_step.saturating_mul(holding.step));
    holding.bytes - setup + objects + holding.graphs.saturating_sub(1) * OF_A_GRAPH
}

/// How much a holding matters.
pub(crate) fn weight(holding: &Holding) -> u64 {
    holding.bytes.max(growth(holding))
}

/// Gives a holding its sizes and its parts, from its blocks and what the fold knows of each.
pub(crate) fn fill(holding: &mut Holding, blocks: &[(HeldBlock, KeptBlock)], names: &ScopeNames) {
    let mut parts = BTreeMap::<_, (u64, u64)>::new();
    for (held, kept) in blocks {
        // A batch may be a slice of the data set, which is alive anyway.
        let is_borrowed = kept.origin == Origin::Setup && held.needed != Some(held.bytes);
        if !holding.held.is_of_models() && (kept.kind.is_some() || is_borrowed) {
            continue;
        }
        holding.bytes += held.bytes;
        match held.needed {
            Some(needed) => holding.needed += needed,
            None => holding.in_graphs += held.bytes,
        }
        let site = kept.kind.is_none().then_some(kept.site);
        let part = parts.entry((site, kept.origin, kept.kind)).or_default();
        *part = (part.0 + held.bytes, part.1 + 1);
    }
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_key(|(_, (bytes, _))| Reverse(*bytes));
    for ((site, origin, kind), (bytes, blocks)) in parts.into_iter().take(MAX_PARTS) {
        let site = site.unwrap_or_default();
        holding.parts.push(build!(HeldPart {
            location: names.locate(site.position()),
            in_step: site.is_in_step(),
            origin,
            kind,
            bytes,
            blocks,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn searches(earlier: impl Fn(u64) -> u64) -> usize {
        let mut holders = Holders::default();
        let suspect = |step| {
            let kept = KeptBytes {
                earlier: earlier(step),
                ..KeptBytes::default()
            };
            holders.suspect(DeviceId::Cpu, kept, (1 << 30, 0), false)
        };
        (0..100_000).filter_map(suspect).count()
    }

    #[test]
    fn level_memory_starts_no_search_and_a_long_leak_few() {
        assert_eq!(searches(|_| MIB), 0);
        assert_eq!(searches(|_| 100 * MIB), 1);
        assert!((15..20).contains(&searches(|step| step * MIB)));
        assert!(searches(|step| step % 10 * MIB) < 8);
    }
}
