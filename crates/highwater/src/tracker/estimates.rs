//! Rows for scopes that an adapter can't open in time, and works out afterwards.

use super::regions::ScopeId;
use crate::accounting::position::{Position, ROOT};
use crate::accounting::rows::Figures;
use crate::region::thread::with_stack;
use highwater_status::{DeviceId, Phase};
use std::fmt::Display;

/// The scope `name` inside `parent`, without entering it. Returns `None` without a tracker, and
/// past the limit of scope paths.
pub fn scope_inside(parent: Option<ScopeId>, name: &str) -> Option<ScopeId> {
    scope_inside_at(parent, name, &"")
}

/// Like [`scope_inside`], with a source as for [`enter_scope_at`](crate::adapter::enter_scope_at).
pub fn scope_inside_at(
    parent: Option<ScopeId>,
    name: &str,
    source: &dyn Display,
) -> Option<ScopeId> {
    with_stack(|stack| {
        let tracker = stack.job().serial;
        let parent = parent.filter(|parent| parent.tracker == tracker);
        let name = stack.scope_named(parent.map_or(ROOT, |parent| parent.name), name, source)?;
        Some(ScopeId { tracker, name })
    })
}

/// What a scope is known to have kept in the forward pass: see [`add_estimates`].
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    scope: ScopeId,
    retained: u64,
    own_retained: u64,
}

impl Estimate {
    /// The scope kept `retained` bytes, of which `own_retained` belong to no scope inside it.
    pub fn new(scope: ScopeId, retained: u64, own_retained: u64) -> Self {
        Self {
            scope,
            retained,
            own_retained,
        }
    }
}

/// Adds rows to the forward pass that has just run on this thread, marked as estimates.
///
/// `estimates` are in the order in which their scopes ended. Their bytes are taken off the own share
/// of the scope `within`, or with `None` off that of the region that is open. Temporaries aren't
/// known, so a row's growth is what it retained.
///
/// ```
/// use highwater::adapter::{Estimate, add_estimates, scope_inside};
/// use highwater::{DeviceId, Phase, Tracker};
///
/// let tracker = Tracker::builder().publish(false).build();
/// let _attached = tracker.attach();
/// let step = highwater::enter_step();
/// let attn = scope_inside(None, "attn").unwrap();
/// add_estimates(DeviceId::Cpu, None, &[Estimate::new(attn, 4096, 4096)]);
/// drop(step);
/// assert!(tracker.status().devices[0].scope("attn", Phase::Forward).unwrap().estimate);
/// ```
pub fn add_estimates(device: DeviceId, within: Option<ScopeId>, estimates: &[Estimate]) {
    let forward = |scope: ScopeId| Position {
        scope: scope.name,
        phase: Phase::Forward,
    };
    with_stack(|stack| {
        let (job, open) = (stack.job(), stack.context()?.region);
        let is_ours = |scope: &ScopeId| scope.tracker == job.serial;
        let estimates = estimates.iter().filter(|estimate| is_ours(&estimate.scope));
        let total =
            (estimates.clone()).fold(0_u64, |sum, one| sum.saturating_add(one.own_retained));
        let device = job.books.devices.get(job.books.devices.require(device)?)?;
        device.read(|account, _| {
            let mut level = account.level().allocated.saturating_sub(total);
            for estimate in estimates {
                level = level.saturating_add(estimate.own_retained);
                let figures = Figures::estimated(level, estimate.retained, estimate.own_retained);
                account.add_row(forward(estimate.scope), figures);
            }
            account.reduce_own_share(within.filter(is_ours).map(forward), open, total);
        })
    });
}
