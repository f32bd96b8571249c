//! From runs at a few small sizes to the peak at any size, and to the largest size that fits.
//!
//! A size is a batch size, a sequence's length, or any other number with which memory grows as a
//! line or a parabola. `highwater-report fit` and candle's dry run both extend [`Curve`]s.

mod answer;
mod curve;
mod gaps;
mod prediction;
mod search;
mod trial;

pub use answer::{Answer, Measured, NoAnswer};
pub use curve::Curve;
pub use search::{Bounds, Search};
pub use trial::Trial;
