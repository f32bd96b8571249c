//! The live bytes of each site, and how they develop from step to step.

use crate::accounting::position::Site;
use crate::accounting::trend::Trend;

/// Whether a block was allocated since the last step ended, or before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    New,
    Old,
}

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    bytes: u64,
    blocks: u64,
}

/// How the blocks of one site develop.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SiteGrowth {
    pub site: Site,
    /// All of its blocks that are alive when a step ends. A cache that is copied into a larger
    /// block in each step shows only here.
    pub alive: Trend,
    /// Those that were alive at the end of the step before, too. A batch that is kept from one step
    /// to the next adds no noise here.
    pub old: Trend,
}

#[derive(Debug, Default)]
struct Entry {
    new: Count,
    old: Count,
    is_changed: bool,
    growth: SiteGrowth,
}

#[derive(Debug, Default)]
pub(super) struct Sites {
    entries: Vec<Entry>,
    /// For each site: its index in `entries` plus one, or zero.
    index: Vec<u32>,
    changed: Vec<u32>,
}

impl Sites {
    /// Counts a new block, and returns how the site has developed so far.
    #[inline]
    pub fn add(&mut self, site: Site, bytes: u64) -> &SiteGrowth {
        let entry = self.change(site);
        entry.new.bytes += bytes;
        entry.new.blocks += 1;
        &entry.growth
    }

    #[inline]
    pub fn remove(&mut self, site: Site, age: Age, bytes: u64) {
        let entry = self.change(site);
        let count = match age {
            Age::New => &mut entry.new,
            Age::Old => &mut entry.old,
        };
        count.bytes -= bytes;
        count.blocks -= 1;
    }

    #[inline]
    fn change(&mut self, site: Site) -> &mut Entry {
        let slot = site.bits() as usize;
        if self.index.get(slot).is_none_or(|&index| index == 0) {
            self.insert(site);
        }
        let index = self.index[slot] - 1;
        let entry = &mut self.entries[index as usize];
        if !std::mem::replace(&mut entry.is_changed, true) {
            self.changed.push(index);
        }
        entry
    }

    #[cold]
    fn insert(&mut self, site: Site) {
        let slot = site.bits() as usize;
        self.index.resize(self.index.len().max(slot + 1), 0);
        let mut entry = Entry::default();
        entry.growth.site = site;
        self.entries.push(entry);
        self.index[slot] = self.entries.len() as u32;
    }

    /// Samples the sites that have changed, and makes their new blocks old.
    pub fn end_step(&mut self, step: u64) {
        self.changed.retain(|&index| {
            let entry = &mut self.entries[index as usize];
            let Entry { old, growth, .. } = entry;
            growth.old.sample(step, old.bytes, old.blocks);
            let new = std::mem::take(&mut entry.new);
            old.bytes += new.bytes;
            old.blocks += new.blocks;
            growth.alive.sample(step, old.bytes, old.blocks);
            // Blocks that have just become old change the next sample.
            entry.is_changed = new.blocks > 0;
            entry.is_changed
        });
    }

    /// The sites that hold more than when their streak began.
    pub fn grown(&self) -> impl Iterator<Item = SiteGrowth> {
        let all = self.entries.iter().map(|entry| entry.growth);
        all.filter(|growth| growth.alive.gain() > 0 || growth.old.gain() > 0)
    }
}
