//! The live bytes of each site, and how they develop from step to step.

use crate::accounting::position::Site;
use highwater_status::trend::Trend;

/// Whether a block was allocated since the last step ended, or before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    New,
    Old,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Count {
    pub bytes: u64,
    pub blocks: u64,
}

/// How the blocks of one site develop.
#[derive(Clone, Debug, Default)]
pub(crate) struct SiteGrowth {
    pub site: Site,
    /// All of its blocks that are alive when a step ends. A cache that is copied into a larger
    /// block in each step shows only here.
    pub bytes: Trend,
    /// Those that were alive at the end of the step before, too. A batch that is kept from one step
    /// to the next adds no noise here.
    pub old_bytes: Trend,
    pub old_blocks: Trend,
    /// The steps in which `old_blocks` rose, and what the last of them added.
    pub rises: Occurrences,
    pub last_rise: Count,
    /// The steps in which `bytes` was higher than ever, and that figure.
    pub records: Occurrences,
    pub high: u64,
    /// How many of the records came after the site had freed most of its bytes. A batch is freed
    /// before a longer one is made, while a cache has to live until it is copied.
    pub refills: u64,
    /// The most bytes of old blocks that the garbage collector has freed in one step, and in this one.
    pub garbage: u64,
    new_garbage: u64,
}

/// How often something has happened, and in which step it last did.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Occurrences {
    pub count: u64,
    pub step: u64,
}

impl Occurrences {
    fn note(&mut self, step: u64) {
        (self.count, self.step) = (self.count + 1, step);
    }
}

impl SiteGrowth {
    /// Whether it has risen often enough for a finding or a note to be possible.
    pub fn is_rising(&self) -> bool {
        self.rises.count.max(self.records.count) >= 3
    }

    fn sample(&mut self, step: u64, old: Count, bytes: u64, was_emptied: bool) {
        if old.blocks > self.old_blocks.now() {
            self.rises.note(step);
            self.last_rise = Count {
                bytes: old.bytes.saturating_sub(self.old_bytes.now()),
                blocks: old.blocks - self.old_blocks.now(),
            };
        }
        if bytes > self.high {
            self.records.note(step);
            (self.high, self.refills) = (bytes, self.refills + u64::from(was_emptied));
        }
        self.new_garbage = 0;
        self.bytes.sample(step, bytes);
        self.old_bytes.sample(step, old.bytes);
        self.old_blocks.sample(step, old.blocks);
    }
}

/// What a block's event touches. It fits in one cache line, so the site's growth is kept apart.
#[derive(Debug, Default)]
struct Entry {
    new: Count,
    old: Count,
    is_changed: bool,
    was_emptied: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Sites {
    entries: Vec<Entry>,
    /// In the order of `entries`.
    growths: Vec<SiteGrowth>,
    /// For each site: its index in `entries` plus one, or zero.
    index: Vec<u32>,
    changed: Vec<u32>,
}

impl Sites {
    #[inline]
    pub(super) fn add(&mut self, site: Site, bytes: u64) {
        let (entry, _) = self.change(site);
        entry.new.bytes += bytes;
        entry.new.blocks += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, site: Site, age: Age, bytes: u64) {
        let (entry, growth) = self.change(site);
        let count = match age {
            Age::New => &mut entry.new,
            Age::Old => &mut entry.old,
        };
        count.bytes -= bytes;
        count.blocks -= 1;
        if age == Age::Old {
            entry.was_emptied |= entry.new.bytes + entry.old.bytes < growth.bytes.now() / 2;
        }
    }

    /// Notes that the garbage collector frees an old block.
    pub(super) fn note_garbage(&mut self, site: Site, bytes: u64) {
        let (_, growth) = self.change(site);
        growth.new_garbage += bytes;
        growth.garbage = growth.garbage.max(growth.new_garbage);
    }

    #[inline(always)]
    fn change(&mut self, site: Site) -> (&mut Entry, &mut SiteGrowth) {
        let slot = site.bits() as usize;
        if self.index.get(slot).is_none_or(|&index| index == 0) {
            self.insert(site);
        }
        let index = self.index[slot] - 1;
        let entry = &mut self.entries[index as usize];
        if !std::mem::replace(&mut entry.is_changed, true) {
            self.changed.push(index);
        }
        (entry, &mut self.growths[index as usize])
    }

    #[cold]
    fn insert(&mut self, site: Site) {
        let slot = site.bits() as usize;
        self.index.resize(self.index.len().max(slot + 1), 0);
        self.entries.push(Entry::default());
        self.growths.push(SiteGrowth {
            site,
            ..SiteGrowth::default()
        });
        self.index[slot] = self.entries.len() as u32;
    }

    /// Samples the sites that have changed, and makes their new blocks old.
    pub(super) fn end_step(&mut self, step: u64) {
        self.changed.retain(|&index| {
            let entry = &mut self.entries[index as usize];
            let (old, new) = (entry.old, std::mem::take(&mut entry.new));
            entry.old.bytes += new.bytes;
            entry.old.blocks += new.blocks;
            let was_emptied = std::mem::take(&mut entry.was_emptied);
            self.growths[index as usize].sample(step, old, entry.old.bytes, was_emptied);
            // Blocks that have just become old change the next sample.
            entry.is_changed = new.blocks > 0;
            entry.is_changed
        });
    }

    pub fn is_rising(&self, site: Site) -> bool {
        let index = self.index.get(site.bits() as usize);
        let growth = index.and_then(|index| self.growths.get(index.checked_sub(1)? as usize));
        growth.is_some_and(SiteGrowth::is_rising)
    }

    /// The sites whose blocks have been alive at the end of a step.
    pub fn grown(&self) -> impl Iterator<Item = &SiteGrowth> {
        self.growths.iter().filter(|growth| growth.high > 0)
    }
}
