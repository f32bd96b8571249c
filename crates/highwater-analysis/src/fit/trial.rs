//! What one run at one size has shown: the memory at each point of its step.

use crate::plan::Room;
use crate::replay::Lives;
use highwater_status::evidence::{Boundary, DeviceEvidence, Event, Evidence, Trace, TraceKind};
use highwater_status::measurements::Framework;
use highwater_status::recording::Region;
use highwater_status::{DeviceId, Phase, Status};
use std::collections::BTreeMap;

/// The memory of one run. With several ranks or GPUs it has that of each.
#[derive(Debug, Default)]
pub struct Trial {
    pub(super) size: u64,
    /// The first trainer's main device.
    pub(super) device: DeviceId,
    /// The least room on any of the devices, and what the capacity that is asked about would leave.
    pub(super) own_room: Option<Room>,
    pub(super) room: Option<Room>,
    pub(super) intervals: BTreeMap<(Place, End), Interval>,
    /// The peak of each phase in all steps but the first, and outside steps.
    pub(super) phases: BTreeMap<(Place, Phase), u64>,
    /// The usual step of the first device.
    pub(super) step: Option<Lives>,
    /// Whether only a run can tell that a size fits. burn's layers take other paths at large sizes,
    /// and its pools on a GPU reserve far more than they hold.
    pub(super) may_jump: bool,
    /// Whether some steps have peaked higher than others.
    pub(super) steps_differ: bool,
}

/// A rank, and one of its devices.
pub(super) type Place = (u32, DeviceId);

/// A boundary, under a name that it has at every size.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct End {
    pub(super) phase: Phase,
    region: Region,
    is_entry: bool,
    path: String,
    /// How often the same boundary has come before in the step.
    repeat: u32,
}

/// The part of a step from one boundary to the next.
#[derive(Debug, Default)]
pub(super) struct Interval {
    pub(super) peak: u64,
    pub(super) end: u64,
    pub(super) allocations: Vec<Allocation>,
}

#[derive(Debug)]
pub(super) struct Allocation {
    bytes: u64,
    /// How many blocks the interval has freed before it.
    frees: u32,
    /// All that is allocated after it.
    pub(super) level: u64,
}

impl Interval {
    /// Whether both intervals allocate the same tensors in the same order. Then no block is smaller
    /// at the larger size. An optimizer that takes its weights in a random order fails that test.
    pub(super) fn matches(&self, larger: &Self) -> bool {
        let mut pairs = self.allocations.iter().zip(&larger.allocations);
        self.allocations.len() == larger.allocations.len()
            && pairs.all(|(small, large)| small.frees == large.frees && small.bytes <= large.bytes)
    }
}

impl Trial {
    /// The run at `size`, from those of its trainers that have made steps.
    pub fn new(size: u64, trainers: &[(Status, Evidence)], capacity: Option<u64>) -> Self {
        let main = trainers.iter().find_map(|it| it.0.devices.first());
        let main = main.map(|it| it.device).unwrap_or_default();
        let is_wanted =
            |it: &&DeviceEvidence| (main == DeviceId::Cpu) == (it.device == DeviceId::Cpu);
        let least = |capacity| {
            let devices = trainers
                .iter()
                .flat_map(|it| &it.1.devices)
                .filter(is_wanted);
            let rooms = devices.filter_map(|device| Room::of(device, capacity));
            rooms.min_by_key(|room| room.bytes)
        };
        let mut trial = Self {
            size,
            device: main,
            own_room: least(None),
            room: least(capacity),
            ..Self::default()
        };
        for (status, evidence) in trainers {
            for device in evidence.devices.iter().filter(is_wanted) {
                let place = (status.rank, device.device);
                trial.add_phases(place, device);
                trial.may_jump |= device.measurements.framework == Framework::Burn;
                if let Some(trace) = device.trace(TraceKind::Typical) {
                    trial.add_step(place, evidence, trace);
                    trial.step.get_or_insert_with(|| Lives::of(evidence, trace));
                }
            }
        }
        trial
    }

    /// The highest peak that counts.
    pub fn peak(&self) -> u64 {
        self.phases.values().copied().max().unwrap_or(0)
    }

    /// The first step is left out. It has no optimizer state yet, and libraries try workspaces in it
    /// that they can do without.
    fn add_phases(&mut self, place: Place, device: &DeviceEvidence) {
        let measured = &device.measurements;
        let outside = (measured.phases.iter()).filter(|(phase, _)| **phase == Phase::Eval);
        for (&phase, visit) in measured.later_phases.iter().chain(outside) {
            self.phases.insert((place, phase), visit.peak);
        }
        let other = self.phases.entry((place, Phase::Other)).or_default();
        *other = measured.peak_outside_steps.max(*other);

        let later = measured.step_peaks.iter().filter(|it| it.step > 0);
        let peaks = later.map(|it| it.peak);
        let (lowest, highest) = (peaks.clone().min(), peaks.max());
        self.steps_differ |= highest > lowest.map(|lowest| lowest + lowest / 50);
    }

    fn add_step(&mut self, place: Place, evidence: &Evidence, trace: &Trace) {
        let bytes = |block: u32| trace.blocks.get(block as usize).map_or(0, |it| it.bytes);
        let mut repeats = BTreeMap::new();
        let mut name = |at: Boundary, is_entry| {
            let site = evidence.sites.get(at.site as usize);
            let phase = site.map(|site| site.phase).unwrap_or_default();
            let (region, path) = (at.region, evidence.path(at.site));
            let seen = repeats.entry((phase, region, is_entry, path)).or_insert(0);
            End {
                phase,
                region,
                is_entry,
                path: path.to_owned(),
                repeat: std::mem::replace(seen, *seen + 1),
            }
        };
        let (mut level, mut frees, mut allocations) = (trace.allocated, 0, Vec::new());
        for &event in &trace.events {
            match event {
                Event::Allocate(block) => {
                    let bytes = bytes(block);
                    level = level.saturating_add(bytes);
                    allocations.push(Allocation {
                        bytes,
                        frees,
                        level,
                    });
                }
                Event::Free(block) => {
                    (level, frees) = (level.saturating_sub(bytes(block)), frees + 1);
                }
                Event::Enter(at) | Event::Leave(at) => {
                    let Some(reading) = at.reading else { continue };
                    let interval = Interval {
                        peak: reading.peak.max(reading.allocated),
                        end: reading.allocated,
                        allocations: std::mem::take(&mut allocations),
                    };
                    let end = name(at, matches!(event, Event::Enter(_)));
                    self.intervals.insert((place, end), interval);
                    (level, frees) = (reading.allocated, 0);
                }
                _ => {}
            }
        }
    }
}
