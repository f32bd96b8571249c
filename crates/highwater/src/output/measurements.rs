//! Turns one device's numbers into the named values that the analysis reads.

use super::framework;
use super::moment::Namer;
use super::piles;
use super::places::Lookup;
use crate::accounting::books::Books;
use crate::accounting::fold::ByPhase;
use crate::accounting::fold::sites::SiteGrowth;
use crate::accounting::fold::stacks::{StackSums, sum_up};
use crate::accounting::history::History;
use crate::accounting::position::Site;
use crate::accounting::snapshot::FailureRecord;
use crate::accounting::summary::Summary;
use crate::source::built_in::BuiltIn;
use highwater_status::evidence::DeviceEvidence;
use highwater_status::measurements::{
    FailedMoment, ForwardEnds, GrowingSite, Measurements, PhaseVisit, SourceBytes,
};
use highwater_status::{DeviceStatus, Phase, build};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const ROUNDING: u64 = 1 << 20;

/// The device's evidence, without its traces. `status` is that of the same moment.
pub(super) fn measure(
    status: &DeviceStatus,
    summary: &Summary,
    books: &Books,
    lookup: &Lookup<'_>,
    is_main: bool,
    has_ended: bool,
) -> DeviceEvidence {
    let Summary { probe, history, .. } = summary;
    let namer = Namer {
        names: &books.names,
        places: lookup,
        row_limit: usize::MAX,
        has_scopes: is_main || !probe.is_slow,
        pinned: Vec::new(),
        described: summary.blocks.described.as_ref(),
    };
    let weights = books.weights.lock().on(status.device);
    let (origins, stacks) = (&summary.blocks.origins, sum_up(&summary.blocks.traced));
    let site = |growth: &SiteGrowth| growing_site(growth, stacks.get(&Some(growth.site)), &namer);
    let measurements = build!(Measurements {
        framework: framework::current(),
        facts: framework::facts(),
        holders: books.holders.lock().on(status.device),
        has_ended,
        is_coarse: probe.built_in == Some(BuiltIn::ResidentMemory) || probe.sees_whole_device,
        is_pool: probe.built_in == Some(BuiltIn::CudaPool),
        // A figure that varied with each sample would have the evidence written anew each time.
        room: (summary.room().or(summary.details.capacity)).map(|it| it - it % ROUNDING),
        outside_allocator: (status.card.and_then(|it| it.outside))
            .map(|it| it.next_multiple_of(ROUNDING)),
        peak: summary.lifetime_peak,
        peak_outside_steps: history.outside_peak,
        last_finished_step: history.last_finished,
        last_step: status.last_step.clone(),
        last_phases: status.phases.clone(),
        last_unscoped: status.unscoped.clone(),
        worst: summary.worst.as_ref().map(|worst| namer.moment(worst)),
        failure: summary.failure().map(|it| failed_moment(it, &namer)),
        phases: visits(&origins.phases),
        later_phases: visits(&origins.later_phases),
        step_peaks: history.step_peaks.sample.clone(),
        forward_ends: (probe.observation_point.is_some()).then(|| forward_ends(history)),
        baseline: origins.baseline.clone(),
        sites: summary.blocks.grown_sites.iter().map(site).collect(),
        setup_sources: by_source(stacks.get(&None), lookup),
        piles: piles::name(&summary.blocks, lookup),
        weights,
    });
    build!(DeviceEvidence {
        device: status.device,
        scopes: namer.tables(&summary.rows, &BTreeSet::new(), false).scopes,
        measurements,
    })
}

fn failed_moment(failure: &FailureRecord, namer: &Namer<'_>) -> FailedMoment {
    let snapshot = &failure.snapshot;
    let running = Site::new(snapshot.position, snapshot.step.is_some());
    let (site, stack) = (snapshot.refusal).map_or((running, None), |it| (it.site, it.stack));
    let tensor = snapshot.refusal.and_then(|it| it.description.tensor);
    build!(FailedMoment {
        reason: failure.reason,
        moment: namer.moment(snapshot),
        request: (failure.requested_bytes).map(|bytes| namer.block(bytes, site, stack, tensor)),
        reserved: failure.details.reserved,
        capacity: failure.details.capacity,
        free: failure.details.free,
        card: failure.card(),
    })
}

fn visits(phases: &ByPhase) -> BTreeMap<Phase, PhaseVisit> {
    let visit = |&phase: &Phase| {
        let visit = phases[phase as usize].as_ref()?;
        let visit = build!(PhaseVisit {
            peak: visit.peak.allocated,
            model: visit.peak.model,
            at_peak: visit.at_peak.origins,
            at_end: visit.at_end,
            origins_estimated: visit.at_peak.is_estimate,
            blocks: visit.at_peak.counts[phase as usize].into(),
        });
        Some((phase, visit))
    };
    Phase::ALL.iter().filter_map(visit).collect()
}

fn forward_ends(history: &History) -> ForwardEnds {
    let (highest, tags) = history.step_readings.highest_forward_end.clone().unzip();
    build!(ForwardEnds {
        sample: history.step_readings.forward_ends.sample.clone(),
        highest,
        tags: tags.unwrap_or_default().0,
    })
}

fn growing_site(growth: &SiteGrowth, stacks: Option<&StackSums>, namer: &Namer<'_>) -> GrowingSite {
    let position = growth.site.position();
    build!(GrowingSite {
        location: namer.names.locate(position),
        in_step: growth.site.is_in_step(),
        scope_source: (namer.names.get(position.scope)).and_then(|name| name.source.clone()),
        bytes: growth.bytes.clone(),
        old_bytes: growth.old_bytes.clone(),
        old_blocks: growth.old_blocks.clone(),
        blocks_per_rise: growth.last_rise.blocks,
        garbage: growth.garbage,
        is_refilled: growth.refills > growth.records.count / 2,
        sources: by_source(stacks, namer.places),
    })
}

/// Sums up stack traces by the user's code in them, largest first. Only the heaviest are resolved.
fn by_source(stacks: Option<&StackSums>, lookup: &Lookup<'_>) -> Vec<SourceBytes> {
    const RESOLVED: usize = 24;
    let mut stacks: Vec<_> = stacks.into_iter().flatten().collect();
    stacks.sort_by_key(|(_, stack)| Reverse(stack.bytes));
    let mut sums = BTreeMap::<Option<String>, SourceBytes>::new();
    for (rank, (&id, stack)) in stacks.into_iter().enumerate() {
        let source = (rank < RESOLVED).then(|| lookup.source(id)).flatten();
        let sum = (sums.entry(source.clone())).or_insert_with(|| build!(SourceBytes { source }));
        sum.bytes += stack.bytes;
        sum.piled_up += stack.piled_up;
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by_key(|sum| Reverse(sum.bytes));
    sums
}
