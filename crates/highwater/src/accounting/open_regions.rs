//! The steps, phases and scopes that all threads have open on one device.
//!
//! Memory belongs to a device, not to a thread, so every open region sees every reading. This file
//! decides which of them is named for a peak, and which figures are only estimates.

use super::level::{Level, Peaks};
use super::position::Position;
use super::rows::Figures;
use highwater_status::Phase;
use highwater_status::recording::Region;

/// How a thread stands to the training loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    /// It runs the job, or has opened a step or a phase.
    Leader,
    /// It works in a leader's place, because an adapter has carried the leader's context to it.
    Deputy,
    /// It does a part of a leader's open scope, as a thread of a pool does.
    Worker,
    /// It has nothing to do with a step or a phase, like a data loader's thread.
    #[default]
    Unrelated,
}

/// A region as its thread describes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegionInfo {
    /// Unique in the process. The high half is the number of the stack that holds the region.
    pub key: u64,
    /// The key of the region around it, or 0.
    pub parent: u64,
    pub kind: Region,
    pub position: Position,
    pub step: Option<u64>,
    pub role: Role,
    /// The number of the leader's stack, which its deputies and workers share.
    pub team: u32,
}

impl RegionInfo {
    /// Of all open regions, the newest with the highest rank is named for a peak.
    #[inline]
    pub fn rank(&self) -> u8 {
        match self.role {
            Role::Leader | Role::Deputy => match (self.step, self.position.phase) {
                (Some(_), _) => 4,
                (None, Phase::Other) => 2,
                (None, _) => 3,
            },
            Role::Unrelated => 1,
            Role::Worker => 0,
        }
    }

    #[inline]
    fn stack(&self) -> u32 {
        (self.key >> 32) as u32
    }
}

/// What a region does while no region inside it is open.
#[derive(Clone, Copy, Debug, Default)]
struct OwnShare {
    open_children: u32,
    /// The level at the start, plus all that the children have retained.
    base: i64,
    children_began_at: u64,
    growth: u64,
}

impl OwnShare {
    #[inline]
    fn starting_at(now: u64) -> Self {
        Self {
            base: now as i64,
            ..Self::default()
        }
    }

    #[inline]
    fn fold(&mut self, peak: u64) {
        if self.open_children == 0 {
            self.growth = self
                .growth
                .max((peak as i64).saturating_sub(self.base).max(0) as u64);
        }
    }

    #[inline]
    fn child_begins(&mut self, now: u64) {
        if self.open_children == 0 {
            self.children_began_at = now;
        }
        self.open_children += 1;
    }

    #[inline]
    fn child_ends(&mut self, now: u64) {
        if self.open_children == 1 {
            self.base = (self.base).wrapping_add(now.wrapping_sub(self.children_began_at) as i64);
        }
        self.open_children = self.open_children.saturating_sub(1);
    }

    #[inline]
    fn retained(&self, now: u64) -> i64 {
        let until = match self.open_children {
            0 => now,
            _ => self.children_began_at,
        };
        (until as i64).wrapping_sub(self.base)
    }
}

/// Counts how often a boundary came from another stack, or team, than the boundary before it.
#[derive(Debug, Default)]
struct Switches {
    last: u32,
    count: u64,
}

impl Switches {
    #[inline]
    fn note(&mut self, number: u32) {
        self.count += u64::from(std::mem::replace(&mut self.last, number) != number);
    }
}

#[derive(Debug)]
pub(crate) struct OpenRegion {
    pub info: RegionInfo,
    pub peaks: Peaks,
    own: OwnShare,
    began_beside_others: bool,
    switches_before: u64,
    unrelated_bytes_before: u64,
}

#[derive(Debug, Default)]
pub(crate) struct OpenRegions {
    /// Oldest first.
    list: Vec<OpenRegion>,
    /// The index of the region that is named for a peak.
    leading: usize,
    /// What happens while no region is open.
    outside: OwnShare,
    stack_switches: Switches,
    team_switches: Switches,
}

impl OpenRegions {
    pub fn iter(&self) -> impl Iterator<Item = &OpenRegion> {
        self.list.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// The region that is named for a peak now.
    #[inline]
    pub fn leading(&self) -> Option<&RegionInfo> {
        self.list.get(self.leading).map(|region| &region.info)
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.leading().map(|info| info.position).unwrap_or_default()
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
        if info.role == Role::Deputy && self.list.iter().all(|open| open.info.team != info.team) {
            // Its leader's step is over.
            info.role = Role::Unrelated;
        }
        self.note_boundary(&info);
        let began_beside_others = info.role != Role::Leader
            && (self.list.last())
                .is_some_and(|last| last.info.key != info.parent || last.began_beside_others);
        self.outside.child_begins(now.allocated);
        if let Some(parent) = self.parent_of(&info) {
            parent.child_begins(now.allocated);
        }
        if self
            .leading()
            .is_none_or(|leading| info.rank() >= leading.rank())
        {
            self.leading = self.list.len();
        }
        self.list.push(OpenRegion {
            info,
            peaks: Peaks::starting_at(
                now,
                self.list
                    .get(self.leading)
                    .map_or(info.position, |leading| leading.info.position),
            ),
            own: OwnShare::starting_at(now.allocated),
            began_beside_others,
            switches_before: self.switches(info.role),
            unrelated_bytes_before: unrelated_bytes.unwrap_or(0),
        });
    }

    #[inline]
    pub fn leave(&mut self, key: u64, now: u64) -> Option<OpenRegion> {
        let region = match self.list.pop_if(|open| open.info.key == key) {
            Some(region) => region,
            None => (self.list).remove(self.list.iter().rposition(|open| open.info.key == key)?),
        };
        self.note_boundary(&region.info);
        self.outside.child_ends(now);
        if let Some(parent) = self.parent_of(&region.info) {
            parent.child_ends(now);
        }
        let by_rank = |&index: &usize| self.list[index].info.rank();
        self.leading = (0..self.list.len()).max_by_key(by_rank).unwrap_or(0);
        Some(region)
    }

    /// The region's figures from its start until now.
    #[inline]
    pub fn figures(&self, region: &OpenRegion, now: u64, unrelated_bytes: Option<u64>) -> Figures {
        let Peaks { start, peak, .. } = &region.peaks;
        let mut figures = Figures {
            peak: peak.allocated,
            growth: peak.allocated - start,
            retained: now.wrapping_sub(*start) as i64,
            own_growth: region.own.growth,
            own_retained: region.own.retained(now),
            is_estimate: region.began_beside_others
                || self.switches(region.info.role) != region.switches_before,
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

    /// The growth, and the bytes retained, while no region was open.
    pub fn outside_share(&self, now: u64) -> (u64, i64) {
        (self.outside.growth, self.outside.retained(now))
    }

    /// Starts the share outside all regions afresh.
    pub fn restart_outside(&mut self, now: u64) {
        self.outside = OwnShare {
            open_children: self.list.len() as u32,
            children_began_at: now,
            ..OwnShare::starting_at(now)
        };
    }

    /// Starts every open region's figures afresh, because the device has got another probe.
    pub fn restart(&mut self, now: Level) {
        self.restart_outside(now.allocated);
        for region in &mut self.list {
            region.peaks = Peaks::starting_at(now, region.info.position);
            region.own = OwnShare {
                open_children: region.own.open_children,
                children_began_at: now.allocated,
                ..OwnShare::starting_at(now.allocated)
            };
        }
    }

    #[inline]
    fn parent_of(&mut self, child: &RegionInfo) -> Option<&mut OwnShare> {
        let parent = self
            .list
            .iter_mut()
            .rfind(|open| open.info.key == child.parent)?;
        Some(&mut parent.own)
    }

    #[inline]
    fn note_boundary(&mut self, info: &RegionInfo) {
        self.stack_switches.note(info.stack());
        self.team_switches.note(info.team);
    }

    /// A leader's figures include its workers' on purpose. Any other thread's are its own only
    /// while it works alone.
    #[inline]
    fn switches(&self, role: Role) -> u64 {
        match role {
            Role::Leader => self.team_switches.count,
            _ => self.stack_switches.count,
        }
    }
}
