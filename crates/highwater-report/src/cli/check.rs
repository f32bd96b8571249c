//! `check`: holds one run to a budget, with no other run to compare it with.

use super::whole_run::{Rank, WholeRun};
use super::{output, size, soundness};
use anyhow::{Result, bail};
use highwater_analysis::ranks::RankSet;
use highwater_analysis::summary::{BLIND, Finding, Summary};
use highwater_analysis::words::text::{bytes, plain};
use highwater_status::{DeviceId, ExitReason, FindingKind};
use std::io::Write;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Budget {
    /// Fail if the run's peak is above this size, such as 20GiB
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_peak: Option<u64>,
    /// Fail on any fault, with `fault`, or on a kind of finding, such as `leak`. Repeat it, or
    /// separate kinds by commas
    #[arg(long, value_name = "KIND", value_parser = denial, value_delimiter = ',')]
    deny: Vec<Denial>,
}

#[derive(Clone, Copy)]
enum Denial {
    Fault,
    Kind(FindingKind),
}

fn denial(text: &str) -> Result<Denial, String> {
    let typed = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
    if ["fault", "faults"].contains(&typed.as_str()) {
        return Ok(Denial::Fault);
    }
    let kinds = || (FindingKind::ALL.iter().copied()).filter(|&kind| kind != FindingKind::Other);
    let kind = kinds().find(|kind| kind.as_str() == typed);
    kind.map(Denial::Kind).ok_or_else(|| {
        let names: Vec<_> = kinds().map(FindingKind::as_str).collect();
        format!(
            "the kinds are {}, and fault stands for any fault",
            names.join(", ")
        )
    })
}

/// The most ranks whose failures are spelled out.
const MAX_RANKS: usize = 8;

/// One line for each thing that was checked.
#[derive(Default)]
pub struct Verdict {
    failures: Vec<String>,
    /// Why something couldn't be checked.
    doubts: Vec<String>,
    passes: Vec<String>,
    notes: Vec<String>,
}

impl Verdict {
    pub fn is_over(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        let groups = [
            ("FAIL", &self.failures),
            ("Unknown", &self.doubts),
            ("PASS", &self.passes),
            ("Note", &self.notes),
        ];
        for (label, lines) in groups {
            lines
                .iter()
                .try_for_each(|line| output::labelled(out, label, line))?;
        }
        Ok(())
    }
}

/// Checks every rank of the run. It never passes for want of figures: a run that isn't over its
/// budget, and can't be judged in full, is an error.
pub fn judge(whole: &WholeRun, budget: &Budget) -> Result<Verdict> {
    let mut verdict = match &whole.ranks[..] {
        [only] => judge_rank(only, whole.device, budget),
        _ => judge_ranks(whole, budget),
    };
    verdict.doubts.extend(whole.gaps());
    if !verdict.is_over() && !verdict.doubts.is_empty() {
        bail!("{}: {}", whole.name, verdict.doubts.join("\n"));
    }
    verdict.notes.extend(whole.coverage());
    Ok(verdict)
}

/// Tells of the ranks that fail, of the worst one that can't be judged, and else of the highest.
fn judge_ranks(whole: &WholeRun, budget: &Budget) -> Verdict {
    let verdicts: Vec<_> = (whole.ranks.iter())
        .map(|rank| (&rank.run.summary, judge_rank(rank, whole.device, budget)))
        .collect();
    let tell = |lines: fn(&Verdict) -> &Vec<String>, most: usize, rest: &str| {
        let mut ranks = verdicts.iter().filter(|it| !lines(&it.1).is_empty());
        let mut told: Vec<_> = (ranks.by_ref().take(most))
            .flat_map(|(summary, verdict)| of_rank(summary, lines(verdict)))
            .collect();
        let others: RankSet = ranks.map(|(summary, _)| summary.rank).collect();
        told.extend((others.count() > 0).then(|| format!("{others}: {rest}")));
        told
    };
    let mut verdict = Verdict {
        failures: tell(|it| &it.failures, MAX_RANKS, "over the budget too"),
        doubts: tell(|it| &it.doubts, 1, "not judged either"),
        ..Verdict::default()
    };
    let highest = verdicts.iter().rev().max_by_key(|it| it.0.highest_bytes);
    if let Some((summary, highest)) = highest.filter(|_| !verdict.is_over()) {
        let all = format!("all {} ranks are within the budget", verdicts.len());
        verdict.passes = [all]
            .into_iter()
            .chain(of_rank(summary, &highest.passes))
            .collect();
        verdict.notes = of_rank(summary, &highest.notes).collect();
    }
    verdict
}

fn of_rank(summary: &Summary, lines: &[String]) -> impl Iterator<Item = String> {
    (lines.iter()).map(|line| format!("rank {}: {line}", summary.rank))
}

/// Checks the `chosen` device, or else all.
fn judge_rank(rank: &Rank, chosen: Option<DeviceId>, budget: &Budget) -> Verdict {
    let (run, summary) = (&rank.run, &rank.run.summary);
    let devices: Vec<_> = (run.devices().take(chosen.map_or(usize::MAX, |_| 1))).collect();
    // A budget for a GPU says nothing about the host's memory.
    let has_gpu = devices.iter().any(|summary| summary.is_on_gpu());
    let budgeted = || devices.iter().filter(|it| it.is_on_gpu() == has_gpu);
    let mut verdict = Verdict::default();
    match summary.bad_exit() {
        Some(exit) if exit.reason == ExitReason::OutOfMemory => {
            (verdict.failures).push(format!("the run ran out of memory{}", exit.at.suffix()));
        }
        _ => verdict.doubts.extend(why_incomplete(rank)),
    }
    let unmeasured = budgeted().find_map(|summary| why_unmeasured(summary));
    verdict
        .doubts
        .extend(unmeasured.or_else(|| soundness::why_unmeasured(run)));
    if let Some(limit) = budget.max_peak {
        budgeted().for_each(|summary| judge_peak(summary, limit, &mut verdict));
    }
    for &denial in &budget.deny {
        let is_denied = |finding: &&Finding| match denial {
            Denial::Fault => finding.is_fault(),
            Denial::Kind(kind) => finding.kind == kind,
        };
        let findings = devices.iter().flat_map(|summary| &summary.findings);
        let lines: Vec<_> = (findings.filter(is_denied))
            .map(|it| format!("{}: {}\nCure: {}", it.kind, it.sentence(), plain(&it.cure)))
            .collect();
        let unjudged = |kind| budgeted().find_map(|summary| summary.why_unjudged(kind));
        let (name, doubt, pass) = match denial {
            Denial::Kind(kind) => (
                kind.as_str(),
                unjudged(kind),
                format!("no finding of kind {kind}"),
            ),
            // Most faults show in a few steps, so a short run is judged, and is told what it lacks.
            Denial::Fault => match unjudged(FindingKind::Leak) {
                None => ("fault", None, "no fault was found".into()),
                Some(why) => (
                    "fault",
                    (!summary.tells_of_whole_run).then(|| why.clone()),
                    format!("no fault was found, but a leak can't be ruled out: {why}"),
                ),
            },
        };
        match doubt {
            _ if !lines.is_empty() => verdict.failures.extend(lines),
            Some(why) => (verdict.doubts).push(format!("--deny {name} can't be checked: {why}")),
            None => verdict.passes.push(pass),
        }
    }
    verdict.notes.extend_from_slice(&summary.notes);
    if summary.exit.is_none() && verdict.doubts.is_empty() {
        (verdict.notes).push(format!("The run's ending: {}.", run.ending()));
    }
    verdict
}

fn judge_peak(summary: &Summary, limit: u64, verdict: &mut Verdict) {
    let Some((peak, device)) = summary.peak.as_ref().zip(summary.device.as_ref()) else {
        return;
    };
    let (size, place, allowed) = (bytes(peak.bytes), peak.at.suffix(), bytes(limit));
    let higher = summary
        .observed()
        .and_then(|it| it.higher_step.zip(it.higher_bytes));
    let (highest, figure) = match higher {
        Some((step, held)) => (held, format!("at least {} in step {step}", bytes(held))),
        None => (peak.bytes, format!("{size}{place}")),
    };
    let subject = format!("the peak on {}, {figure},", device.name);
    verdict.notes.extend(summary.observation());
    match highest.saturating_sub(limit) {
        0 => verdict
            .passes
            .push(format!("{subject} is within {allowed}")),
        excess => (verdict.failures).push(format!("{subject} is {} over {allowed}", bytes(excess))),
    }
}

fn why_unmeasured(summary: &Summary) -> Option<String> {
    if summary.peak.is_none() {
        let on = (summary.device.as_ref()).map_or(String::new(), |it| format!(" on {}", it.name));
        return Some(format!(
            "it has no figures to check{on}: {}",
            summary.no_peak()
        ));
    }
    // A recording whose probe saw nothing has this note too, and gets a plainer sentence.
    let is_blind = summary.notes.iter().any(|note| note == BLIND);
    (is_blind && summary.highest_bytes != Some(0)).then(|| BLIND.into())
}

/// A trainer that is known to live is judged by what it has done so far.
fn why_incomplete(rank: &Rank) -> Option<String> {
    let summary = &rank.run.summary;
    let why = match &summary.exit {
        Some(_) => return soundness::why_ended_badly(&rank.run),
        None if rank.holds_lock() => return None,
        None if summary.cut_short => "it is cut short",
        None => "its status has no ending",
    };
    Some(format!("{why}. The trainer was killed, or still runs"))
}
