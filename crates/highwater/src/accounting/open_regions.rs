//! The steps, phases and scopes that all threads have open on one device.
//!
//! Memory belongs to a device, not to a thread, so every open region sees every reading. This file
//! decides which of them is named for a peak, and which figures are only estimates.

use super::level::{Level, Peaks};
use super::position::{Position, Site, UNSCOPED};
use super::region_info::RegionInfo;
use super::role::Role;
use super::rows::{Figures, Row, add_to_rows, rows_of};
use highwater_analysis::rows::{OwnShare, Repeats};
use highwater_status::recording::Region;

/// The region that is named for a peak.
#[derive(Clone, Copy, Debug, Default)]
struct Leading {
    index: u32,
    rank: u8,
    position: Position,
    site: Site,
}

impl Leading {
    /// Takes in the region at `index`, which is the newest.
    #[inline]
    fn update(&mut self, index: usize, info: &RegionInfo) {
        let rank = info.rank();
        if rank >= self.rank {
            *self = Self {
                index: index as u32,
                rank,
                position: info.position,
                site: info.site,
            };
        }
    }
}

/// Counts how often a boundary came from another stack, or team, than the boundary before it.
#[derive(Debug, Default)]
struct Switches {
    last: (u32, u32),
    of_stack: u64,
    of_team: u64,
}

impl Switches {
    #[inline]
    fn note(&mut self, info: &RegionInfo) {
        let now = (info.stack(), info.team);
        if now != self.last {
            self.of_stack += 1;
            self.of_team += u64::from(now.1 != self.last.1);
            self.last = now;
        }
    }

    /// A leader's figures include its workers' on purpose. Any other thread's are its own only
    /// while it works alone.
    #[inline]
    fn count(&self, role: Role) -> u64 {
        match role {
            Role::Leader => self.of_team,
            _ => self.of_stack,
        }
    }
}

#[derive(Debug)]
pub(crate) struct OpenRegion {
    pub info: RegionInfo,
    pub peaks: Peaks,
    own: OwnShare,
    leading_before: Leading,
    began_beside_others: bool,
    switches_before: u64,
    unrelated_bytes_before: u64,
}

#[derive(Debug, Default)]
pub(crate) struct OpenRegions {
    /// Oldest first.
    list: Vec<OpenRegion>,
    leading: Leading,
    /// What happens while no region is open.
    outside: OwnShare,
    /// How often that share has started afresh. It stands in for a key, all of which are higher.
    outside_visits: u32,
    repeats: Repeats,
    switches: Switches,
}

impl OpenRegions {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &OpenRegion> {
        self.list.iter()
    }

    pub fn peaks_mut(&mut self) -> impl Iterator<Item = &mut Peaks> {
        self.list.iter_mut().map(|region| &mut region.peaks)
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// How often a boundary has come from another team than the boundary before it.
    pub fn team_switches(&self) -> u64 {
        self.switches.of_team
    }

    /// The region that is named for a peak now.
    #[inline]
    pub fn leading(&self) -> Option<&RegionInfo> {
        self.list
            .get(self.leading.index as usize)
            .map(|region| &region.info)
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.leading.position
    }

    #[inline]
    pub fn site(&self) -> Site {
        self.leading.site
    }

    #[inline]
    pub fn fold(&mut self, level: &Level, non_model: u64, at: Position) {
        self.outside.fold(level.allocated);
        for region in &mut self.list {
            region.peaks.fold(level, non_model, at);
            region.own.fold(level.allocated);
        }
    }

    /// Opens a region. `unrelated_bytes` is all that unrelated threads have allocated so far, if
    /// block events tell that.
    #[inline]
    pub fn enter(&mut self, mut info: RegionInfo, now: Level, unrelated_bytes: Option<u64>) {
        let is_leader_at_work = || self.list.iter().any(|open| open.info.team == info.team);
        info.role = info.role.confirmed(is_leader_at_work);
        self.switches.note(&info);
        let began_beside_others = info.role != Role::Leader
            && (self.list.last())
                .is_some_and(|last| last.info.key != info.parent || last.began_beside_others);
        if self.list.is_empty() {
            self.outside.child_begins(now.allocated);
        } else if let Some(parent) = self.find(info.parent) {
            parent.own.child_begins(now.allocated);
        }
        let leading_before = self.leading;
        self.leading.update(self.list.len(), &info);
        self.list.push(OpenRegion {
            info,
            peaks: Peaks::starting_at(now, self.leading.position),
            own: OwnShare::starting_at(now.allocated),
            leading_before,
            began_beside_others,
            switches_before: self.switches.count(info.role),
            unrelated_bytes_before: unrelated_bytes.unwrap_or(0),
        });
    }

    /// Begins to close a region: it becomes the newest, for [`pop`](Self::pop) to take off.
    #[inline]
    pub fn closing(&mut self, key: u64) -> Option<(&Self, &OpenRegion)> {
        if self.list.last()?.info.key != key {
            self.move_to_end(key)?;
        }
        let region = self.list.last()?;
        self.switches.note(&region.info);
        Some((self, region))
    }

    #[cold]
    fn move_to_end(&mut self, key: u64) -> Option<()> {
        let index = self.list.iter().rposition(|open| open.info.key == key)?;
        self.list[index..].rotate_left(1);
        self.leading = Leading::default();
        for (index, region) in self.list.iter_mut().enumerate() {
            region.leading_before = self.leading;
            self.leading.update(index, &region.info);
        }
        Some(())
    }

    /// Takes the newest region off, which has `retained` so much.
    #[inline]
    pub fn pop(&mut self, now: u64, retained: i64) {
        let Some(region) = self.list.last() else {
            return;
        };
        let RegionInfo {
            parent,
            kind,
            path_depth,
            ..
        } = region.info;
        self.leading = region.leading_before;
        self.list.truncate(self.list.len() - 1);
        if self.list.is_empty() {
            self.outside.child_ends(now);
        } else if let Some(parent) = self.find(parent) {
            parent.own.child_ends(now);
            if parent.info.path_depth >= path_depth && kind == Region::Scope {
                let parent = parent.info.key;
                self.exclude(parent, path_depth, retained);
            }
        }
    }

    /// Takes what a scope has retained off the scopes around it whose paths don't enclose its own.
    #[cold]
    fn exclude(&mut self, mut key: u64, path_depth: u16, retained: i64) {
        while let Some(open) = self.find(key)
            && open.info.kind == Region::Scope
            && open.info.path_depth >= path_depth
        {
            open.own.exclude(retained);
            key = open.info.parent;
        }
    }

    /// Notes that a region has just ended whose visits don't add up.
    pub fn note_repeat(&mut self, ended: &RegionInfo, now: u64) {
        let (key, share) = match self.list.iter_mut().rfind(|it| it.info.key == ended.parent) {
            Some(parent) => (ended.parent, &mut parent.own),
            None if ended.parent == 0 => (self.outside_visits.into(), &mut self.outside),
            None => return,
        };
        self.repeats.note(ended.position, key, share, now);
    }

    /// The region's figures from its start until now.
    #[inline]
    pub fn figures(&self, region: &OpenRegion, now: u64, unrelated_bytes: Option<u64>) -> Figures {
        let Peaks { start, peak, .. } = &region.peaks;
        let mut figures = Figures {
            is_estimate: region.began_beside_others
                || self.switches.count(region.info.role) != region.switches_before,
            ..Figures::between(*start, peak.allocated, now, &region.own)
        };
        if let Some(total) = unrelated_bytes {
            let unrelated = total.saturating_sub(region.unrelated_bytes_before);
            match region.info.role {
                // What unrelated threads didn't allocate is the training loop's.
                Role::Unrelated if figures.is_estimate => figures.cap(unrelated),
                Role::Leader => figures.is_estimate = unrelated > figures.growth / 20,
                _ => {}
            }
        }
        figures
    }

    /// Adds the open regions to a stretch's rows, with their figures up to a level of `end` bytes.
    pub fn add_rows(&self, rows: &mut Vec<Row>, end: u64, unrelated: Option<u64>, is_step: bool) {
        for region in &self.list {
            let figures = self.figures(region, end, unrelated);
            for (position, figures) in rows_of(region.info.kind, region.info.position, figures) {
                add_to_rows(rows, position, figures, position.scope != UNSCOPED, is_step);
            }
        }
    }

    /// Takes bytes that have turned out to be its children's off the own share of the region `key`.
    pub fn reduce_own_share(&mut self, key: u64, bytes: u64) {
        if let Some(region) = self.find(key) {
            region.own.reduce(bytes);
        }
    }

    /// The growth, and the bytes retained, while no region was open.
    pub fn outside_share(&self, now: u64) -> (u64, i64) {
        (self.outside.growth, self.outside.retained(now))
    }

    /// Starts the share outside all regions afresh.
    pub fn restart_outside(&mut self, now: u64) {
        self.outside.restart(now);
        self.outside_visits = self.outside_visits.wrapping_add(1);
    }

    /// Starts every open region's figures afresh, because the device has got another probe.
    pub fn restart(&mut self, now: Level) {
        self.restart_outside(now.allocated);
        for region in &mut self.list {
            region.peaks = Peaks::starting_at(now, region.info.position);
            region.own.restart(now.allocated);
        }
    }

    #[inline]
    fn find(&mut self, key: u64) -> Option<&mut OpenRegion> {
        self.list.iter_mut().rfind(|open| open.info.key == key)
    }
}
