//! `activations`: the forward pass's blocks make most of the peak.

use super::promise::Verdict;
use super::run::{FLOOR, Run, scope_source, total};
use crate::alike;
use crate::replay::Change;
use crate::words::text::layer;
use highwater_status::evidence::Event;
use highwater_status::facts::{Call, Checkpointing};
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Moment, Origin, Phase, ScopeRow, build};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

const NAMED_LAYERS: usize = 3;

/// A scope's path and its share of the activations. The empty path stands for no scope.
type Layer<'a> = (&'a str, u64);

/// Layers whose paths differ only in their numbers, and whose shares are alike.
struct Layers<'a> {
    name: String,
    first_path: &'a str,
    class: Option<&'a str>,
    count: u64,
    bytes: u64,
}

pub(super) fn find(run: &Run<'_>) -> Option<Verdict> {
    // In the optimizer, activations are a graph that was kept.
    let moment = (run.moment()).filter(|moment| moment.location.phase != Phase::Optimizer)?;
    let bytes = moment.origins?[Origin::Forward];
    if bytes < FLOOR || bytes <= moment.allocated / 2 {
        return None;
    }
    // Without blocks, only the readings at each scope's start and end tell what it left behind.
    let (layers, verb) = match run.device.has_blocks {
        true => (alive_by_scope(run, moment).unwrap_or_default(), "is kept"),
        false => (retained_by_scopes(moment, bytes), "was left behind"),
    };
    let groups = take_together(layers, run);
    let largest = groups.first().filter(|largest| !largest.name.is_empty());
    let mut text = format!(
        "The forward pass's activations take {}, which is {}.",
        size(bytes),
        run.share(bytes)
    );
    let named = groups.iter().filter(|layers| layers.bytes >= bytes / 20);
    let named: Vec<String> = named.take(NAMED_LAYERS).map(describe).collect();
    if !named.is_empty() && groups.iter().any(|layers| !layers.name.is_empty()) {
        text += &format!(" The most {verb} by {}.", named.join(", "));
    }
    let finding = build!(Finding {
        kind: FindingKind::Activations,
        bytes,
        phase: Some(Phase::Forward),
        scope: largest.map(|largest| largest.name.clone()),
        source: largest.and_then(|largest| scope_source(moment, largest.first_path)),
        text,
    });
    cure(run, finding)
}

/// Checkpointing leaves the training as it is, so it comes before a smaller batch.
fn cure(run: &Run<'_>, mut finding: Finding) -> Option<Verdict> {
    let replay = run.replay();
    let attempt = |changes: &[Change<'_>]| {
        let mut finding = finding.clone();
        finding.cure = run.how_to(&changes[0])?;
        run.promise(finding, changes)
    };
    if let Some(block) = replay.and_then(|it| it.repeated_block())
        && let Some(mut verdict) = attempt(&[Change::Checkpoint {
            pattern: block.pattern,
            count: None,
        }])
    {
        let call = run
            .evidence
            .scopes
            .get(block.first as usize)
            .and_then(|it| it.source);
        let call = call
            .and_then(|it| run.evidence.sources.get(it as usize))
            .cloned();
        verdict.finding.source = call
            .or(verdict.finding.source)
            .or(run.line_of(Call::Forward));
        return Some(verdict);
    }
    match replay.map(|it| it.batch()) {
        Some(Ok(2..)) if run.fatal_failure().is_none() => {
            attempt(&[replay?.smaller_batch(replay?.batch().ok()?.div_ceil(2))?])
        }
        Some(Ok(..2)) => None,
        _ if !run.is_training() && run.fatal_failure().is_none() && run.is_libtorch() => None,
        // Nothing tells what grows with the batch, or `running_out` works out the batch.
        _ => {
            finding.cure = run.advice().split_batch.to_owned();
            let is_off = run.measured.facts.checkpointing == Some(Checkpointing::Off);
            if let Some(recompute) = run.advice().recompute.filter(|_| is_off) {
                finding.cure += &format!(" {recompute}");
            }
            Some(finding.into())
        }
    }
}

/// The forward pass's blocks that are alive at the moment, by the scope that allocated them.
fn alive_by_scope<'a>(run: &Run<'a>, moment: &'a Moment) -> Option<Vec<Layer<'a>>> {
    let trace = run.trace_of_moment()?;
    let path = |site| run.evidence.path(site);
    let mut opened = BTreeMap::from([("", 0_u64)]);
    for event in &trace.events {
        if let Event::Enter(at) | Event::Leave(at) = event
            && (run.evidence.sites.get(at.site as usize))
                .is_some_and(|it| it.phase == Phase::Forward)
        {
            opened.entry(path(at.site)).or_default();
        }
    }
    let blocks = trace.live_blocks(trace.moment).map(|(_, block)| block);
    for block in blocks.filter(|it| it.origin == Origin::Forward && it.kind.is_none()) {
        let sum = opened.entry(path(block.site)).or_default();
        *sum = sum.saturating_add(block.bytes);
    }
    // An adapter estimates from the graph what the layers keep that it can't hook. Their blocks
    // lie in the nearest scope that was opened.
    let mut estimated = HashMap::<&str, Vec<Layer>>::new();
    let rows = (moment.scopes.iter()).filter(|row| row.phase == Phase::Forward && row.estimate);
    for row in rows.filter(|row| !opened.contains_key(&*row.scope)) {
        let mut outer = row
            .scope
            .rmatch_indices('.')
            .map(|(dot, _)| &row.scope[..dot]);
        let outer = outer.find(|path| opened.contains_key(path)).unwrap_or("");
        let kept = u64::try_from(row.own_share().1).unwrap_or(0);
        estimated.entry(outer).or_default().push((&row.scope, kept));
    }
    let mut layers = Vec::new();
    for (path, bytes) in opened {
        let mut inner = estimated.remove(path).unwrap_or_default();
        scale_down(&mut inner, bytes);
        layers.push((
            path,
            bytes.saturating_sub(total(inner.iter().map(|it| it.1))),
        ));
        layers.append(&mut inner);
    }
    Some(layers)
}

/// What each scope of the forward pass retained, apart from the scopes inside it.
fn retained_by_scopes(moment: &Moment, activations: u64) -> Vec<Layer<'_>> {
    let rows = moment.scopes.iter().chain(&moment.unscoped);
    let layers = rows.filter(|row| row.phase == Phase::Forward).map(|row| {
        let (growth, retained) = row.own_share();
        let kept = u64::try_from(retained).unwrap_or(0);
        // The scope that holds the peak still has its temporaries.
        let has_peak = (row.phase, &row.scope) == (moment.location.phase, &moment.location.scope);
        let path = if row.scope == ScopeRow::UNSCOPED {
            ""
        } else {
            &row.scope
        };
        (path, if has_peak { kept.max(growth) } else { kept })
    });
    let mut layers: Vec<Layer<'_>> = layers.collect();
    scale_down(&mut layers, activations);
    layers
}

/// Makes rows' figures fit into `limit`. A row sums up all micro-batches of its step, of which a
/// moment holds one.
fn scale_down(layers: &mut [Layer<'_>], limit: u64) {
    let sum = total(layers.iter().map(|layer| layer.1));
    if sum > limit.saturating_add(limit / 10) {
        for (_, bytes) in layers {
            *bytes = (*bytes as f64 * limit as f64 / sum as f64) as u64;
        }
    }
}

/// Groups the layers that are alike. The group with the most bytes comes first.
fn take_together<'a>(mut layers: Vec<Layer<'a>>, run: &Run<'a>) -> Vec<Layers<'a>> {
    let classes: HashMap<_, _> = (run.evidence.scopes.iter())
        .filter_map(|scope| Some((scope.path.as_str(), scope.class.as_deref()?)))
        .collect();
    let class = |layer: &Layer| classes.get(layer.0).copied();
    layers.retain(|layer| layer.1 > 0);
    layers.sort_by_key(|layer| Reverse(layer.1));
    let are_alike = |first: &Layer, other: &Layer| alike::is_small(first.1 - other.1, first.1);
    let groups = alike::group(
        layers,
        |layer| (alike::pattern(layer.0), class(layer)),
        are_alike,
    );
    let groups = groups.into_iter().map(|group| Layers {
        name: alike::common_name(&Vec::from_iter(group.iter().map(|layer| layer.0)))
            .unwrap_or_else(|| group[0].0.to_owned()),
        class: class(&group[0]),
        first_path: group[0].0,
        count: group.len() as u64,
        bytes: total(group.iter().map(|layer| layer.1)),
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by_key(|layers| Reverse(layers.bytes));
    groups
}

fn describe(layers: &Layers<'_>) -> String {
    let name = match layers.name.as_str() {
        "" => "code outside the layers",
        "*" => "the numbered layers",
        name => name,
    };
    let has_more = layers.count > 1 && name == layers.first_path;
    let name = layer(name, layers.class) + if has_more { " and its like" } else { "" };
    let bytes = match layers.count {
        1 => size(layers.bytes),
        count => format!("{count} × {}", size(layers.bytes / count)),
    };
    match name.ends_with(')') {
        true => format!("{name} with {bytes}"),
        false => format!("{name} ({bytes})"),
    }
}
