//! Tells from its trend whether a figure is leaking.

use crate::accounting::blocks::sites::{Growth, SiteGrowth};
use crate::accounting::trend::{FALL_WEIGHT, Trend};

/// Noise almost never sets so many records in one streak.
pub(super) const STEADY_RECORDS: u64 = 12;
/// Fewer records do, if they are alike, regular and at least this many steps apart on average.
const JUMP_RECORDS: u64 = 3;
const JUMP_GAP: u64 = 4;
/// A growable array doubles ever more rarely. A scratch buffer doesn't double this often.
const DOUBLING_RECORDS: u64 = 5;

/// Growth that is too regular to be noise.
#[derive(Clone, Copy, Debug)]
pub(super) struct Course {
    pub bytes: Trend,
    /// The trend whose records date the growth: that of the blocks, if their number rises.
    pub dates: Trend,
    /// Whether a block is replaced by ever larger ones. If not, blocks pile up.
    pub is_one_block: bool,
}

impl Course {
    pub fn of_site(site: &SiteGrowth) -> Option<Self> {
        let copied = || {
            let bytes = site.alive.bytes;
            let is_cache = is_steady(&bytes) && site.refills <= bytes.records / 2;
            (is_cache || is_doubling(&bytes)).then_some(Self {
                bytes,
                dates: bytes,
                is_one_block: true,
            })
        };
        let courses = [
            Self::of_pile(&site.old),
            Self::of_pile(&site.alive),
            copied(),
        ];
        // The growth that went on last stands, and else the clearest.
        let courses = courses.into_iter().flatten();
        courses.reduce(|a, b| {
            if b.dates.last.step > a.quiet_from() {
                b
            } else {
                a
            }
        })
    }

    fn of_pile(growth: &Growth) -> Option<Self> {
        let Growth { bytes, blocks } = *growth;
        let is_rising = is_beyond_earlier(&blocks) && blocks.records >= STEADY_RECORDS
            || is_jumping(&blocks) && has_alike_records(&bytes);
        (is_rising && is_beyond_earlier(&bytes)).then_some(Self {
            bytes,
            dates: blocks,
            is_one_block: false,
        })
    }

    /// For a figure whose blocks are unknown.
    pub fn of_total(bytes: &Trend) -> Option<Self> {
        (is_steady(bytes) || is_jumping(bytes) && has_alike_records(bytes)).then_some(Self {
            bytes: *bytes,
            dates: *bytes,
            is_one_block: false,
        })
    }

    /// With no record by this step, the growth has levelled off.
    fn quiet_from(&self) -> u64 {
        self.dates.last.step + 3 * self.dates.longest_gap + 2
    }

    pub fn has_levelled_off(&self, step: u64) -> bool {
        step >= self.quiet_from()
    }

    /// All that has been gained. A first record that is much larger than the others is a one-time
    /// cost, and counts only as much as they do.
    pub fn gain(&self) -> u64 {
        let (first, usual) = (self.bytes.first.rise, usual_rise(&self.bytes));
        self.bytes.later_gain() + if first / 2 > usual { usual } else { first }
    }

    pub fn bytes_per_step(&self) -> u64 {
        self.bytes.later_gain() / self.bytes.span().max(1)
    }

    /// The size of one jump, if `bytes` have been gained. The first record may be a small block that
    /// stays from the first step on, which is no jump.
    pub fn jump_of(&self, bytes: u64) -> u64 {
        let is_first_small = self.bytes.first.rise < usual_rise(&self.bytes) / 4;
        bytes / (self.dates.records - u64::from(is_first_small)).max(1)
    }

    /// The average number of steps between jumps, unless the growth is steady.
    pub fn jump_gap(&self) -> Option<u64> {
        let gap = self.dates.span() / self.dates.records.saturating_sub(1).max(1);
        (gap >= JUMP_GAP && !self.is_one_block).then_some(gap)
    }
}

/// Whether at least half of the gain is above all that came before the streak.
fn is_beyond_earlier(trend: &Trend) -> bool {
    trend.gain() > 0 && trend.now.saturating_sub(trend.earlier_high) >= trend.gain().div_ceil(2)
}

pub(super) fn rises_steadily(trend: &Trend) -> bool {
    trend.records >= STEADY_RECORDS && trend.unsteadiness <= 2 * FALL_WEIGHT
}

fn is_steady(trend: &Trend) -> bool {
    rises_steadily(trend) && is_beyond_earlier(trend)
}

fn is_jumping(trend: &Trend) -> bool {
    trend.records >= JUMP_RECORDS
        && trend.unsteadiness == 0
        && trend.span() >= JUMP_GAP * (trend.records - 1)
        // Two records of the warm-up and a late one are no rhythm.
        && trend.longest_gap * 4 <= trend.span() * 3
        && is_beyond_earlier(trend)
}

fn is_doubling(trend: &Trend) -> bool {
    trend.records >= DOUBLING_RECORDS
        && trend.unsteadiness == 0
        && trend.last.rise / 8 >= trend.first.rise
        && trend.last.rise >= trend.gain() / 3
        && trend.span() >= 2 * trend.records
        && is_beyond_earlier(trend)
}

/// The average rise of the records after the first.
fn usual_rise(trend: &Trend) -> u64 {
    trend.later_gain() / trend.records.saturating_sub(1).max(1)
}

/// Whether the first and the last record are of the others' order of size. A buffer that is sized
/// for the longest batch so far rises by less and less.
fn has_alike_records(trend: &Trend) -> bool {
    let usual = usual_rise(trend);
    let is_first_alike = trend.first.rise / 4 <= usual && usual / 4 <= trend.first.rise;
    trend.last.rise >= usual / 2 && (is_first_alike || trend.records > JUMP_RECORDS)
}
