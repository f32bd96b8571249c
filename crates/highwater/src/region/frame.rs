//! What a stack holds for each open region.

use crate::accounting::devices::DeviceSet;
use crate::accounting::position::{Position, Site};
use crate::accounting::region_info::RegionInfo;
use crate::accounting::role::Role;
use highwater_status::Phase;
use highwater_status::recording::Region;
use std::fmt::{Debug, Display};

/// What ends a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndedBy {
    Closure,
    Guard,
    /// The next phase, or the end of the region around it.
    NextPhase,
}

#[derive(Clone, Copy)]
pub(crate) enum Outcome<'a> {
    Succeeded,
    Failed(&'a dyn Display, &'a dyn Debug),
    /// Its guard was dropped, perhaps by a panic.
    Dropped,
}

/// Where in the job a thread is. A region starts from the context of its parent.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Context {
    pub scope: u32,
    /// How many scopes make up the path of `scope`.
    pub path_depth: u16,
    pub phase: Option<Phase>,
    pub step: Option<u64>,
    /// How many phases and scopes are open inside the step.
    pub depth: u16,
    pub role: Role,
    /// The number of the stack whose step or phase this is.
    pub team: u32,
    /// The key of the innermost region, which may be another thread's. 0 stands for none.
    pub region: u64,
}

impl Context {
    #[inline]
    pub fn position(&self) -> Position {
        Position {
            scope: self.scope,
            phase: self.phase.unwrap_or_default(),
        }
    }

    /// The context of a thread that works for the one that has this region open.
    pub fn of_worker_in(leader: &RegionInfo) -> Self {
        Self {
            scope: leader.position.scope,
            path_depth: leader.path_depth,
            phase: Some(leader.position.phase).filter(|&phase| phase != Phase::Other),
            step: leader.step,
            depth: 0,
            role: Role::Worker,
            team: leader.team,
            region: leader.key,
        }
    }
}

/// It is small and plain, since each boundary moves one.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub key: u64,
    /// `None` for a context that was carried here from another thread, which measures nothing.
    pub kind: Option<Region>,
    pub ended_by: EndedBy,
    pub context: Context,
    /// The context's, which each boundary needs several times.
    pub position: Position,
    pub site: Site,
    /// The devices that its boundaries read.
    pub devices: DeviceSet,
    /// The index of the device that its span describes.
    pub main: usize,
    pub began_in_panic: bool,
    pub has_span: bool,
    /// Whether it is a scope of a quiet step.
    pub is_quiet: bool,
}

impl Frame {
    /// A scope inside this region that takes no readings.
    #[inline]
    pub fn for_quiet_scope(&self, key: u64, scope: u32, path_depth: u16) -> Self {
        let context = Context {
            scope,
            path_depth,
            depth: self.context.depth + 1,
            ..self.context
        };
        Self {
            key,
            kind: Some(Region::Scope),
            ended_by: EndedBy::Guard,
            context,
            position: context.position(),
            site: Site::new(context.position(), true),
            devices: DeviceSet::NONE,
            main: self.main,
            began_in_panic: std::thread::panicking(),
            has_span: false,
            is_quiet: true,
        }
    }
}
