//! The kinds of trouble, as `highwater_problems_total{kind}` spells them.
#![allow(missing_docs)]

pub const AMBIGUOUS_THREAD: &str = "ambiguous_thread";
pub const BLIND_PROBE: &str = "blind_probe";
pub const GUARD_ORDER: &str = "guard_order";
pub const LEDGER: &str = "ledger";
pub const MONITOR: &str = "monitor";
pub const NESTED_STEP: &str = "nested_step";
pub const NVML: &str = "nvml";
pub const PROBE: &str = "probe";
pub const PROFILE_DEPARTURE: &str = "profile_departure";
pub const PUBLISH: &str = "publish";
pub const RECORDING: &str = "recording";
pub const SCOPE_DEPTH: &str = "scope_depth";
pub const SCOPE_NAMES: &str = "scope_names";
pub const SETTING: &str = "setting";
pub const TAGS: &str = "tags";
pub const TOO_MANY_SCOPE_CALLS: &str = "too_many_scope_calls";

/// These kinds are published from the start, at zero, so that `increase()` sees their first time.
pub const PUBLISHED: &[&str] = &[
    AMBIGUOUS_THREAD,
    "backward_unhooked",
    "backward_unreached",
    BLIND_PROBE,
    GUARD_ORDER,
    LEDGER,
    MONITOR,
    NESTED_STEP,
    "no_parameters",
    NVML,
    "otlp_advice",
    "otlp_export",
    "otlp_queue",
    PROBE,
    PROFILE_DEPARTURE,
    PUBLISH,
    RECORDING,
    SCOPE_DEPTH,
    SCOPE_NAMES,
    SETTING,
    TAGS,
    TOO_MANY_SCOPE_CALLS,
];
