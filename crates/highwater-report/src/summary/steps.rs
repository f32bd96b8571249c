//! Steps in brief, and how fast the memory that they leave behind rises.

use serde::Serialize;

/// A change of no more than this is noise on a host, such as a log that grows.
pub const NOISE_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Step {
    pub step: u64,
    /// False for a step that failed, or that the file stops in.
    pub finished: bool,
    pub seconds: Option<f64>,
    pub peak_bytes: Option<u64>,
    pub peak_model_bytes: Option<u64>,
    pub end_bytes: Option<u64>,
}

/// The bytes by which the end-of-step baseline rises with each step, or `None` with too few steps.
///
/// Step 0 warms up, and the largest jump may be a cache that was filled once. Neither counts.
pub fn rise_per_step(steps: &[Step]) -> Option<u64> {
    let ends: Vec<(i128, i128)> = steps
        .iter()
        .filter(|step| step.finished && step.step > 0)
        .filter_map(|step| Some((step.step.into(), step.end_bytes?.into())))
        .collect();
    let [first, _, .., last] = ends[..] else {
        return None;
    };
    let (jump, jump_steps) = ends
        .windows(2)
        .map(|pair| (pair[1].1 - pair[0].1, pair[1].0 - pair[0].0))
        .max()?;
    let rise = last.1 - first.1 - jump.max(0);
    let over = (last.0 - first.0 - jump_steps).max(1);
    Some((rise / over).clamp(0, u64::MAX.into()) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rise(ends: &[u64]) -> Option<u64> {
        let step = |(step, &end)| Step {
            step,
            finished: true,
            end_bytes: Some(end),
            ..Step::default()
        };
        rise_per_step(&(0..).zip(ends).map(step).collect::<Vec<_>>())
    }

    #[test]
    fn only_a_repeated_rise_is_a_leak() {
        assert_eq!(rise(&[0, 10, 20, 30, 40]), Some(10), "steady");
        assert_eq!(rise(&[0, 0, 30, 30, 60, 60]), Some(10), "every other step");
        assert_eq!(rise(&[0, 50, 50, 50, 50]), Some(0), "warm-up");
        assert_eq!(rise(&[50, 50, 50, 90, 90]), Some(0), "one jump");
        assert_eq!(rise(&[50, 50, 90, 50, 90]), Some(0), "seesaw");
        assert_eq!(rise(&[0, 10, 20]), None, "too short to tell");
    }
}
