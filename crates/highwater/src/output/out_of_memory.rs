//! The account that a job prints to standard error when it ends for lack of memory.

use highwater_runtime::ProcessLocal;
use highwater_status::text::{size, spell_out_controls};
use highwater_status::{
    DeviceId, DeviceStatus, ExitReason, Failure, FindingKind, Kind, Moment, Origin, Phase, Status,
};
use std::cmp::Reverse;
use std::sync::Mutex;

const MAX_FINDINGS: usize = 4;

/// The account of a refusal on the host that no error has reported. Rust usually aborts next, but
/// the program may also handle the refusal, so only the abort prints it.
static FOR_ABORT: ProcessLocal<Mutex<String>> = ProcessLocal::new();

/// The account, if the job of this last status has run out of memory.
pub(crate) fn at_end(status: &Status) -> Option<String> {
    (status.exit.as_ref()).filter(|exit| exit.reason == ExitReason::OutOfMemory)?;
    let failures = status
        .devices
        .iter()
        .filter_map(|device| Some((device, refusal(device)?)));
    let (device, latest) = failures.max_by(|(_, a), (_, b)| a.at.total_cmp(&b.at))?;
    Some(account(device, latest))
}

/// Keeps the host's account ready while a refusal `is_open`, and forgets it afterwards.
pub(super) fn prepare_for_abort(host: &DeviceStatus, is_open: bool) {
    if host.device == DeviceId::Cpu && (is_open || FOR_ABORT.get().is_some()) {
        let text = refusal(host)
            .filter(|_| is_open)
            .map(|failure| account(host, failure));
        if let Ok(mut kept) = FOR_ABORT.lock() {
            *kept = text.unwrap_or_default();
        }
    }
}

/// Hands the account that is ready, if there is one, to `print`. A signal handler may call this: it
/// neither waits nor allocates.
pub(crate) fn at_abort(print: impl FnOnce(&[u8])) {
    if let Some(Ok(text)) = FOR_ABORT.get().map(Mutex::try_lock) {
        print(text.as_bytes());
    }
}

fn refusal(device: &DeviceStatus) -> Option<&Failure> {
    (device.failure.as_ref()).filter(|failure| failure.reason == ExitReason::OutOfMemory)
}

fn account(device: &DeviceStatus, failure: &Failure) -> String {
    let moment = &failure.moment;
    let mut lines = vec![format!(
        "highwater: {} ran out of memory {}.",
        device.device,
        when(moment)
    )];
    let at = failure
        .source
        .as_ref()
        .map(|source| format!(" at {source}"));
    if failure.requested_bytes.is_some() || at.is_some() {
        let bytes = failure.requested_bytes.map_or("memory".to_owned(), size);
        lines.push(format!("  It asked for {bytes}{}.", at.unwrap_or_default()));
    }
    let capacity = device.capacity.map(|bytes| format!(" of {}", size(bytes)));
    let (held, capacity) = (size(moment.allocated), capacity.unwrap_or_default());
    let at_least = if moment.at_least { "at least " } else { "" };
    lines.push(format!(
        "  It held {at_least}{held}{capacity}{}.",
        parts(moment)
    ));
    // Weights without a gradient are a fault, but no reason for running out.
    let findings = device
        .findings
        .iter()
        .filter(|finding| finding.kind != FindingKind::NoGradient);
    for finding in findings.take(MAX_FINDINGS) {
        lines.push(format!("  * {}", finding.text));
        lines.push(format!("    {}", finding.cure));
    }
    lines.push("  `highwater-report show` tells more.".to_owned());
    lines
        .iter()
        .map(|line| spell_out_controls(line) + "\n")
        .collect()
}

/// For example, `in step 3 (tokens=4096), in forward, in blocks.2.attn`.
fn when(moment: &Moment) -> String {
    let mut text = match (moment.step, moment.steps_before) {
        (Some(step), _) => format!("in step {step}"),
        (None, 0) => "before the first step".to_owned(),
        (None, steps) => format!("after step {}", steps - 1),
    };
    if !moment.tags.is_empty() {
        let tags: Vec<_> = moment
            .tags
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        text += &format!(" ({})", tags.join(" "));
    }
    if moment.location.phase != Phase::Other {
        text += &format!(", in {}", moment.location.phase);
    }
    if !moment.location.scope.is_empty() {
        text += &format!(", in {}", moment.location.scope);
    }
    text
}

/// The parts that are a hundredth of the memory or more, largest first.
fn parts(moment: &Moment) -> String {
    let named: u64 = moment.named.iter().map(|named| named.bytes).sum();
    let model = moment.model.iter().map(|(kind, bytes)| match kind {
        Kind::Parameters => ("of weights".to_owned(), bytes),
        Kind::Gradients => ("of gradients".to_owned(), bytes),
        Kind::Optimizer => ("of optimizer state".to_owned(), bytes),
        _ => (
            "of other model data".to_owned(),
            bytes.saturating_sub(named),
        ),
    });
    let named = (moment.named.iter()).map(|named| (format!("of {}", named.name), named.bytes));
    let origins = moment
        .origins
        .unwrap_or_default()
        .iter()
        .map(|(origin, bytes)| {
            let name = match origin {
                Origin::Setup => "from before the first step",
                Origin::Forward => "from the forward pass",
                Origin::Backward => "from the backward pass",
                Origin::Optimizer => "from the optimizer's update",
                Origin::Eval => "from evaluation",
                Origin::Other => "from outside the phases",
                Origin::Earlier => "from earlier steps",
                _ => "of unknown origin",
            };
            (name.to_owned(), bytes)
        });
    let mut parts: Vec<_> = model.chain(named).chain(origins).collect();
    parts.retain(|(_, bytes)| *bytes > moment.allocated / 100);
    parts.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let parts: Vec<_> = parts
        .iter()
        .map(|(name, bytes)| format!("{} {name}", size(*bytes)))
        .collect();
    match parts.is_empty() {
        true => String::new(),
        false => format!(": {}", parts.join(", ")),
    }
}
