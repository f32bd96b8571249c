//! Chooses the sizes that a dry run measures. It doubles the size until it knows how memory grows.

use super::fit::Fit;
use super::measured::{Measured, ModelSize};
use super::settings::Settings;
use candle_core::{Result, bail};
use highwater::adapter::uncounted;
use highwater::is_out_of_memory;
use highwater_analysis::fit::Curve;
use highwater_chunk::Placement;

/// The smallest size at which the search may end. It takes three sizes above 1 to see a bend.
const SMALLEST_LAST_SIZE: usize = 8;
/// The largest sizes that are run, for memory that grows as a line and as a parabola.
const LARGEST_FOR_LINE: usize = 64;
const LARGEST_FOR_PARABOLA: usize = 1024;
/// Once a doubling adds this many times the largest weight, activations make each period's peak,
/// and not the temporaries of a weight's gradient.
const WEIGHTS_OUTGROWN: u64 = 16;
/// The share by which a measurement may miss the parabola through the ones before it.
const TOLERANCE: f64 = 0.02;

pub(super) fn search(
    model: ModelSize,
    settings: &Settings,
    mut measure: impl FnMut(usize) -> Result<Measured>,
) -> Result<Fit> {
    let first = measure(1)?;
    let Some(capacity) = settings.capacity.or(first.room) else {
        bail!("the device's capacity is unknown: give it with `DryRun::capacity`");
    };
    let mut runs = uncounted(|| vec![(1, first)]);
    let mut outgrew_before = false;
    loop {
        let fit = uncounted(|| Fit::new(model, settings.training, capacity, &runs));
        let (size, last) = &runs[runs.len() - 1];
        let (size, next) = (*size, 2 * size);
        let excess = fit.offloaded.after_forward.excess_over_parabola();
        let outgrows = excess.is_some_and(|excess| excess > TOLERANCE);
        let room = last.room.unwrap_or(capacity);
        let has_room = fit.offloaded_peak_bytes(next, Placement::Host) < room / 2;
        // A size of 2 is always tried, since one point says nothing about growth.
        if (size > 1 && !has_room) || is_known(&fit, size) || (outgrows && outgrew_before) {
            return accept(fit, outgrows);
        }
        let measured = match measure(next) {
            // A square means that the size is a length, for which the model may have a limit.
            Err(error) if is_out_of_memory(&error) || fit.offloaded.is_quadratic() => {
                return accept(fit, outgrows);
            }
            measured => measured?,
        };
        let periods = |run: &Measured| (run.offloaded.periods.len(), run.plain.periods.len());
        if periods(&measured) != periods(last) {
            bail!(
                "the model runs other scopes at batch size {next}, so its memory can't be predicted"
            );
        }
        runs.push((next, measured));
        outgrew_before = outgrows;
    }
}

/// Whether runs at larger sizes than `size` would add nothing.
fn is_known(fit: &Fit, size: usize) -> bool {
    let periods = || fit.offloaded.periods.iter();
    let growth = periods().map(Curve::last_growth).max().unwrap_or(0);
    let is_steady = size >= SMALLEST_LAST_SIZE && growth >= WEIGHTS_OUTGROWN * fit.model.largest;
    if !fit.offloaded.is_quadratic() {
        return is_steady || size >= LARGEST_FOR_LINE;
    }
    let graph = &fit.offloaded.after_forward;
    let is_confirmed = (graph.excess_over_parabola()).is_some_and(|by| by.abs() <= TOLERANCE);
    // The peak of a period follows the square only once the square's tensors are its largest.
    let square_dominates = graph.square_share() > 0.7;
    (is_steady && is_confirmed && square_dominates) || size >= LARGEST_FOR_PARABOLA
}

fn accept(fit: Fit, outgrows_parabola: bool) -> Result<Fit> {
    if outgrows_parabola {
        bail!(
            "memory grows faster than the square of the size, or in jumps, up to a size of {}, so \
             it can't be predicted: let the size be the number of samples, or measure the batch \
             that you mean with `DryRun::profile`",
            fit.measured().0
        );
    }
    if fit.offloaded.periods.iter().all(|c| c.last_growth() == 0) {
        bail!("memory doesn't grow with the batch: make each batch from the size given");
    }
    Ok(fit)
}
