//! `leak`: blocks outlive their step, and their sum keeps rising.
//!
//! The sites say where memory grows. The baseline, which is all non-model data at the end of a step,
//! has to confirm it: a site also grows when the user has named its memory, or when its blocks
//! replace those of another site.

mod course;

use super::cures::Cures;
use super::evidence::{Evidence, MIB};
use crate::accounting::blocks::sites::SiteGrowth;
use crate::accounting::history::Baseline;
use crate::accounting::position::Site;
use course::{Course, STEADY_RECORDS, rises_steadily};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Phase, build};
use std::cmp::Reverse;

/// Less than this is a list of losses as numbers, or a log.
const LEAST_BYTES: u64 = 16 << 10;
const LEAST_PER_STEP: u64 = 256;
/// Resident memory also grows while the allocator's free lists fill, and a whole device's with its
/// other users. There a leak needs so many records and bytes, and a quarter more than at its start.
const COARSE_RECORDS: u64 = 30;
const COARSE_BYTES: u64 = 64 * MIB;

/// Growth that the baseline has confirmed.
#[derive(Clone, Copy)]
struct Suspect {
    site: Option<Site>,
    course: Course,
    bytes: u64,
    bytes_per_step: u64,
}

impl Suspect {
    fn new(site: Option<Site>, course: Course) -> Self {
        Self {
            site,
            course,
            bytes: course.gain(),
            bytes_per_step: course.bytes_per_step(),
        }
    }

    fn phase(&self) -> Option<Phase> {
        self.site.map(|site| site.position().phase)
    }
}

/// One finding for each phase that leaks, and a note on growth that has levelled off.
pub(super) fn find(evidence: &Evidence<'_>) -> (Vec<Finding>, Vec<String>) {
    let Some(baseline) = &evidence.summary.history.baseline else {
        return Default::default();
    };
    let mut suspects = suspects(evidence, baseline);
    let group = |suspect: &Suspect| {
        let has_levelled_off = suspect.course.has_levelled_off(baseline.step);
        (has_levelled_off, suspect.phase())
    };
    suspects.sort_by_key(|suspect| (group(suspect), Reverse(suspect.bytes)));
    let (mut findings, mut notes) = (Vec::new(), Vec::new());
    for sites in suspects.chunk_by(|a, b| group(a) == group(b)) {
        let sum = Suspect {
            bytes: sites.iter().map(|site| site.bytes).sum(),
            bytes_per_step: sites.iter().map(|site| site.bytes_per_step).sum(),
            ..sites[0]
        };
        if sum.bytes < LEAST_BYTES || sum.bytes_per_step < LEAST_PER_STEP {
            continue;
        }
        match sum.course.has_levelled_off(baseline.step) {
            true => notes.push(note(evidence, &sum)),
            false => findings.push(finding(evidence, &sum, sites)),
        }
    }
    (findings, notes)
}

fn suspects(evidence: &Evidence<'_>, baseline: &Baseline) -> Vec<Suspect> {
    let sites = &evidence.summary.grown_sites;
    let suspect =
        |growth: &SiteGrowth| Some(Suspect::new(Some(growth.site), Course::of_site(growth)?));
    let mut candidates: Vec<Suspect> = sites.iter().filter_map(suspect).collect();
    candidates.sort_by_key(|suspect| Reverse(suspect.bytes));

    // A site that has grown by much more than the baseline holds something else than a leak.
    let rising = [baseline.old, baseline.all].into_iter();
    let total = (rising.filter(|total| total.records >= 2)).max_by_key(|total| total.gain());
    let Some(total) = total else {
        return Vec::new();
    };
    let mut left = total.gain();
    let (confirmed, oversized): (Vec<_>, Vec<_>) = candidates.iter().partition(|suspect| {
        let Course { bytes, dates, .. } = &suspect.course;
        // The baseline starts a new streak when something large is freed, and the site doesn't.
        let is_younger = total.first.step > bytes.first.step + bytes.longest_gap;
        let steps = (bytes.last.step + 1).saturating_sub(total.first.step);
        let needed = match is_younger && rises_steadily(&total) && steps > 0 {
            true => bytes.later_gain().min(suspect.bytes_per_step * steps),
            false => bytes.later_gain(),
        };
        let fits = needed <= left + total.gain() / 4
            && total.records >= dates.records.min(STEADY_RECORDS) / 2;
        left = left.saturating_sub(if fits { needed } else { 0 });
        fits
    });
    let mut suspects: Vec<Suspect> = confirmed;
    if left > total.gain() / 2 {
        suspects.extend(from_baseline(evidence, baseline, &oversized));
    }
    suspects
}

/// Growth that no site accounts for: in blocks that aren't listed, or beside named memory.
fn from_baseline(
    evidence: &Evidence<'_>,
    baseline: &Baseline,
    oversized: &[Suspect],
) -> Option<Suspect> {
    let total = &baseline.all;
    let course = Course::of_total(total)?;
    let sites = evidence.summary.grown_sites.iter();
    let listed: u64 = sites.map(|site| site.alive.bytes.gain()).sum();
    let is_certain = match evidence.is_coarse() {
        true => {
            total.records >= COARSE_RECORDS && total.gain() >= COARSE_BYTES.max(total.start / 4)
        }
        false => course.jump_gap().is_none() || total.gain() >= MIB,
    };
    let site = match oversized {
        [] if listed >= total.gain() / 2 => return None,
        [only] => only.site,
        _ => None,
    };
    is_certain.then(|| Suspect::new(site, course))
}

/// The bytes of the caches that `phase` copies into ever larger blocks.
pub(super) fn bytes_of_growing_caches(evidence: &Evidence<'_>, phase: Phase) -> u64 {
    let sites = evidence.summary.grown_sites.iter();
    sites
        .filter(|growth| growth.site.position().phase == phase)
        .filter_map(Course::of_site)
        .filter(|course| course.is_one_block)
        .map(|course| course.bytes.now)
        .sum()
}

fn source(evidence: &Evidence<'_>, suspect: &Suspect) -> Option<String> {
    let site = suspect.site?;
    let stacks = || (evidence.summary.kept_stacks.rising.iter()).filter(|stack| stack.site == site);
    let piled_up = || evidence.heaviest_source(stacks(), |stack| stack.piled_up);
    let heaviest = (!suspect.course.is_one_block).then(piled_up).flatten();
    let heaviest = heaviest.or_else(|| evidence.heaviest_source(stacks(), |stack| stack.bytes));
    let of_scope = || evidence.places.scope_source(site.position().scope);
    heaviest.map(|(source, _)| source).or_else(of_scope)
}

/// `sum` has the bytes of all `sites`, and the place of the largest.
fn finding(evidence: &Evidence<'_>, sum: &Suspect, sites: &[Suspect]) -> Finding {
    let (course, source) = (&sum.course, source(evidence, sum));
    let rate = match course.jump_gap() {
        Some(gap) => format!("{} every {gap} steps", size(course.jump_of(sum.bytes))),
        None => format!("{} a step", size(sum.bytes_per_step)),
    };
    let place = match (sum.site, sites.len()) {
        (None, _) => String::new(),
        (Some(site), count) => {
            let place = evidence.place(site, source.as_deref());
            match sites[0].bytes * 10 >= sum.bytes * 9 {
                true => format!(", allocated {place}"),
                false => format!(", allocated in {count} places, most of all {place}"),
            }
        }
    };
    let (so_far, since) = (size(sum.bytes), course.dates.first.step.saturating_sub(1));
    let cures = Cures::of(evidence.framework);
    let (what, cure) = match (sum.site, course.is_one_block) {
        (Some(_), true) => (
            "A block is replaced by ever larger ones, which have added",
            "Give the cache or buffer a limit.".to_owned(),
        ),
        (Some(_), false) => (
            "The blocks stay alive, and have added",
            format!("Stop keeping them. {}", cures.detach),
        ),
        (None, _) => (
            "Highwater can't see the blocks, which have added",
            format!(
                "Look for what each step adds to a list or a sum. {}",
                cures.detach
            ),
        ),
    };
    build!(Finding {
        kind: FindingKind::Leak,
        bytes: sum.bytes,
        bytes_per_step: Some(sum.bytes_per_step),
        phase: sum.phase(),
        scope: (sum.site).and_then(|site| evidence.places.path(site.position().scope)),
        text: format!("Memory grows by {rate}{place}. {what} {so_far} since about step {since}."),
        cure: format!("{cure} {}", cures.name),
        source,
    })
}

fn note(evidence: &Evidence<'_>, sum: &Suspect) -> String {
    let source = source(evidence, sum);
    let place =
        (sum.site).map(|site| format!(" allocated {}", evidence.place(site, source.as_deref())));
    format!(
        "Memory{} grew by {} and levelled off at step {}, as a buffer does when it is full.",
        place.unwrap_or_default(),
        size(sum.bytes),
        sum.course.dates.last.step
    )
}
