//! What a hook costs with blocks untracked, to a fraction of a microsecond.
//!
//! Two processes differ by more than the hooks cost. With blocks untracked the allocators keep no
//! tables, so one process can take steps with and without a tracker in turns. The steps have no
//! update, which has no hooks and would only add noise.

use crate::cases::{BLOCKS_UNTRACKED, Case};
use crate::timing::{self, median};
use crate::worker::{command, hooks_of};
use anyhow::{Result, ensure};
use highwater::Tracker;
use highwater_candle as hw;

pub const FLAG: &str = "--untracked";
const PAIRS: usize = 100;
/// The steps of a turn. The first isn't timed, since a thread that attaches learns the scopes anew.
const STEPS: usize = 4;

/// Measures a case in a new process, whose environment has the setting.
pub fn run(case: usize) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let status = command(FLAG, case, BLOCKS_UNTRACKED, directory.path())?.status()?;
    ensure!(status.success(), "the measuring process has failed");
    Ok(())
}

pub fn measure(case: &Case) -> Result<()> {
    let (model, varmap, batch) = case.build()?;
    let tracker = Tracker::builder().build();
    let turn = |is_tracked: bool| {
        let _attached = is_tracked.then(|| tracker.attach());
        let step = |_| timing::step(&model, &batch, |_| Ok(()));
        let times = (0..STEPS).map(step).collect::<Result<Vec<_>, _>>()?;
        anyhow::Ok(times[1..].iter().sum::<f64>() / (STEPS - 1) as f64)
    };
    {
        let _attached = tracker.attach();
        hw::track(&varmap);
    }

    let mut random = fastrand::Rng::with_seed(1);
    let (mut plain, mut added) = (Vec::new(), Vec::new());
    for _ in 0..PAIRS {
        let (first, mut times) = (random.bool(), [0.0; 2]);
        for is_tracked in [first, !first] {
            times[usize::from(is_tracked)] = turn(is_tracked)?;
        }
        plain.push(times[0]);
        added.push(1e3 * (times[1] - times[0]));
    }
    let status = tracker.status();
    ensure!(
        status.steps == (PAIRS * STEPS) as u64,
        "plain steps were tracked"
    );
    let ((added, noise), hooks) = (median(added), hooks_of(&status) as f64);
    println!(
        "{}, blocks untracked: {added:+.0} ± {noise:.0} µs on {:.2} ms, or {:.2} ± {:.2} µs for \
         each of {hooks} hooks",
        case.name,
        median(plain).0,
        added / hooks,
        noise / hooks,
    );
    Ok(())
}
