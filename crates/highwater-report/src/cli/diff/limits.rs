//! How much growth is too much.

use crate::cli::size;

#[derive(clap::Args)]
pub struct Limits {
    /// Fail if a figure grew by more than this
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent)]
    #[arg(allow_negative_numbers = true)]
    pub max_growth: f64,
    /// Never fail on growth of at most this size, such as 8MiB [default: 16 KiB for the run as a
    /// whole, and 1% of the old peak for a scope]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    pub ignore_below: Option<u64>,
}

impl Limits {
    /// Whether both figures are known, and the growth is above the percentage and above `floor`.
    pub fn is_over(&self, old: Option<u64>, new: Option<u64>, floor: u64) -> bool {
        let Some((old, new)) = old.zip(new) else {
            return false;
        };
        let growth = new.saturating_sub(old);
        growth > floor && growth as f64 * 100.0 > old as f64 * self.max_growth
    }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>();
    let percent = number.ok().filter(|n| n.is_finite() && *n >= 0.0);
    percent.ok_or("write a percentage of 0 or more, such as 5 or 2.5%")
}
