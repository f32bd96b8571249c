//! `leak`: memory outlives its step and piles up, with no bound or with no use.

mod bounded;
pub(super) mod holders;
mod models;
mod saving;
mod suspects;

use super::piles;
use super::run::{MIB, Run, place, scope_of, total};
use crate::growth::{Course, Growth};
use crate::replay::{Life, NEVER};
use crate::words::holders as words;
use highwater_status::holder::{Held, Holding};
use highwater_status::measurements::{GrowingSite, SourceBytes};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};
use saving::LetGo;
use std::cmp::Reverse;
use suspects::Suspect;

/// Less than this is a list of losses as numbers, or a log.
const LEAST_BYTES: u64 = 16 << 10;
const LEAST_PER_STEP: u64 = 256;
/// Resident memory also grows while the allocator's free lists fill, and a whole device's with its
/// other users. There a leak needs so many steps and bytes, and a quarter more than at its start.
pub(super) const COARSE_STEPS: u64 = 30;
const COARSE_BYTES: u64 = 64 * MIB;

/// One finding for each holder that leaks, or else for each phase, and notes on what is no fault.
pub(super) fn find(run: &Run<'_>) -> (Vec<Finding>, Vec<String>) {
    let Some(baseline) = &run.measured.baseline else {
        return Default::default();
    };
    let mut suspects = suspects::find(run, baseline);
    for suspect in &mut suspects {
        suspect.holding = holders::of_suspect(run, suspect);
    }
    // Graphs keep blocks of every phase.
    let has_stray_graphs = suspects
        .iter()
        .any(|it| it.holding.is_none() && it.is_of_graphs());
    let group = |it: &Suspect| {
        let phase = it
            .phase()
            .filter(|_| it.holding.is_none() && !has_stray_graphs);
        let holding = it.holding.map(std::ptr::from_ref);
        (it.growth.course == Course::Rising, holding, phase)
    };
    suspects.sort_by_key(|suspect| (group(suspect), Reverse(suspect.growth.gain)));
    let (mut findings, mut notes) = (Vec::new(), Vec::new());
    let mut told = Vec::new();
    let garbage = bounded::garbage(run);
    let is_garbage = |phase| garbage.as_ref().is_some_and(|it| it.phase == phase);
    let mut graphs = bounded::graphs(run).filter(|it| !is_garbage(it.phase));
    for sites in suspects.chunk_by(|a, b| group(a) == group(b)) {
        let mut sum = sites[0];
        sum.growth.gain = total(sites.iter().map(|site| site.growth.gain));
        sum.growth.per_step = total(sites.iter().map(|site| site.growth.per_step));
        if sum.growth.gain < LEAST_BYTES || sum.growth.per_step < LEAST_PER_STEP {
            continue;
        }
        let holds = |pile: &Finding| pile.phase == sum.phase() && pile.bytes >= sum.growth.gain / 2;
        match excuse(run, &sum) {
            _ if garbage.as_ref().is_some_and(holds) => {}
            Some(_) if graphs.as_ref().is_some_and(holds) => {}
            Some(note) => {
                told.extend(
                    sum.holding
                        .filter(|it| holders::is_plain(it))
                        .map(|it| it.holder.clone()),
                );
                notes.push(note);
            }
            None => {
                let has_holder = |it: &Finding| {
                    sum.holding
                        .is_some_and(|own| it.holder.as_ref() == Some(&own.holder))
                };
                graphs.take_if(|it| {
                    has_holder(it) || it.phase == sum.phase() && sum.growth.gain >= it.bytes / 2
                });
                findings.push(finding(run, &sum, sites));
            }
        }
    }
    let models = models::find(run, baseline, &mut notes);
    findings.extend([garbage, graphs, models].into_iter().flatten());
    told.extend(findings.iter().filter_map(|it| it.holder.clone()));
    let others = (run.measured.holders.iter()).filter(|it| !told.contains(&it.holder));
    for verdict in others.filter_map(|it| holders::judge(run, it)) {
        match verdict {
            Ok(finding) => findings.push(finding),
            Err(note) => notes.push(note),
        }
    }
    (findings, notes)
}

/// A note in place of a finding, if some growth is no fault.
fn excuse(run: &Run<'_>, sum: &Suspect) -> Option<String> {
    let filling =
        (sum.holding).and_then(|it| holders::filling(run, it, it.bytes + it.object_bytes));
    let subject = match sum.holding {
        Some(holding) => words::subject(holding),
        None => place_of(sum).map_or("Memory".to_owned(), |it| format!("Memory allocated {it}")),
    };
    let note = |reason| format!("{subject} grew by {} {reason}.", size(sum.growth.gain));
    filling.or_else(|| reason_for(run, sum).map(note))
}

/// Why some growth is no fault, as the end of a sentence.
fn reason_for(run: &Run<'_>, sum: &Suspect) -> Option<String> {
    let Growth {
        gain, last, course, ..
    } = sum.growth;
    let is_in_model = [Some(Phase::Forward), Some(Phase::Eval)].contains(&sum.phase());
    match course {
        Course::LevelledOff => Some(format!(
            "and levelled off at step {last}, as a buffer does when it is full"
        )),
        Course::Slowing => {
            Some("and grows ever more slowly, as a cache does while it fills".into())
        }
        Course::Rising if sum.holding.is_some_and(|it| !holders::is_plain(it)) => None,
        Course::Rising if sum.holding.is_some() && gain < run.measured.peak / 50 => {
            Some("and still grows, but is under 2% of the peak".into())
        }
        Course::Rising if !run.is_inference() => None,
        Course::Rising if sum.is_copied && is_in_model => {
            Some("in ever larger blocks, as a KV cache does during generation".into())
        }
        Course::Rising => (gain < room_for_results(run, gain)).then(|| {
            "and still grows, as the results of inference do when they are collected".into()
        }),
    }
}

/// Inference is meant to collect its results. They matter once they have doubled the peak, or are
/// several times what a step needs for itself.
fn room_for_results(run: &Run<'_>, gain: u64) -> u64 {
    let needs = (run.measured.step_peaks.iter()).map(|step| step.peak.saturating_sub(step.base));
    let of_steps = needs.max().map_or(u64::MAX, |most| most.saturating_mul(4));
    of_steps.min(run.measured.peak.saturating_sub(gain))
}

/// The bytes of the caches that `phase` copies into ever larger blocks.
pub(super) fn bytes_of_growing_caches(run: &Run<'_>, phase: Phase) -> u64 {
    let now = run.measured.baseline.as_ref().map_or(0, |it| it.step);
    let is_cache = |site: &&GrowingSite| {
        site.location.phase == phase
            && !site.is_refilled
            && Suspect::of_site(site, now).is_some_and(|it| it.is_copied)
    };
    total((run.measured.sites.iter().filter(is_cache)).map(|site| site.bytes.now()))
}

/// The code that allocated most of what has piled up, or else the line that opens the scope.
fn source(site: &GrowingSite, is_copied: bool) -> Option<String> {
    let heaviest = |weigh: fn(&SourceBytes) -> u64| {
        let known = (site.sources.iter()).filter(|it| it.source.is_some() && weigh(it) > 0);
        known.max_by_key(|it| weigh(it))?.source.clone()
    };
    let piled_up = heaviest(|it| it.piled_up).filter(|_| !is_copied);
    (piled_up.or_else(|| heaviest(|it| it.bytes))).or_else(|| site.scope_source.clone())
}

fn place_of_site(site: &GrowingSite, source: Option<&str>) -> String {
    place(&site.location, site.in_step, "between steps", source)
}

fn place_of(suspect: &Suspect) -> Option<String> {
    let site = suspect.site?;
    let source = source(site, suspect.is_copied);
    Some(place_of_site(site, source.as_deref()))
}

/// Says how fast bytes grow: `4.00 KiB a step`, or `8.00 MiB every 100 steps`. `more` follows the size.
fn pace(growth: &Growth, more: &str) -> String {
    match growth.jump_gap {
        Some(gap) => format!(
            "{}{more} every {gap} steps",
            size(growth.gain / growth.rises)
        ),
        None => format!("{}{more} a step", size(growth.per_step)),
    }
}

/// `sum` has the bytes of all `sites`, and the place of the largest.
fn finding(run: &Run<'_>, sum: &Suspect, sites: &[Suspect]) -> Finding {
    let mut growth = sum.growth;
    growth.jump_gap.take_if(|_| sum.is_copied);
    let place = place_of(sum).map(|place| match growth.gain - sites[0].growth.gain {
        rest if rest <= growth.gain / 10 => format!("allocated {place}"),
        _ => format!("allocated in {} places, most of all {place}", sites.len()),
    });
    let so_far = format!(
        "{} since about step {}",
        size(growth.gain),
        growth.first.saturating_sub(1)
    );
    let mut finding = build!(Finding {
        kind: FindingKind::Leak,
        bytes: growth.gain,
        bytes_per_step: Some(growth.per_step),
        phase: sum.phase(),
        scope: sum.site.and_then(|site| scope_of(&site.location)),
        source: sum.site.and_then(|site| source(site, sum.is_copied)),
    });
    let grown = Vec::from_iter(sites.iter().filter_map(|it| it.site));
    let has_no_site = grown.len() < sites.len();
    // A pass that fails is tried again in the same step, by when the cure has freed it.
    let is_of_errors = sum.holding.is_some_and(|it| it.held == Held::Traceback);
    let is_failed = |it: &Life| is_of_errors && it.phase == Phase::Forward && it.freed == NEVER;
    let is_kept = |it: &Life| match has_no_site {
        true => it.origin == Origin::Earlier && it.kind.is_none(),
        // The cure of a growing copy is a limit, which only the user can choose.
        false => !sum.is_copied && saving::is_old_at(run, it, &grown),
    };
    let let_go = LetGo {
        is_kept: &|it| is_kept(it) || (it.kind.is_none() && is_failed(it)),
        stays: sum.holding.map_or(0.0, holders::share_that_stays),
        most: &|all| match has_no_site {
            true => growth.gain as f64,
            false => all,
        },
    };
    match sum.holding {
        Some(holding) => {
            let place = match sites.iter().all(Suspect::is_of_graphs) {
                true => Some("that of the graphs' nodes, on the host".to_owned()),
                false => place,
            };
            finding.text = text_with_holder(holding, &pace(&growth, " more"), &so_far, place);
            holders::explain(run, &mut finding, holding, &let_go);
        }
        None => {
            let (what, cure) = without_holder(run, sum, sites);
            let place = place.map(|place| format!(", {place}")).unwrap_or_default();
            finding.text = format!(
                "Memory grows by {}{place}. {what} {so_far}.",
                pace(&growth, "")
            );
            finding.cure = format!("{cure} {}", run.cures().name);
            piles::add_holder(run, &mut finding);
            // No replay can free blocks that aren't known, or guess the limit that the user chooses.
            if sum.site.is_some() && !piles::is_plain_data(run, &finding) {
                saving::promise(run, &mut finding, &let_go, |_| {});
            }
        }
    }
    finding
}

fn text_with_holder(holding: &Holding, pace: &str, so_far: &str, place: Option<String>) -> String {
    let place = place.map(|it| format!(" The memory is {it}."));
    format!(
        "{} keeps {pace}, and has added {so_far}.{}{}",
        words::subject(holding),
        words::reasons(holding),
        place.unwrap_or_default()
    )
}

/// The start of a sentence about the blocks, and their cure.
fn without_holder(run: &Run<'_>, sum: &Suspect, sites: &[Suspect]) -> (&'static str, String) {
    let cures = run.cures();
    let has_gradients = sites.iter().any(|it| it.phase() == Some(Phase::Backward));
    if has_gradients && sites.iter().any(Suspect::is_of_graphs) {
        let what = "Gradients stay alive together with autograd graphs, and have added";
        return (what, cures.graph_of_gradient.to_owned());
    }
    match (sum.site, sum.is_copied) {
        (Some(_), true) => (
            "A block is replaced by ever larger ones, which have added",
            cures.bound.to_owned(),
        ),
        // A pass that builds no graph is evaluation, where the adapter can tell.
        (Some(_), false) if run.is_inference() && sum.phase() == Some(Phase::Forward) => (
            "No backward pass runs, and the blocks stay alive. They have added",
            cures.evaluate.to_owned(),
        ),
        (Some(_), false) => (
            "The blocks stay alive, and have added",
            format!("{} {}", cures.stop_keeping, cures.detach),
        ),
        (None, _) => (
            "Highwater can't see the blocks, which have added",
            format!("{} {}", cures.look_for_leak, cures.detach),
        ),
    }
}
