//! Random values that a checkpointed layer gets again when it runs again.
//!
//! candle's generator for the CPU can't be seeded, so the values themselves are kept.

use candle_core::{Result, Tensor, bail};
use std::cell::RefCell;

/// What one call of a layer has drawn, in order.
pub(super) struct Draws(Vec<Tensor>);

enum Run {
    First(Vec<Tensor>),
    Again(std::vec::IntoIter<Tensor>),
}

thread_local! {
    /// The checkpointed layers that are running, the innermost last.
    static RUNS: RefCell<Vec<Run>> = const { RefCell::new(Vec::new()) };
}

/// Ends the runs from a depth on, after a panic too.
struct Depth(usize);

impl Depth {
    fn enter(run: Run) -> Self {
        RUNS.with_borrow_mut(|runs| {
            runs.push(run);
            Self(runs.len() - 1)
        })
    }
}

impl Drop for Depth {
    fn drop(&mut self) {
        RUNS.with_borrow_mut(|runs| runs.truncate(self.0));
    }
}

impl Draws {
    pub(super) fn record<T>(layer: impl FnOnce() -> T) -> (T, Self) {
        let _depth = Depth::enter(Run::First(Vec::new()));
        let output = layer();
        match RUNS.with_borrow_mut(Vec::pop) {
            Some(Run::First(drawn)) => (output, Self(drawn)),
            _ => (output, Self(Vec::new())),
        }
    }

    pub(super) fn replay<T>(&self, layer: impl FnOnce() -> T) -> T {
        let _depth = Depth::enter(Run::Again(self.0.clone().into_iter()));
        layer()
    }
}

/// Calls `draw`. When a layer in [`checkpoint`](crate::checkpoint) runs again, it returns the first
/// run's tensor instead, which stays allocated in between.
///
/// # Errors
///
/// It returns the errors of `draw`.
pub fn keep_random(draw: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
    let kept = RUNS.with_borrow_mut(|runs| {
        runs.iter_mut().rev().find_map(|run| match run {
            Run::Again(drawn) => drawn.next(),
            Run::First(_) => None,
        })
    });
    // What `draw` itself keeps would be out of order in a run that doesn't call it.
    let values = kept.map_or_else(|| Draws::record(draw).0, Ok)?.detach();
    RUNS.with_borrow_mut(|runs| {
        for run in runs.iter_mut().rev() {
            match run {
                Run::First(drawn) => drawn.push(values.clone()),
                Run::Again(_) => break,
            }
        }
    });
    Ok(values)
}

/// Like [`candle_nn::ops::dropout`], but it works in [`checkpoint`](crate::checkpoint), where its
/// mask takes one byte for each value.
///
/// # Errors
///
/// It fails unless `probability` is at least 0 and less than 1.
pub fn dropout(input: &Tensor, probability: f32) -> Result<Tensor> {
    if !(0.0..1.0).contains(&probability) {
        bail!("dropout's probability must be at least 0 and less than 1, but is {probability}");
    }
    let draw = || Tensor::rand(0f32, 1f32, input.shape(), input.device())?.ge(probability);
    let scale = 1.0 / (1.0 - f64::from(probability));
    input * (keep_random(draw)?.to_dtype(input.dtype())? * scale)?
}
