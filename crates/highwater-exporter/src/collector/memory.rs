//! Each trainer's memory: now, in its last step and at its worst moment, with its findings.

use crate::families::{Families, Family};
use crate::metrics::*;
use crate::trainers::Trainers;
use highwater_status::other_memory::{Memory, graph_pools};
use highwater_status::{
    DeviceId, FindingKind, Level, Location, ModelBytes, Origin, OriginBytes, Phase, PhasePeak,
    Status,
};
use std::collections::BTreeMap;

pub fn collect(out: &mut Families, trainers: &Trainers) {
    let live = trainers.served();
    // Many trainers die before their first scrape, so the causes of a death stay with its exit.
    let live_and_died: Vec<&Status> = live.iter().copied().chain(trainers.died()).collect();
    now(out, &live);
    worst_moment(out, &live);
    last_step(out, &live);
    findings(out, &live_and_died);
    out.devices(&OOM, &live, |f, d| f.add(&[], d.ooms));
    out.devices(&LAST_OOM_TIMESTAMP, &live, |f, d| {
        if let Some(oom) = &d.last_oom {
            f.add(&place(&oom.location), oom.at);
        }
    });
    out.devices(&LAST_OOM_REQUESTED, &live_and_died, |f, d| {
        f.add(&[], d.last_oom.as_ref().and_then(|oom| oom.requested_bytes))
    });
}

fn now(out: &mut Families, live: &[&Status]) {
    out.devices(&ALLOCATED, live, |f, d| f.add(&[], d.allocated));
    out.devices(&MODEL_DATA, live, |f, d| {
        if let Some(allocated) = d.allocated {
            add_model_data(f, allocated, d.model);
        }
    });
    out.devices(&NAMED, live, |f, d| {
        for named in &d.named {
            f.add(&[&named.name], named.bytes);
        }
    });
    out.devices(&NON_MODEL_DATA, live, |f, d| f.add(&[], d.non_model()));
    out.devices(&CACHED, live, |f, d| f.add(&[], d.cached));
    out.devices(&GRAPH_POOL, live, |f, d| {
        let is_cuda = matches!(d.device, DeviceId::Cuda(_)) && !d.sees_whole_device();
        f.add(
            &[],
            d.allocated
                .filter(|_| is_cuda)
                .map(|all| all.min(graph_pools(&d.named))),
        )
    });
    out.devices(&OUTSIDE_ALLOCATOR, live, |f, d| {
        f.add(&[], d.card.and_then(|card| card.outside))
    });
    out.devices(&CARD, live, |f, d| {
        if let Some(card) = d.card {
            f.add(&["tensors"], card.tensors);
            f.add(&["cache"], card.cache);
            f.add(&["graph_pools"], card.graph_pools);
            f.add(&["outside"], card.outside);
            f.add(&["other_processes"], card.other_processes);
            f.add(&["unattributed"], card.unattributed);
            f.add(&["free"], card.free);
        }
    });
    out.trainers(&PROCESS_RESIDENT, live, |f, t| {
        if let Some(resident) = t.resident {
            f.add(&[Memory::Process.as_str()], resident.process);
            f.add(&[Memory::Workers.as_str()], resident.workers);
            f.add(&[Memory::Pinned.as_str()], resident.pinned);
            f.add(&["mapped"], resident.mapped);
        }
    });
    out.devices(&CAPACITY, live, |f, d| f.add(&[], d.capacity));
    out.devices(&RECENT_PEAK, live, |f, d| f.add(&[], d.recent_peak));
    out.devices(&MARGIN, live, |f, d| f.add(&[], d.margin()));
    out.devices(&HEADROOM, live, |f, d| f.add(&[], d.headroom));
    out.devices(&LARGEST_BATCH, live, |f, d| f.add(&[], d.largest_batch));
    out.devices(&PROBE_INFO, live, |f, d| f.add(&[&d.probe], true));
    out.devices(&PROBE_SAMPLED, live, |f, d| f.add(&[], d.sampled));
    out.devices(&PROBE_OBSERVED_STEP, live, |f, d| {
        if let Some((observed, last)) = d.observed.as_ref().zip(d.last_step.as_ref()) {
            f.add(&[&observed.at], last.step);
        }
    });
    out.devices(&PROBE_BLIND, live, |f, d| f.add(&[], d.blind));
}

fn worst_moment(out: &mut Families, live: &[&Status]) {
    out.devices(&LIFETIME_PEAK, live, |f, d| f.add(&[], d.lifetime_peak));
    out.devices(&LIFETIME_PEAK_BREAKDOWN, live, |f, d| {
        if let Some(worst) = &d.worst {
            add_breakdown(f, worst.allocated, worst.model);
        }
    });
    out.devices(&LIFETIME_PEAK_ORIGIN, live, |f, d| {
        if let Some(worst) = &d.worst {
            add_origins(f, worst.allocated, worst.model, worst.origins);
        }
    });
    out.devices(&LIFETIME_PEAK_INFO, live, |f, d| {
        if let Some(worst) = &d.worst {
            f.add(&place(&worst.location), true);
        }
    });
    out.devices(&LIFETIME_PEAK_STEP, live, |f, d| {
        f.add(&[], d.worst.as_ref().and_then(|worst| worst.step))
    });
    out.devices(&LIFETIME_PHASE_PEAK, live, |f, d| {
        add_phases(f, &d.lifetime_phases)
    });
}

fn last_step(out: &mut Families, live: &[&Status]) {
    out.devices(&STEP_PEAK, live, |f, d| {
        f.add(&[], d.last_step.as_ref().map(|step| step.peak))
    });
    out.devices(&STEP_PEAK_BREAKDOWN, live, |f, d| {
        if let Some(step) = &d.last_step {
            add_breakdown(f, step.peak, step.peak_model);
        }
    });
    out.devices(&STEP_PEAK_ORIGIN, live, |f, d| {
        if let Some(step) = &d.last_step {
            add_origins(f, step.peak, step.peak_model, step.peak_origins);
        }
    });
    out.devices(&STEP_PEAK_INFO, live, |f, d| {
        if let Some(step) = &d.last_step {
            f.add(&place(&step.peak_at), true);
        }
    });
    out.devices(&NON_MODEL_DATA_PEAK, live, |f, d| {
        f.add(&[], d.last_step.as_ref().map(|step| step.non_model_peak));
    });
    out.devices(&STEP_END, live, |f, d| {
        let of_any_step = d.observed.as_ref().and_then(|it| it.step_end);
        f.add(&[], of_any_step.or(d.last_step.as_ref().map(|it| it.end)))
    });
    out.devices(&PHASE_PEAK, live, |f, d| add_phases(f, &d.phases));
}

/// Findings that differ only in their source line would share a series, so the largest gets it.
fn findings(out: &mut Families, trainers: &[&Status]) {
    out.devices(&FINDING, trainers, |f, d| {
        let mut largest = BTreeMap::new();
        for finding in &d.findings {
            let scope = finding.scope.as_deref().unwrap_or_default();
            let phase = finding.phase.map_or("", Phase::as_str);
            let bytes = largest
                .entry([finding.kind.as_str(), scope, phase])
                .or_insert(0);
            *bytes = finding.bytes.max(*bytes);
        }
        for (labels, bytes) in largest {
            f.add(&labels, bytes);
        }
    });
    out.devices(&FAULT, trainers, |f, d| {
        for &kind in FindingKind::ALL {
            let faults =
                (d.findings.iter()).filter(|it| (it.kind, it.level()) == (kind, Level::Fault));
            f.add(
                &[kind.as_str()],
                faults.map(|it| it.bytes).reduce(u64::saturating_add),
            );
        }
    });
}

/// A phase from a later release is read as `other`, so a phase can have several rows.
fn add_phases(family: &mut Family, rows: &[PhasePeak]) {
    for &phase in Phase::ALL {
        let peaks = rows.iter().filter(|row| row.phase == phase);
        family.add(&[phase.as_str()], peaks.map(|row| row.peak).max());
    }
}

/// The kinds never sum to more than `total`, whatever a file claims.
fn add_model_data(family: &mut Family, total: u64, model: ModelBytes) {
    for (kind, bytes) in model.capped(total).iter() {
        family.add(&[kind.as_str()], bytes);
    }
}

fn add_breakdown(family: &mut Family, total: u64, model: ModelBytes) {
    add_model_data(family, total, model);
    family.add(&["non_model"], total.saturating_sub(model.total()));
}

/// The origins sum to the non-model data, whatever a file claims: `unknown` takes the remainder.
fn add_origins(family: &mut Family, total: u64, model: ModelBytes, origins: Option<OriginBytes>) {
    let Some(origins) = origins else { return };
    let mut rest = total.saturating_sub(model.total());
    for (origin, bytes) in origins.iter().filter(|part| part.0 != Origin::Unknown) {
        let bytes = bytes.min(rest);
        family.add(&[origin.as_str()], bytes);
        rest -= bytes;
    }
    family.add(&[Origin::Unknown.as_str()], rest);
}

fn place(location: &Location) -> [&str; 2] {
    [&location.scope, location.phase.as_str()]
}
