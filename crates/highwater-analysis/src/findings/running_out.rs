//! Finds the one change that would have let a job run, and makes it the first fault.
//!
//! A slip whose cure is enough comes first. Otherwise the job is too large as it stands, and gets the
//! finding `batch` or `model_data` with the mildest changes that fit.

use super::evaluation_batch;
use super::promise::Verdict;
use super::run::{Run, total};
use crate::replay::Change;
use highwater_status::evidence::TraceKind;
use highwater_status::facts::Call;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Kind, Level, Origin, build};

/// Puts the cause at the head of `verdicts`.
pub(super) fn lead_with_cause(run: &Run<'_>, verdicts: &mut Vec<Verdict>) {
    use FindingKind::*;
    let Some(failure) = run.fatal_failure() else {
        return;
    };
    let held = failure.moment.allocated;
    let requested = failure.request.as_ref().map_or(0, |it| it.bytes);
    let capacity = run.room();
    // A step that fails early needs far more than the request that the cache had room for.
    let is_too_large = capacity
        .zip(run.replayed_peak())
        .is_some_and(|(room, need)| need > room);
    let rank = |it: &Verdict| match it.finding.kind {
        Neighbour | OutsideAllocator => Some(0),
        Leak if it.finding.bytes >= held / 10 => Some(0),
        Leak | NoGradient => None,
        _ if it.is_enough && it.finding.level == Level::Fault => Some(1),
        ResultsKept if it.is_enough => Some(1),
        OutlierStep => Some(2),
        Cache if !is_too_large => Some(3),
        // These cures change nothing in the training, and cost no time.
        OptimizerTemporaries | GradientCopies | GraphKept | UntrackedWeights if it.is_enough => {
            Some(4)
        }
        // No batch makes room for a block of a wrong shape.
        LargeBlock if capacity.is_some_and(|room| requested / 64 > room) => Some(5),
        _ => None,
    };
    let ranked = verdicts
        .iter()
        .enumerate()
        .filter_map(|(at, it)| Some((rank(it)?, at)));
    let known = ranked.min().map(|(_, at)| verdicts.remove(at));
    let planned = || {
        evaluation_batch::ran_out(run)
            .or_else(|| too_large(run))
            .or_else(|| no_plan(run))
    };
    let mut cause = known.or_else(|| planned().map(Verdict::from));
    if cause.is_some() {
        // A cache has gaps whenever a device is full, and closing them wouldn't be enough.
        verdicts.retain(|it| it.finding.kind != Cache);
    } else {
        let is_candidate =
            |it: &&Verdict| !matches!(it.finding.kind, NoGradient | Leak | UntrackedWeights);
        let candidates = verdicts.iter().enumerate().filter(|it| is_candidate(&it.1));
        let best = candidates.max_by_key(|(_, it)| (it.is_enough, it.finding.bytes));
        cause = best.map(|it| it.0).map(|at| verdicts.remove(at));
    }
    if let Some(mut cause) = cause {
        let is_vaguer = |it: &Verdict| it.finding.cure.starts_with(run.advice().split_batch);
        verdicts.retain(|it| !(matches!(cause.finding.kind, Batch | ModelData) && is_vaguer(it)));
        cause.finding.level = Level::Fault;
        verdicts.insert(0, cause);
    }
}

fn too_large(run: &Run<'_>) -> Option<Finding> {
    let plan = run.plan()?;
    let (replay, room) = (&plan.replay, plan.room?.bytes);
    let seen = replay.batch().ok();
    let [weights, gradients, state] = [Kind::Parameters, Kind::Gradients, Kind::Optimizer]
        .map(|it| replay.peak_of(|life| life.kind == Some(it)));
    let fixed = total([weights, gradients, state]);
    if seen.is_none() && fixed < room - room / 5 {
        // A smaller batch is likely to do, though no replay can tell which.
        return None;
    }
    let fits = |change: &Change<'_>| plan.fits(std::slice::from_ref(change)) == Ok(true);
    let largest = replay
        .smaller_batch(1)
        .filter(fits)
        .map(|it| plan.least(it, &[]));
    let mut changes = (largest.clone().map(|it| vec![it])).or_else(|| plan.smallest_fix(&[]))?;
    for change in &mut changes {
        if let Change::Checkpoint { count, .. } = change {
            *count = None;
        }
    }
    let cures: Option<Vec<_>> = changes.iter().map(|it| run.how_to(it)).collect();
    let need = run.replayed_peak()?;
    let peak = need - run.saving(&changes)?;
    let (kind, bytes, text) = match (largest, seen) {
        (None, _) if fixed > need / 2 => (
            FindingKind::ModelData,
            fixed,
            format!(
                "The weights ({}), their gradients ({}) and the optimizer's state ({}) take {}, and \
                 there is room for {}. A smaller batch alone doesn't help.",
                size(weights),
                size(gradients),
                size(state),
                size(fixed),
                size(room)
            ),
        ),
        (_, seen) => (
            FindingKind::Batch,
            need.saturating_sub(fixed),
            format!(
                "A step{} needs about {}, and there is room for {}.{}",
                seen.map_or(String::new(), |it| format!(" with a batch of {it}")),
                size(need),
                size(room),
                refused_tensor(run).unwrap_or_default()
            ),
        ),
    };
    let caveat = match replay.is_estimate() {
        true => " This is an estimate, since the step didn't finish.",
        false => "",
    };
    Some(build!(Finding {
        kind,
        bytes,
        source: run
            .line_of(Call::Forward)
            .filter(|_| kind == FindingKind::Batch),
        text,
        cure: format!(
            "{} The peak would be about {}.{caveat}",
            cures?.join(" "),
            size(peak)
        ),
    }))
}

/// Says what the refused block is, if it is a good part of the memory.
fn refused_tensor(run: &Run<'_>) -> Option<String> {
    let block = run.device.trace(TraceKind::Failed)?.refused?;
    let tensor = run.evidence.tensor(&block)?;
    let is_logits =
        tensor.shape.len() > 1 && tensor.shape.last().copied() == run.measured.facts.outputs;
    let what = if is_logits { "the logits, as " } else { "" };
    (block.bytes >= run.measured.peak / 10).then(|| format!(" It ran out on {what}{tensor}."))
}

/// Model data that fills the device where nothing can be replayed, as while a model is loaded.
fn no_plan(run: &Run<'_>) -> Option<Finding> {
    let failure = run.fatal_failure()?;
    let moment = &failure.moment;
    let loaded = moment
        .origins
        .filter(|_| moment.step.is_none() && moment.steps_before == 0);
    let bytes = total([
        moment.model.total(),
        loaded.map_or(0, |it| it[Origin::Setup]),
    ]);
    let requested = failure.request.as_ref().map_or(0, |it| it.bytes);
    (bytes > total([moment.allocated, requested]) / 4 * 3).then(|| {
        build!(Finding {
            kind: FindingKind::ModelData,
            bytes,
            text: format!(
                "{} takes {} by itself, so a smaller batch doesn't help.",
                if loaded.is_some() {
                    "What the job loads before its first step"
                } else {
                    "The model's data"
                },
                size(bytes)
            ),
            cure: run.advice().smaller_model.to_owned(),
        })
    })
}
