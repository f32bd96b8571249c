//! `results_kept`: an evaluation gathers the outputs of its batches.

use super::promise::Verdict;
use super::run::{FLOOR, Run, bytes_of};
use crate::replay::{Change, Life, Lives, NEVER, Span, Time};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Level, Origin, Phase, build};
use std::collections::{HashMap, HashSet};

const LEAST_BATCHES: usize = 3;
/// No pass without a graph holds so many blocks of one site.
const LEAST_OF_SITE: usize = 8;

/// The batches of a stretch's evaluation.
struct Batches {
    starts: Vec<Time>,
    /// The largest block that one batch needs.
    largest: f64,
    /// The sites at which the batches before the trace's start have left their results.
    piled_sites: HashSet<u32>,
}

impl Batches {
    /// A batch begins with the model's first layer or, if it has no scopes, with the phase.
    fn of(lives: &Lives, run: &Run<'_>) -> Option<Self> {
        let spans = || lives.spans.iter().filter(|it| it.phase == Phase::Eval);
        let first = spans().find_map(|it| it.scope);
        let nexts = spans().skip(1).map(|it| it.start).chain([NEVER]);
        let is_start = |&(span, next): &(&Span, Time)| {
            let has_lost_layers = lives.is_shortened && span.scope.is_none() && next > span.end;
            span.scope == first || has_lost_layers
        };
        let starts = spans().zip(nexts).filter(is_start);
        let mut starts: Vec<_> = starts.map(|(span, _)| span.start).collect();
        // Of a long evaluation only the end is traced, which may be less than one batch.
        let is_midway = lives.step.is_none()
            && run.measured.phases.contains_key(&Phase::Eval)
            && (run.device.traces.iter()).any(|it| it.is_partial && it.step.is_none());
        let mut counts = HashMap::<u32, usize>::new();
        if is_midway {
            let earlier = lives
                .lives
                .iter()
                .filter(|it| it.born == 0 && is_of_stretch(it));
            for block in earlier.filter_map(|it| it.block) {
                *counts.entry(block.site).or_default() += 1;
            }
            counts.retain(|_, count| *count >= LEAST_OF_SITE);
            starts.insert(0, 0);
        } else if starts.len() < LEAST_BATCHES {
            return None;
        }
        let is_of_one_batch = |it: &&Life| match it.scope {
            Some(_) => it.phase == Phase::Eval,
            None => !is_midway && (starts[0]..starts[1]).contains(&it.born),
        };
        let own = lives.lives.iter().filter(is_of_one_batch);
        Some(Self {
            largest: own.map(|it| it.bytes).fold(0.0, f64::max),
            piled_sites: counts.into_keys().collect(),
            starts,
        })
    }

    fn has_made(&self, life: &Life) -> bool {
        let is_since_start = life.born == 0 || life.born > self.starts[0];
        is_of_stretch(life) && is_since_start
    }

    /// Whether the block joins the outputs of several batches.
    fn is_joined(&self, life: &Life) -> bool {
        self.has_made(life) && life.bytes > 1.5 * self.largest
    }

    /// The end of the block's batch, if the block outlives the next batch too.
    fn overstays(&self, life: &Life) -> Option<Time> {
        let next = self
            .starts
            .partition_point(|&start| start < life.born.max(1));
        let stays = self.has_made(life) && life.freed > *self.starts.get(next + 1)?;
        stays.then(|| self.starts[next])
    }

    fn is_result(&self, life: &Life) -> bool {
        self.is_joined(life) || self.is_piled(life) || self.overstays(life).is_some()
    }

    fn is_piled(&self, life: &Life) -> bool {
        let is_at_site = life
            .block
            .is_some_and(|it| self.piled_sites.contains(&it.site));
        life.born == 0 && is_of_stretch(life) && is_at_site
    }
}

/// Whether a block is non-model data from since the last step. The refused block has no origin.
fn is_of_stretch(life: &Life) -> bool {
    let is_refused = life.origin == Origin::Unknown && life.born > 0 && life.block.is_some();
    life.kind.is_none() && (is_refused || matches!(life.origin, Origin::Eval | Origin::Other))
}

fn reduce(lives: &mut Lives, run: &Run<'_>) {
    if let Some(batches) = Batches::of(lives, run) {
        lives
            .lives
            .retain(|life| !batches.is_joined(life) && !batches.is_piled(life));
        for life in &mut lives.lives {
            life.freed = batches.overstays(life).unwrap_or(life.freed);
        }
    }
}

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    let piles = run.replay()?.stretches().iter().filter_map(|lives| {
        let batches = Batches::of(lives, run)?;
        Some((lives.peak_of(|it| batches.is_result(it)), lives, batches))
    });
    let (bytes, lives, batches) = piles.max_by_key(|it| it.0).filter(|it| it.0 >= FLOOR)?;
    let results = || lives.lives.iter().filter(|it| batches.is_result(it));
    // One large block is no pile.
    results().nth(1)?;
    let largest = results().max_by_key(|it| it.bytes as u64)?;
    let reduce = |lives: &mut Lives| reduce(lives, run);
    let outputs = lives
        .lives
        .iter()
        .filter(|it| it.phase == Phase::Eval && it.scope.is_some());
    let what = match batches.is_joined(largest) {
        true => outputs.max_by_key(|it| (it.bytes as u64, run.tensor(it).is_some())),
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
