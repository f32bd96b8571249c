//! `activations`: the forward pass's blocks make most of the peak.

use super::cures::Cures;
use super::evidence::{Evidence, FLOOR, percent};
use crate::accounting::position::ROOT;
use crate::accounting::snapshot::Snapshot;
use highwater_status::text::size;
use highwater_status::{Finding, FindingKind, Origin, Phase, build};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const NAMED_LAYERS: usize = 3;

/// Scopes whose paths differ only in their numbers.
struct Layers {
    /// `None` stands for the memory in no scope.
    path: Option<String>,
    first_scope: u32,
    count: u64,
    bytes: u64,
}

pub(super) fn find(evidence: &Evidence<'_>) -> Option<Finding> {
    // In the optimizer, activations are a graph that was kept.
    let moment = (evidence.moment()).filter(|moment| moment.position.phase != Phase::Optimizer)?;
    let (bytes, all) = (
        moment.breakdown.origins[Origin::Forward],
        moment.level.allocated,
    );
    if bytes < FLOOR || bytes <= all / 2 {
        return None;
    }
    let layers = layers(evidence, moment, bytes);
    let largest = layers.first().filter(|largest| largest.path.is_some());
    let mut text = format!(
        "The forward pass's activations take {}, which is {} of {}.",
        size(bytes),
        percent(bytes, all),
        evidence.moment_name()
    );
    if layers.iter().any(|layers| layers.path.is_some()) {
        let named = layers.iter().filter(|layers| layers.bytes >= bytes / 20);
        let named: Vec<String> = named.take(NAMED_LAYERS).map(describe).collect();
        if !named.is_empty() {
            text += &format!(" The most is kept by {}.", named.join(", "));
        }
    }
    Some(build!(Finding {
        kind: FindingKind::Activations,
        bytes,
        phase: Some(Phase::Forward),
        scope: largest.and_then(|largest| largest.path.clone()),
        source: largest.and_then(|largest| evidence.places.scope_source(largest.first_scope)),
        text,
        cure: Cures::of(evidence.framework).activations.to_owned(),
    }))
}

/// What each kind of layer keeps apart from the layers inside it, largest first.
fn layers(evidence: &Evidence<'_>, moment: &Snapshot, activations: u64) -> Vec<Layers> {
    let mut by_pattern = BTreeMap::<Option<String>, Layers>::new();
    let forward = (moment.rows.iter()).filter(|row| row.position.phase == Phase::Forward);
    for row in forward.filter(|row| row.position.scope != ROOT) {
        let kept = u64::try_from(row.figures.own_retained).unwrap_or(0);
        // The scope that holds the peak still has its temporaries.
        let bytes = match row.position == moment.position {
            true => kept.max(row.figures.own_growth),
            false => kept,
        };
        let path = evidence.places.path(row.position.scope);
        let pattern = path.as_deref().map(pattern);
        let alike = by_pattern.entry(pattern.clone()).or_insert(Layers {
            path,
            first_scope: row.position.scope,
            count: 0,
            bytes: 0,
        });
        (alike.count, alike.bytes) = (alike.count + 1, alike.bytes + bytes);
        if alike.count > 1 {
            alike.path = pattern;
        }
    }
    let mut layers: Vec<Layers> = by_pattern.into_values().collect();
    // A row sums up all micro-batches of its step, of which the moment holds one.
    let sum: u64 = layers.iter().map(|layers| layers.bytes).sum();
    if sum > activations + activations / 10 {
        for layers in &mut layers {
            layers.bytes = (layers.bytes as f64 * activations as f64 / sum as f64) as u64;
        }
    }
    layers.sort_by_key(|layers| Reverse(layers.bytes));
    layers
}

/// Turns `blocks.3.attn` into `blocks.*.attn`.
fn pattern(path: &str) -> String {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = (path.split('.')).map(|part| if is_number(part) { "*" } else { part });
    parts.collect::<Vec<_>>().join(".")
}

fn describe(layers: &Layers) -> String {
    let name = layers.path.as_deref().unwrap_or("code outside any scope");
    match layers.count {
        1 => format!("{name} ({})", size(layers.bytes)),
        count => format!("{name} ({count} × {})", size(layers.bytes / count)),
    }
}
