//! The rules that lead from one device's evidence to causes and cures, one file for each.
//!
//! A wrong accusation is worse than none, so each rule is tested beside a healthy run that looks
//! like its fault. A file can claim any figure, so the rules' arithmetic saturates.

mod activations;
mod cache;
mod graph_kept;
mod large_block;
mod leak;
mod neighbour;
mod no_gradient;
mod optimizer_temporaries;
mod other_memory;
mod outlier_step;
mod outside_allocator;
mod run;
mod untracked_weights;
mod unused_gradients;

use crate::growth::STEADY_RISES;
use crate::words::text::count;
use highwater_status::evidence::{DeviceEvidence, Evidence};
use highwater_status::other_memory::Memory;
use highwater_status::{Finding, FindingKind, Level};
use run::Run;
use std::cmp::Reverse;

const RULES: [fn(&Run<'_>) -> Option<Finding>; 12] = [
    neighbour::find,
    outside_allocator::find,
    cache::find,
    outlier_step::find,
    graph_kept::in_optimizer,
    graph_kept::in_evaluation,
    unused_gradients::find,
    optimizer_temporaries::find,
    untracked_weights::find,
    activations::find,
    large_block::find,
    no_gradient::find,
];

/// A run of fewer steps can have no outlier.
pub(crate) const STEPS_TO_JUDGE_OUTLIERS: u64 = outlier_step::LEAST_STEPS as u64 + 1;

/// How many steps the leak rule needs to find steady growth. A coarse probe reads more than tensors.
pub(crate) fn steps_to_judge_growth(is_coarse: bool) -> u64 {
    let rises = if is_coarse {
        leak::COARSE_STEPS
    } else {
        STEADY_RISES
    };
    // The first step warms up, a block is old one step later, and a span ends with a step too.
    rises + 3
}

/// One device's findings with the faults first, and the notes that accuse nothing. Of `evidence`,
/// only the tables are read.
pub fn find(evidence: &Evidence, device: &DeviceEvidence) -> (Vec<Finding>, Vec<String>) {
    let run = Run::new(evidence, device);
    let (mut findings, mut notes) = leak::find(&run);
    other_memory::add_leaks(&run, &mut findings, &mut notes);
    if device.blocks_omitted > 0 {
        notes.push(format!(
            "The trainer had no room to follow {}. Totals are exact, but that memory has no \
             origin, scope or line, and no finding names it.",
            count(device.blocks_omitted, "block")
        ));
    }
    let mut others: Vec<Finding> = RULES.iter().filter_map(|rule| rule(&run)).collect();
    // A block that has leaked needs the leak's cure, and no other.
    let has_leaked = |block: &Finding| {
        let is_same_place =
            |leak: &Finding| (leak.phase, &leak.source) == (block.phase, &block.source);
        block.kind == FindingKind::LargeBlock
            && block.source.is_some()
            && findings.iter().any(is_same_place)
    };
    others.retain(|finding| !has_leaked(finding));
    let leaks_outside = findings.iter().any(|it| it.memory == Some(Memory::Outside));
    others.retain(|finding| !(leaks_outside && finding.kind == FindingKind::OutsideAllocator));
    if leaks_outside && run.out_of_memory().is_some() {
        // That leak has filled the card, so neither the request nor the cache is at fault.
        others.retain(|it| !matches!(it.kind, FindingKind::Cache | FindingKind::LargeBlock));
    }
    findings.append(&mut others);
    (findings.iter_mut()).for_each(|finding| finding.level = finding.level());
    findings.sort_by_key(|finding| (finding.level, Reverse(finding.bytes)));
    // Something has made such a job run out, if only its largest need.
    let cause = (findings.iter_mut()).find(|it| it.kind != FindingKind::NoGradient);
    if let Some(cause) = cause.filter(|_| run.fatal_failure().is_some()) {
        cause.level = Level::Fault;
    }
    (findings, notes)
}
