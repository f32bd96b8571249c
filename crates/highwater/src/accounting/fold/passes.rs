//! Shortens the trace of a step that repeats a pass, as gradient accumulation and generation do.
//!
//! Of the passes that are alike, the first, the highest and the latest stay whole. The others lose
//! their scopes, and the blocks that live only in them. So each whole pass has all of its memory.

use super::recorded::{Described, Recorded};
use crate::accounting::position::Site;
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use highwater_status::Phase;
use highwater_status::evidence::{Boundary, Event};
use highwater_status::recording::Region;
use std::ops::Range;

/// A step with fewer events stays whole.
const LEAST_EVENTS: usize = 50_000;
/// Two passes are alike if so many of their first regions are the same, which tells models apart, and
/// their numbers of events differ by at most this part.
const FIRST_REGIONS: usize = 16;
const ALIKE_PART: usize = 8;
/// Shortening reads the whole trace, so it waits until the spare passes are this part of it.
const SPARE_PART: usize = 8;

/// The events up to the end of a backward phase, or of an evaluation beside which no graph waits.
#[derive(Clone, Debug, Default)]
struct Pass {
    /// Its events' indices in the trace.
    events: Range<usize>,
    /// How many events have been removed before it.
    removed: usize,
    peak: u64,
    /// The sites of its first regions.
    sites: [u32; FIRST_REGIONS],
    regions: usize,
}

impl Pass {
    fn is_like(&self, other: &Self) -> bool {
        let (own, theirs) = (self.events.len(), other.events.len());
        self.sites == other.sites && own.abs_diff(theirs) <= own.max(theirs) / ALIKE_PART
    }
}

/// The passes of one trace.
#[derive(Clone, Debug, Default)]
pub(super) struct Passes {
    /// Those that have ended and stay whole, in order.
    whole: Vec<Pass>,
    running: Pass,
    has_graph: bool,
    /// The events of the passes that are still to be shortened.
    spare: usize,
}

impl Passes {
    pub fn clear(&mut self) {
        self.whole.clear();
        (self.running, self.has_graph, self.spare) = Default::default();
    }

    /// The index of the running pass's first event.
    #[inline]
    pub fn running_from(&self) -> usize {
        self.running.events.start
    }

    /// How many events have been removed.
    #[inline]
    pub fn removed(&self) -> usize {
        self.running.removed
    }

    /// The place in the trace that so many recorded events have led to, unless its pass is shortened.
    pub fn place(&self, recorded: usize) -> Option<usize> {
        let place_in = |pass: &Pass, end: usize| {
            let place = recorded.checked_sub(pass.removed)?;
            (pass.events.start..=end).contains(&place).then_some(place)
        };
        (self.removed() == 0)
            .then_some(recorded)
            .or_else(|| place_in(&self.running, usize::MAX))
            .or_else(|| self.whole.iter().find_map(|it| place_in(it, it.events.end)))
    }

    /// Takes in the boundary that is the last of `events`. Returns whether it has ended a pass.
    #[inline]
    pub fn note_boundary(&mut self, at: &Boundary, is_end: bool, events: usize) -> bool {
        self.running.peak = (self.running.peak).max(at.reading.map_or(0, |it| it.peak));
        if !is_end
            && at.region != Region::Step
            && let Some(site) = self.running.sites.get_mut(self.running.regions)
        {
            *site = at.site;
            self.running.regions += 1;
        }
        if at.region != Region::Phase {
            return false;
        }
        let phase = Site::from_bits(at.site).position().phase;
        self.has_graph |= phase == Phase::Forward;
        let ends_pass = phase == Phase::Backward || phase == Phase::Eval && !self.has_graph;
        if is_end && ends_pass {
            self.end_pass(events);
        }
        is_end && ends_pass
    }

    fn end_pass(&mut self, end: usize) {
        let next = Pass {
            events: end..end,
            removed: self.removed(),
            ..Pass::default()
        };
        let mut latest = std::mem::replace(&mut self.running, next);
        (latest.events.end, self.has_graph) = (end, false);
        let mut alike = self.whole.iter().filter(|it| it.is_like(&latest));
        let first = alike.next();
        let highest = alike.filter(|it| it.peak > latest.peak);
        let staying = [first, highest.max_by_key(|it| it.peak)].map(|it| Some(it?.events.start));
        let is_spare =
            |it: &mut Pass| it.is_like(&latest) && !staying.contains(&Some(it.events.start));
        let spare = self.whole.extract_if(.., is_spare);
        self.spare += spare.map(|it| it.events.len()).sum::<usize>();
        self.whole.push(latest);
    }

    /// Shortens the spare passes, if that is worth its time. Call it when a pass has just ended.
    pub fn shorten(&mut self, events: &mut Vec<Recorded>, descriptions: &mut Vec<Described>) {
        let recorded = events.len() + self.removed();
        if recorded < LEAST_EVENTS || self.spare < events.len() / SPARE_PART {
            return;
        }
        let mut removal = Removal {
            events: vec![false; events.len()],
            descriptions: vec![false; descriptions.len()],
        };
        let ends = [0]
            .into_iter()
            .chain(self.whole.iter().map(|it| it.events.end));
        for (end, next) in ends.zip(&self.whole) {
            removal.choose(end..next.events.start, events, descriptions);
        }
        let removed_before = running_counts(&removal.events);
        for pass in self.whole.iter_mut().chain([&mut self.running]) {
            let removed = removed_before[pass.events.start] as usize;
            pass.events = pass.events.start - removed..pass.events.end - removed;
            pass.removed += removed;
        }
        remove(events, &removal.events);
        remove(descriptions, &removal.descriptions);
        for described in descriptions {
            described.events_before -= removed_before[described.events_before] as usize;
        }
        self.spare = 0;
    }
}

/// For each index up to the length, how many of the flags before it are set.
fn running_counts(flags: &[bool]) -> Vec<u32> {
    let counts = flags.iter().scan(0, |count, &flag| {
        *count += u32::from(flag);
        Some(*count)
    });
    [0].into_iter().chain(counts).collect()
}

fn remove<T>(items: &mut Vec<T>, is_removed: &[bool]) {
    let mut flags = is_removed.iter();
    items.retain(|_| flags.next() != Some(&true));
}

/// For each event and each description, whether it goes.
struct Removal {
    events: Vec<bool>,
    descriptions: Vec<bool>,
}

/// The indices of what a run of spare passes has told of a live block. A later mark or description
/// replaces the earlier one.
#[derive(Default)]
struct Told {
    allocation: Option<usize>,
    mark: Option<usize>,
    description: Option<usize>,
}

impl Removal {
    /// Chooses what goes from `run`, which lies between two whole passes.
    fn choose(&mut self, run: Range<usize>, events: &[Recorded], descriptions: &[Described]) {
        let mut blocks = HashMap::<u64, Told, FixedState>::default();
        let (mut scopes, mut model) = (Vec::new(), None);
        let first = descriptions.partition_point(|it| it.events_before < run.start);
        let mut described = (first..).zip(&descriptions[first..]).peekable();
        for index in run {
            while let Some((number, it)) = described.next_if(|it| it.1.events_before == index) {
                let told = blocks.entry(it.address).or_default();
                set(&mut self.descriptions, told.description.replace(number));
            }
            match events[index] {
                Recorded::Allocated(address, _) => {
                    blocks.entry(address).or_default().allocation = Some(index);
                }
                Recorded::Marked(address, _) => {
                    let told = blocks.entry(address).or_default();
                    set(&mut self.events, told.mark.replace(index));
                }
                Recorded::Freed(address) => {
                    if let Some(told) = blocks.remove(&address)
                        && let Some(allocation) = told.allocation
                    {
                        set(&mut self.events, [allocation, index]);
                        set(&mut self.events, told.mark);
                        set(&mut self.descriptions, told.description);
                    }
                }
                Recorded::Other(Event::Enter(at)) if at.region == Region::Scope => {
                    scopes.push((at.thread, at.site, index));
                }
                Recorded::Other(Event::Leave(at)) if at.region == Region::Scope => {
                    let own = scopes.pop_if(|it| (it.0, it.1) == (at.thread, at.site));
                    set(&mut self.events, own.iter().flat_map(|it| [it.2, index]));
                }
                Recorded::Other(Event::Model(_)) => set(&mut self.events, model.replace(index)),
                // The boundary of a phase keeps the model data before it.
                Recorded::Other(_) => model = None,
            }
        }
    }
}

fn set(flags: &mut [bool], indices: impl IntoIterator<Item = usize>) {
    indices.into_iter().for_each(|index| flags[index] = true);
}
