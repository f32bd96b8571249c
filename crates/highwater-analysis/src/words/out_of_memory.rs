//! The account that a job prints to standard error when it ends for lack of memory.

use super::text::{bytes, plain};
use crate::summary::{Failure, Finding, Moment, Part, card_sentence};
use highwater_status::{DeviceStatus, ExitReason, Phase};
use std::cmp::Reverse;

/// The most findings that follow the cause.
const MAX_OTHERS: usize = 2;

/// The account in whole lines, if the device's latest failure was for lack of memory.
pub fn account(device: &DeviceStatus) -> Option<String> {
    let stored = (device.failure.as_ref()).filter(|it| it.reason == ExitReason::OutOfMemory)?;
    let (failure, name) = (Failure::from(stored), device.device);
    let moment = failure.moment.as_ref()?;
    let mut lines = vec![format!(
        "highwater: {name} ran out of memory{}.",
        when(moment)
    )];
    lines.extend(
        failure
            .ending
            .request(Some(&failure))
            .map(|request| format!("  {request}.")),
    );
    let capacity = device.capacity.map(|all| format!(" of {}", bytes(all)));
    let (held, capacity) = (moment.size(), capacity.unwrap_or_default());
    lines.push(format!("  It held {held}{capacity}{}.", parts(moment)));
    let findings = Finding::list(&device.findings);
    let mut findings = findings.iter().filter(|it| it.explains_running_out());
    let tell = |label, it: &Finding| {
        [
            format!("  {label}: {}", it.sentence()),
            format!("  Cure: {}", plain(&it.cure)),
        ]
    };
    lines.extend(findings.next().into_iter().flat_map(|it| tell("Cause", it)));
    lines.extend((failure.card.iter()).map(|card| format!("  The GPU's {}.", card_sentence(card))));
    lines.extend(findings.take(MAX_OTHERS).flat_map(|it| tell("Also", it)));
    lines.push("  `highwater-report show` tells more.".to_owned());
    Some(lines.join("\n") + "\n")
}

/// For example, ` in step 3 (tokens=4096), in forward, in blocks.2.attn`.
fn when(moment: &Moment) -> String {
    let tags = moment.tag_list().map(|tags| format!(" ({tags})"));
    let phase = moment.at.phase.filter(|&phase| phase != Phase::Other);
    let places = [phase.map(|it| it.to_string()), moment.at.layer()];
    let places: String = places
        .iter()
        .flatten()
        .map(|it| format!(", in {it}"))
        .collect();
    moment.at.stretch.suffix() + &tags.unwrap_or_default() + &places
}

/// The parts that are over a hundredth of the memory, largest first.
fn parts(moment: &Moment) -> String {
    let mut parts = moment.divide();
    parts.retain(|(part, size)| *part != Part::NonModel && *size > moment.bytes / 100);
    parts.sort_by_key(|(_, size)| Reverse(*size));
    let describe = |(part, size): &(Part, u64)| format!("{} {}", bytes(*size), part.phrase());
    match parts.iter().map(describe).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => none,
        list => format!(": {list}"),
    }
}
