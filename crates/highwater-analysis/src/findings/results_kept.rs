//! `results_kept`: an evaluation gathers the outputs of its batches.

use super::promise::Verdict;
use super::run::{FLOOR, Run, bytes_of};
use crate::replay::{Change, Life, Lives, NEVER, Time};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Level, Origin, Phase, build};

const LEAST_BATCHES: usize = 3;

/// The batches of a stretch's evaluation.
struct Batches {
    starts: Vec<Time>,
    /// The largest block that one batch needs.
    largest: f64,
}

impl Batches {
    /// A batch begins with the model's first layer or, if it has no scopes, with the phase.
    fn of(lives: &Lives) -> Option<Self> {
        let spans = || lives.spans.iter().filter(|it| it.phase == Phase::Eval);
        let first = spans().find_map(|it| it.scope);
        let starts = spans().filter(|it| it.scope == first).map(|it| it.start);
        let starts: Vec<_> = starts.collect();
        let first_batch = *starts.first()?..*starts.get(1)?;
        let is_of_model = |it: &&Life| it.phase == Phase::Eval && it.scope.is_some();
        // A trace that begins in the middle has the results of the earlier batches at its start.
        let is_midway = lives
            .lives
            .iter()
            .any(|it| it.born == 0 && it.origin == Origin::Eval);
        let own = (lives.lives.iter())
            .filter(|it| is_of_model(it) || !is_midway && first_batch.contains(&it.born));
        let largest = own.map(|it| it.bytes).fold(0.0, f64::max);
        (starts.len() >= LEAST_BATCHES).then_some(Self { starts, largest })
    }

    fn has_made(&self, life: &Life) -> bool {
        let is_since_start = life.born == 0 || life.born > self.starts[0];
        // The refused block has no origin.
        let is_refused = life.origin == Origin::Unknown && life.born > 0 && life.block.is_some();
        let is_result = is_refused || matches!(life.origin, Origin::Eval | Origin::Other);
        life.kind.is_none() && is_result && is_since_start
    }

    /// Whether the block joins the outputs of several batches.
    fn is_joined(&self, life: &Life) -> bool {
        self.has_made(life) && life.bytes > 1.5 * self.largest
    }

    /// The end of the block's batch, if the block outlives the next batch too.
    fn overstays(&self, life: &Life) -> Option<Time> {
        let next = self.starts.partition_point(|&start| start < life.born);
        let stays = self.has_made(life) && life.freed > *self.starts.get(next + 1)?;
        stays.then(|| self.starts[next])
    }

    fn is_result(&self, life: &Life) -> bool {
        self.is_joined(life) || self.overstays(life).is_some()
    }
}

fn reduce(lives: &mut Lives) {
    if let Some(batches) = Batches::of(lives) {
        lives.lives.retain(|life| !batches.is_joined(life));
        for life in &mut lives.lives {
            life.freed = batches.overstays(life).unwrap_or(life.freed);
        }
    }
}

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    let piles = run.replay()?.stretches().iter().filter_map(|lives| {
        let batches = Batches::of(lives)?;
        Some((lives.peak_of(|it| batches.is_result(it)), lives, batches))
    });
    let (bytes, lives, batches) = piles.max_by_key(|it| it.0).filter(|it| it.0 >= FLOOR)?;
    let results = || lives.lives.iter().filter(|it| batches.is_result(it));
    // One large block is no pile.
    results().nth(1)?;
    let largest = results().max_by_key(|it| it.bytes as u64)?;
    let first_batch = batches.starts[0]..batches.starts[1];
    let mut outputs = lives
        .lives
        .iter()
        .filter(|it| first_batch.contains(&it.born));
    let what = match batches.is_joined(largest) {
        true => outputs.rfind(|it| it.scope.is_some()),
        false => Some(largest),
    };
    let what = what.and_then(|it| run.tensor(it));
    let what = what.map_or(String::new(), |it| format!(", such as {it}"));
    let copies = match batches.is_joined(largest) {
        true => ", with the copy that joins them",
        false => "",
    };
    // A rollout is gathered in the same way, but the steps that follow need it.
    let stays = bytes_of(lives, |it| batches.is_result(it) && it.freed == NEVER);
    let worst = run.measured.worst.as_ref().map(|it| it.steps_before);
    let is_last = run.measured.has_ended && worst > run.measured.last_finished_step;
    let is_needed = stays > bytes / 4 && run.fatal_failure().is_none() && !is_last;
    let has_doubled = run.saving(&[Change::Edit(&reduce)])? >= run.replayed_peak()? / 2;
    let finding = build!(Finding {
        kind: FindingKind::ResultsKept,
        level: if has_doubled && !is_needed {
            Level::Fault
        } else {
            Level::Option
        },
        bytes,
        phase: Some(Phase::Eval),
        source: run.source(largest),
        text: format!(
            "An evaluation gathers the outputs of all its batches{what}. They take {}{copies}.",
            size(bytes)
        ),
        cure: run.advice().reduce_results.to_owned(),
    });
    run.promise(finding, &[Change::Edit(&reduce)])
}
