//! Matches memory with the holders that the adapter has found, and finds the faults that only what a
//! holder holds can tell.

use super::super::graph_kept;
use super::super::run::{FLOOR, Run, place, scope_of, total};
use super::saving::{self, LetGo};
use super::suspects::Suspect;
use crate::words::holders::{self as words, keeps_graphs, keeps_slices};
use highwater_status::facts::Call;
use highwater_status::holder::{Held, HeldPart, Holding, Keeper};
use highwater_status::measurements::GrowingSite;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};

/// A loop's variables and a GAN's graphs may keep the blocks of fewer steps.
const LEAST_STEPS: u64 = 4;

/// The bytes of a holding's parts that `is_counted` picks.
pub(super) fn bytes_in(holding: &Holding, is_counted: impl Fn(&HeldPart) -> bool) -> u64 {
    let parts = holding.parts.iter().filter(|part| is_counted(part));
    total(parts.map(|part| part.bytes))
}

/// The holding that has most bytes in the parts that `is_counted` picks. Models are left out.
fn largest<'a>(run: &Run<'a>, is_counted: impl Fn(&HeldPart) -> bool) -> Option<&'a Holding> {
    let holdings = (run.measured.holders.iter()).filter(|it| !it.held.is_of_models());
    let sized = holdings.map(|it| (bytes_in(it, &is_counted), it));
    let (_, holding) = sized.filter(|it| it.0 > 0).max_by_key(|it| it.0)?;
    Some(holding)
}

/// The holding whose objects grow fastest, if that is a fair part of `per_step`. An object's native
/// memory can't always be seen.
pub(in crate::findings) fn of_objects<'a>(run: &Run<'a>, per_step: u64) -> Option<&'a Holding> {
    let holdings = run.measured.holders.iter();
    (holdings.max_by_key(|it| it.objects_per_step)).filter(|it| it.objects_per_step > per_step / 32)
}

/// The holding that keeps the graphs of most steps.
pub(in crate::findings) fn of_graphs<'a>(run: &Run<'a>) -> Option<&'a Holding> {
    let most = run.measured.holders.iter().max_by_key(|it| it.graphs);
    most.filter(|it| it.graphs >= LEAST_STEPS)
}

/// The holder of what a site has gained.
pub(super) fn of_suspect<'a>(run: &Run<'a>, suspect: &Suspect<'_>) -> Option<&'a Holding> {
    let Some(site) = suspect.site else {
        // The blocks may be spread over many sites, or be in no table.
        let spread = largest(run, |part| part.origin == Origin::Earlier);
        return (spread.filter(|it| it.bytes >= suspect.growth.gain / 4))
            .or_else(|| of_objects(run, suspect.growth.per_step));
    };
    let most_graphs = of_graphs(run);
    if suspect.is_of_graphs() {
        return most_graphs;
    }
    let is_gain = |part: &HeldPart| match suspect.is_copied {
        true => part.origin != Origin::Setup && part.bytes >= suspect.growth.per_step,
        false => part.origin == Origin::Earlier && part.blocks > 1,
    };
    let is_in_phase = |part: &HeldPart| {
        is_gain(part) && part.location.phase == suspect.phase().unwrap_or_default()
    };
    let is_at_site =
        |part: &HeldPart| (&part.location, part.in_step) == (&site.location, site.in_step);
    // A graph has blocks of more sites than a holding lists, or than a search has time for.
    largest(run, |part| is_gain(part) && is_at_site(part))
        .or_else(|| {
            largest(run, is_in_phase).filter(|it| keeps_graphs(it) || it.held == Held::Traceback)
        })
        .or(most_graphs.filter(|it| it.in_graphs > 0 && site.location.phase == Phase::Forward))
}

/// Whether all that it holds is wanted, for all that can be told.
pub(in crate::findings) fn is_plain(it: &Holding) -> bool {
    let is_variable = matches!(
        it.keeper,
        Keeper::Variable | Keeper::Cache | Keeper::EndlessIterator
    );
    is_variable && it.held == Held::Data && !keeps_graphs(it) && !keeps_slices(it)
}

/// A note for a buffer that has a limit, unless the job has run out before it was full.
pub(in crate::findings) fn filling(run: &Run<'_>, it: &Holding, bytes: u64) -> Option<String> {
    let (items, limit) = it.items.zip(it.limit).filter(|_| is_plain(it))?;
    let full = (bytes as f64 * limit as f64 / items.max(1) as f64) as u64;
    run.fatal_failure().is_none().then(|| {
        format!(
            "{} fills up to its limit of {limit} items, which take about {}.",
            words::subject(it),
            size(full)
        )
    })
}

/// Gives a finding its holder, the cure that fits, and what that cure saves.
pub(super) fn explain(run: &Run<'_>, finding: &mut Finding, it: &Holding, let_go: &LetGo<'_>) {
    // A backward pass frees what a graph has saved.
    let is_unused = run.line_of(Call::UnusedGraph).is_some();
    let goes_backward = run.is_training()
        && finding.phase != Some(Phase::Eval)
        && !(is_unused && it.in_graphs > it.bytes / 2);
    finding.holder = Some(it.holder.clone());
    finding.cure = words::cure(it, goes_backward);
    let phase = finding
        .phase
        .filter(|&it| it == Phase::Eval)
        .unwrap_or(Phase::Forward);
    saving::promise(run, finding, let_go, |lives| {
        if keeps_graphs(it) && !goes_backward {
            graph_kept::build_no_unused_graphs(lives, phase);
        }
    });
}

/// What stays of `it` after its cure, as a share of all.
pub(super) fn share_that_stays(it: &Holding) -> f64 {
    match words::may_keep_items(it) {
        true => it.needed as f64 / it.bytes.max(1) as f64,
        false => 0.0,
    }
}

/// A fault for what a holder keeps although it doesn't grow, or else a note if it is large.
pub(super) fn judge(run: &Run<'_>, it: &Holding) -> Option<Result<Finding, String>> {
    let is_counted = |part: &HeldPart| match it.held {
        Held::Checkpoint => true,
        Held::Traceback => part.origin != Origin::Setup,
        _ => part.origin == Origin::Earlier,
    };
    let largest = it.parts.iter().find(|part| is_counted(part))?;
    let others = bytes_in(it, |part| !is_counted(part));
    let (bytes, peak) = (it.bytes.saturating_sub(others), run.measured.peak);
    if it.held.is_of_models() || bytes < (FLOOR / 4).max(peak / 20) {
        return None;
    }
    let has_weights = (run.measured.baseline.as_ref()).is_some_and(|it| it.parameters.high() > 0);
    let (is_fault, what) = match it.held {
        // Loading to the host is what keeps a checkpoint off a GPU.
        Held::Checkpoint => (has_weights, "of a checkpoint that was loaded"),
        Held::Traceback => (true, "of a failed pass"),
        _ if keeps_graphs(it) => (it.graphs >= LEAST_STEPS, "from earlier steps"),
        _ => {
            let is_unwanted = keeps_slices(it) || it.keeper == Keeper::Cycle;
            (
                is_unwanted && largest.blocks >= LEAST_STEPS,
                "from earlier steps",
            )
        }
    };
    let text = format!("{} keeps {} {what}.", words::subject(it), size(bytes));
    if !is_fault {
        // A loop's variable keeps an old block too, but its site makes a new one in each step.
        let has_stayed = |site: &GrowingSite| {
            let is_idle = site.bytes.now() == site.old_bytes.now();
            site.location == largest.location && is_idle && site.bytes.now() >= largest.bytes / 2
        };
        let is_old = it.held == Held::Checkpoint
            || largest.blocks >= LEAST_STEPS
            || run.measured.sites.iter().any(has_stayed);
        return (is_old && bytes >= FLOOR.max(peak / 10)).then_some(Err(text));
    }
    let origin = match it.held {
        Held::Checkpoint => String::new(),
        _ => format!(
            " The largest part is allocated {}.",
            place(&largest.location, largest.in_step, "between steps", None)
        ),
    };
    let mut finding = build!(Finding {
        kind: FindingKind::Leak,
        bytes,
        phase: Some(largest.location.phase),
        scope: scope_of(&largest.location),
        text: format!("{text}{}{origin}", words::reasons(it)),
    });
    let later_origin = match largest.origin {
        Origin::Setup => Origin::Setup,
        _ => Origin::Earlier,
    };
    let let_go = LetGo {
        is_kept: &|life| life.born == 0 && life.kind.is_none() && life.origin == later_origin,
        stays: 0.0,
        most: &|_| bytes as f64 * (1.0 - share_that_stays(it)),
    };
    explain(run, &mut finding, it, &let_go);
    Some(Ok(finding))
}

/// Names the holder in a finding of another rule, if one keeps a good part of its memory.
pub(in crate::findings) fn add_holder(run: &Run<'_>, finding: &mut Finding) {
    let is_counted = |part: &HeldPart| match finding.kind {
        FindingKind::UntrackedWeights => part.origin == Origin::Setup,
        // The search has run between two calls of a model, and these blocks were new then.
        FindingKind::GraphKept | FindingKind::ResultsKept => {
            !matches!(part.origin, Origin::Setup | Origin::Earlier)
        }
        _ => false,
    };
    let is_enough = |it: &&Holding| bytes_in(it, is_counted) >= finding.bytes / 8;
    let fits = |it: &&Holding| finding.kind != FindingKind::GraphKept || keeps_graphs(it);
    if let Some(it) = largest(run, is_counted).filter(is_enough).filter(fits) {
        finding.text += &format!(" {} keeps that memory.", words::subject(it));
        finding.holder = Some(it.holder.clone());
    }
}
