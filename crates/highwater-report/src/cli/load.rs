//! From an opened file to its run, on the device and in the step that the user asked for.

use super::input::{Content, Input};
use anyhow::{Context, Result, bail};
use highwater_analysis::run::{Recorded, Run};
use highwater_analysis::summary::{Source, Summary};
use highwater_analysis::words::text::plain;
use highwater_status::{DeviceId, ReadError, Status, directory};
use std::collections::BTreeSet;
use std::io::ErrorKind;

/// Without a `device`, it takes the one that ran out of memory, or else the main one.
pub fn load(input: Input, step: Option<u64>, device: Option<DeviceId>) -> Result<Run> {
    let name = input.name;
    let mut run = match input.content {
        Content::Recording(mut recording) => {
            let mut recorded = Recorded::new(recording.header(), step);
            while let Some(event) = recording.next_event()? {
                recorded.add(event).with_context(|| name.clone())?;
            }
            recorded.finish()
        }
        Content::Status(status) => {
            let index = device_index(&status, device);
            let (evidence, trouble) = match input.folder.as_deref().map(directory::read_evidence) {
                Some(Ok(evidence)) => (Some(evidence), None),
                // The first two releases wrote no evidence.
                Some(Err(ReadError::Io(error))) if error.kind() == ErrorKind::NotFound => {
                    (None, None)
                }
                other => (None, other.and_then(Result::err)),
            };
            let mut run = Run::of_status(*status, evidence, index, step);
            run.is_copy = input.folder.is_none();
            run.summary.notes.extend(trouble.map(|error| {
                format!(
                    "The folder's evidence can't be read ({}). So there is no timeline, and the \
                     findings and scopes are those of the status.",
                    plain(&error.to_string())
                )
            }));
            run
        }
    };
    let devices: Vec<_> = run
        .devices()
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

/// The index of `device`, or else of the device that ran out of memory, or of the main one.
pub fn device_index(status: &Status, device: Option<DeviceId>) -> usize {
    let mut devices = status.devices.iter();
    (devices.position(|it| Some(it.device) == device))
        .unwrap_or_else(|| Summary::leading_device(status))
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
        .filter(|it| it.at.stretch == summary.tables.stretch);
    let peak = peak.map(|peak| (peak, summary.tables.clone()));
    let details: Vec<_> = [peak, latest, failed].into_iter().flatten().collect();
    let known: BTreeSet<u64> = match summary.source {
        Source::Status => details.iter().filter_map(|it| it.1.stretch.step).collect(),
        Source::Recording => summary.steps.iter().map(|step| step.step).collect(),
    };
    let Some((peak, tables)) = details
        .into_iter()
        .find(|it| it.1.stretch.step == Some(step))
    else {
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
