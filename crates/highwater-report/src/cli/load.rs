//! From an opened file to its run, on the device and in the step that the user asked for.

use super::input::{Content, Input};
use super::replay::replay;
use super::run::Run;
use crate::summary::{Source, Summary};
use anyhow::{Result, bail};
use highwater_status::DeviceId;
use std::collections::BTreeSet;

/// Without a `device`, it takes the one that ran out of memory, or else the main one.
pub fn load(input: Input, step: Option<u64>, device: Option<DeviceId>) -> Result<Run> {
    let name = input.name;
    let mut run = match input.content {
        Content::Recording(recording) => replay(recording, step)?,
        Content::Status(status) => {
            let chosen = status
                .devices
                .iter()
                .position(|it| Some(it.device) == device);
            let index = chosen.unwrap_or_else(|| Summary::leading_device(&status));
            Run {
                is_copy: input.folder.is_none(),
                ..Run::of_status(*status, index)
            }
        }
    };
    let summaries = [&run.summary].into_iter().chain(&run.other_devices);
    let devices: Vec<_> = summaries
        .filter_map(|it| Some(it.device.as_ref()?.name))
        .collect();
    if let Some(device) = device.filter(|device| !devices.contains(device)) {
        let known = list(devices);
        bail!("{name} has no figures for {device}. Its devices: {known}");
    }
    if let Some(step) = step {
        choose_step(&mut run.summary, step, &name)?;
    }
    Ok(run)
}

/// Makes the summary describe one step, and not the whole run.
fn choose_step(summary: &mut Summary, step: u64, name: &str) -> Result<()> {
    let latest = summary.latest_step.take();
    let latest = latest.map(|latest| (latest.peak, latest.tables));
    let failed = summary.failure.clone();
    let failed = failed.and_then(|failure| failure.moment.zip(failure.tables));
    let peak = summary
        .peak
        .clone()
        .filter(|it| it.at.stage == summary.tables.stage);
    let peak = peak.map(|peak| (peak, summary.tables.clone()));
    let details: Vec<_> = [peak, latest, failed].into_iter().flatten().collect();
    let known: BTreeSet<u64> = match summary.source {
        Source::Status => details.iter().filter_map(|it| it.1.stage.step).collect(),
        Source::Recording => summary.steps.iter().map(|step| step.step).collect(),
    };
    let Some((peak, tables)) = details.into_iter().find(|it| it.1.stage.step == Some(step)) else {
        bail!(
            "{name} has no detail of step {step}. Its steps: {}. HIGHWATER_RECORD_STEPS sets how \
             many a recording holds",
            list(known)
        );
    };
    summary.focus_on(peak, tables);
    Ok(())
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match &items[..] {
        [] => "none".into(),
        [first, .., last] if items.len() > 10 => format!("{first} … {last}"),
        _ => items.join(", "),
    }
}
