//! Trouble inside a trainer: one warning for each kind, and a counter.

use crate::current;
pub(crate) use highwater_runtime::Warnings as Problems;
use std::collections::BTreeMap;
use std::fmt::Display;

pub(crate) const BLIND_PROBE: &str = "blind_probe";
pub(crate) const GUARD_ORDER: &str = "guard_order";
pub(crate) const LEDGER: &str = "ledger";
pub(crate) const MONITOR: &str = "monitor";
pub(crate) const NESTED_STEP: &str = "nested_step";
pub(crate) const PROBE: &str = "probe";
pub(crate) const PUBLISH: &str = "publish";
pub(crate) const RECORDING: &str = "recording";
pub(crate) const SCOPE_DEPTH: &str = "scope_depth";
pub(crate) const SCOPE_NAMES: &str = "scope_names";
pub(crate) const SETTING: &str = "setting";

/// These are published from the start, at zero, so that `increase()` sees their first time.
const KINDS: &[&str] = &[
    "backward_unhooked",
    "backward_unreached",
    BLIND_PROBE,
    GUARD_ORDER,
    LEDGER,
    MONITOR,
    NESTED_STEP,
    "no_parameters",
    "otlp_advice",
    "otlp_export",
    "otlp_queue",
    PROBE,
    "profile_departure",
    PUBLISH,
    RECORDING,
    SCOPE_DEPTH,
    SCOPE_NAMES,
    SETTING,
    "too_many_scope_calls",
];

/// Reports trouble in an integration, as Highwater does its own: one warning for each `kind`, and
/// a count in `highwater_problems_total`. Without a tracker it does nothing.
///
/// The warning is a `tracing` event if a subscriber wants it, and else goes to standard error.
///
/// ```
/// highwater::warn("loader", "a batch was empty and is skipped: check the shard list");
/// ```
pub fn warn(kind: &'static str, message: impl Display) {
    if let Some(core) = current::core() {
        core.problems.report(kind, message);
    }
}

pub(crate) fn counts(problems: &Problems) -> BTreeMap<String, u64> {
    let all = KINDS.iter().map(|&kind| (kind, 0)).chain(problems.counts());
    all.map(|(kind, count)| (kind.to_owned(), count)).collect()
}
