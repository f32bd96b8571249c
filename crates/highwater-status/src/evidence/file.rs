//! The evidence as JSON Lines: the tables, a line for each device, and then the traces.

use super::check::check;
use super::{Block, DeviceEvidence, Event, Evidence, Trace};
use crate::device::DeviceId;
use crate::error::ReadError;
use crate::fit::Shorten;
use crate::format::{Format, is_unknown_name};
use crate::last_state::MAX_DEVICES;
use crate::limits::records_in;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

const FORMAT: Format = Format {
    name: "highwater-evidence",
    version: 1,
};
/// A record takes as few as three bytes in a file, and over a hundred in memory. So each record
/// counts as this many bytes toward the file's limit.
const BYTES_FOR_RECORD: u64 = 16;
/// A file that is cut short loses at most so many events from before the cut.
const EVENTS_IN_LINE: usize = 256;

/// Lists of rows and sites are never cut to less than this.
const FEW_ROWS: usize = 32;

/// Any line but the first.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "only one line exists at a time")]
enum Line<'a> {
    Device(Cow<'a, DeviceEvidence>),
    Trace(DeviceId, Cow<'a, Trace>),
    /// More events of the trace before.
    Events(Cow<'a, [Event]>),
    End {},
}

/// Some lines of a file.
#[derive(Default)]
struct Lines {
    bytes: Vec<u8>,
}

impl Lines {
    fn push(&mut self, line: &impl Serialize) {
        // Serializing to memory fails only on a map whose keys aren't strings.
        let _ = serde_json::to_writer(&mut self.bytes, line);
        self.bytes.push(b'\n');
    }

    /// Gives up as soon as the trace is known to weigh more than `room`.
    fn of_trace(device: DeviceId, trace: &Trace, room: u64) -> Option<Self> {
        let records = (trace.blocks.len() + trace.events.len()) as u64;
        let mut lines = (records * BYTES_FOR_RECORD <= room).then(Self::default)?;
        lines.push(&Line::Trace(device, Cow::Borrowed(trace)));
        for events in trace.events.chunks(EVENTS_IN_LINE) {
            (lines.bytes.len() as u64 <= room).then(|| lines.push(&Line::Events(events.into())))?;
        }
        (lines.weight() <= room).then_some(lines)
    }

    /// The part of a reader's limit that these lines take.
    fn weight(&self) -> u64 {
        weight(&self.bytes)
    }
}

fn weight(json: &[u8]) -> u64 {
    (json.len() as u64).max(records_in(json) as u64 * BYTES_FOR_RECORD)
}

impl Evidence {
    /// The contents of a file of at most `max_bytes`, or `None` if there is no room even without
    /// the traces.
    ///
    /// A trace that doesn't fit first has its untouched blocks merged, and is otherwise left out.
    /// The failed stretches have the first claim on the room, and then the worst ones.
    pub fn to_json_lines(&self, max_bytes: u64) -> Option<Vec<u8>> {
        let max_bytes = max_bytes.min(Self::MAX_BYTES);
        let mut devices = self.public_devices(max_bytes);
        let mut end = Lines::default();
        end.push(&Line::End {});
        let reserved = self.head(&devices).weight() + end.weight();
        let mut room = max_bytes.checked_sub(reserved)?;

        let mut traces: Vec<_> = (self.devices.iter().enumerate())
            .flat_map(|(index, device)| device.traces.iter().map(move |trace| (index, trace)))
            .collect();
        traces.sort_by_key(|(_, trace)| trace.kind);
        let mut parts = Vec::new();
        for (index, trace) in traces {
            let device = self.devices[index].device;
            let merged = || Lines::of_trace(device, &merge_untouched(trace), room);
            match Lines::of_trace(device, trace, room).or_else(merged) {
                Some(lines) => {
                    room -= lines.weight();
                    parts.push(lines.bytes);
                }
                None => devices[index].traces_omitted += 1,
            }
        }
        parts.insert(0, self.head(&devices).bytes);
        parts.push(end.bytes);
        Some(parts.concat())
    }

    /// The devices as their lines tell them: with no private text, and with lists that leave a
    /// quarter of the file to the traces.
    fn public_devices(&self, max_bytes: u64) -> Vec<DeviceEvidence> {
        let public = |device: &DeviceEvidence| {
            let mut measurements = device.measurements.clone();
            measurements.remove_private_text();
            DeviceEvidence {
                scopes: device.scopes.clone(),
                measurements,
                traces: Vec::new(),
                ..*device
            }
        };
        let mut devices: Vec<_> = self.devices.iter().map(public).collect();
        let mut longest = usize::MAX;
        while longest > FEW_ROWS && self.head(&devices).weight() > max_bytes / 4 * 3 {
            let most = (longest / 2).max(FEW_ROWS);
            longest = (devices.iter_mut().map(|it| it.shorten(most)).max()).unwrap_or(0);
        }
        devices
    }

    /// The lines before the traces.
    fn head(&self, devices: &[DeviceEvidence]) -> Lines {
        let mut lines = Lines::default();
        lines.push(&FORMAT.tag(self));
        (devices.iter()).for_each(|it| lines.push(&Line::Device(Cow::Borrowed(it))));
        lines
    }

    /// Reads the contents of a file, up to the cut if it is cut short. Lines and devices that only
    /// a later release knows are left out.
    pub fn from_json_lines(file: &[u8]) -> Result<Self, ReadError> {
        if weight(file) > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES;
            return Err(ReadError::TooLarge { limit });
        }
        let mut lines = file.split_inclusive(|&byte| byte == b'\n');
        let mut evidence: Self = FORMAT.parse(lines.next().unwrap_or_default())?;
        evidence.is_cut_short = true;
        // The index of the device whose last trace takes the events.
        let mut traced = None;
        for (number, line) in (2..).zip(lines) {
            let damaged = |reason| ReadError::Damaged(format!("line {number}: {reason}"));
            match serde_json::from_slice(line) {
                Ok(line) => evidence.add(line, &mut traced).map_err(damaged)?,
                Err(_) if !line.ends_with(b"\n") || line.trim_ascii().is_empty() => {}
                Err(error) if is_unknown_name(&error) => traced = evidence.drop_trace(line, traced),
                Err(error) => return Err(damaged(error.to_string())),
            }
        }
        check(&evidence).map_err(ReadError::Damaged)?;
        Ok(evidence)
    }

    fn add(&mut self, line: Line<'_>, traced: &mut Option<usize>) -> Result<(), String> {
        let index_of = |id| self.devices.iter().position(|known| known.device == id);
        match line {
            Line::Device(device) if index_of(device.device).is_some() => {
                return Err(format!("{} is described twice", device.device));
            }
            Line::Device(_) if self.devices.len() == MAX_DEVICES => {
                return Err(format!("there are over {MAX_DEVICES} devices"));
            }
            Line::Device(device) => self.devices.push(device.into_owned()),
            Line::Trace(id, trace) => {
                let index = index_of(id).ok_or_else(|| format!("{id} is not described"))?;
                if self.devices[index].trace(trace.kind).is_some() {
                    return Err(format!("{id} has two {} traces", trace.kind));
                }
                self.devices[index].traces.push(trace.into_owned());
                *traced = Some(index);
            }
            Line::Events(events) => {
                if let Some(trace) = traced.and_then(|it| self.devices[it].traces.last_mut()) {
                    trace.events.extend_from_slice(&events);
                }
            }
            Line::End {} => self.is_cut_short = false,
        }
        Ok(())
    }

    /// Deals with a line that holds a name from a later release. If that is an event's name, its
    /// trace can't be replayed, and is left out. Returns the device that takes further events.
    fn drop_trace(&mut self, line: &[u8], traced: Option<usize>) -> Option<usize> {
        if let Some(index) = traced.filter(|_| line.starts_with(br#"{"events""#)) {
            self.devices[index].traces.pop();
            self.devices[index].traces_omitted =
                self.devices[index].traces_omitted.saturating_add(1);
            return None;
        }
        traced.filter(|_| !line.starts_with(br#"{"trace""#))
    }
}

/// The same trace, with one entry for all blocks that no event touches and that differ only in size.
fn merge_untouched(trace: &Trace) -> Trace {
    let mut is_touched = vec![false; trace.blocks.len()];
    for id in trace.events.iter().filter_map(Event::block) {
        is_touched[id as usize] = true;
    }
    let (mut blocks, mut groups) = (Vec::<Block>::new(), BTreeMap::<_, usize>::new());
    let (mut new_ids, mut alive_at_start) = (Vec::new(), trace.alive_at_start);
    for (id, block) in trace.blocks.iter().enumerate() {
        new_ids.push(blocks.len() as u32);
        if id < trace.alive_at_start as usize && !is_touched[id] {
            let group = (
                block.site,
                block.origin,
                block.source,
                block.kind,
                block.name,
                (block.tensor, block.batch_power, block.is_unread),
            );
            match groups.entry(group) {
                Entry::Vacant(first) => _ = first.insert(blocks.len()),
                Entry::Occupied(first) => {
                    let first = &mut blocks[*first.get()];
                    first.bytes += block.bytes;
                    first.merged += 1 + block.merged;
                    alive_at_start -= 1;
                    continue;
                }
            }
        }
        blocks.push(*block);
    }
    let mut events = trace.events.clone();
    for event in &mut events {
        if let Event::Allocate(id) | Event::Free(id) | Event::Mark { block: id, .. } = event {
            *id = new_ids[*id as usize];
        }
    }
    Trace {
        blocks,
        alive_at_start,
        events,
        ..*trace
    }
}
