//! Feeds the evidence's traces to the fold. A trace has no times, so its events are counted.

use super::nesting::{RegionKey, TooManyOpen};
use super::{End, Fold, live_blocks};
use crate::summary::{Step, Stretch};
use highwater_status::evidence::{
    Block, Boundary, DeviceEvidence, Event, Evidence, Reading, Trace, TraceKind,
};
use highwater_status::recording::{Name, Region, Sample};
use highwater_status::{ModelBytes, OriginBytes, Phase, build};

/// A change of under this part of the peak gets no width. An optimizer makes thousands of scalars.
const SMALL_CHANGE: u64 = 1000;

/// The memory as a trace's events go by.
struct Memory {
    blocks: Vec<Block>,
    has_blocks: bool,
    /// The live blocks that are model data, and the others.
    marked: ModelBytes,
    origins: OriginBytes,
    /// At the last reading: the model data, and all memory, that lay in no block.
    unmarked: ModelBytes,
    unlisted: u64,
}

impl Memory {
    fn at_start(trace: &Trace, has_blocks: bool) -> Self {
        let mut memory = Self {
            blocks: trace.blocks.clone(),
            has_blocks,
            marked: ModelBytes::default(),
            origins: OriginBytes::default(),
            unmarked: ModelBytes::default(),
            unlisted: 0,
        };
        (0..trace.alive_at_start).for_each(|id| memory.count(id, u64::saturating_add));
        memory.apply(Event::Model(trace.model));
        memory.read(trace.allocated);
        memory
    }

    fn count(&mut self, id: u32, change: fn(u64, u64) -> u64) {
        if let Some(block) = self.blocks.get(id as usize) {
            let sum = match block.kind {
                Some(kind) => &mut self.marked[kind],
                None => &mut self.origins[block.origin],
            };
            *sum = change(*sum, block.bytes);
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Allocate(id) => self.count(id, u64::saturating_add),
            Event::Free(id) => self.count(id, u64::saturating_sub),
            Event::Mark { block, kind, .. } => {
                self.count(block, u64::saturating_sub);
                if let Some(block) = self.blocks.get_mut(block as usize) {
                    block.kind = kind;
                }
                self.count(block, u64::saturating_add);
            }
            Event::Model(all) => {
                for (kind, bytes) in all.iter() {
                    self.unmarked[kind] = bytes.saturating_sub(self.marked[kind]);
                }
            }
            Event::Enter(_) | Event::Leave(_) | Event::Read(_) => {}
        }
    }

    fn listed(&self) -> u64 {
        self.marked.total().saturating_add(self.origins.total())
    }

    fn read(&mut self, allocated: u64) {
        self.unlisted = allocated.saturating_sub(self.listed());
    }

    fn sample(&self, allocated: u64) -> Sample {
        let mut model = self.marked;
        for (kind, bytes) in self.unmarked.iter() {
            model[kind] = model[kind].saturating_add(bytes);
        }
        build!(Sample {
            allocated,
            model,
            peak: allocated,
            peak_origins: self.has_blocks.then_some(self.origins),
        })
    }

    /// The level between two readings, as far as the blocks tell it.
    fn estimate(&self) -> Sample {
        self.sample(self.listed().saturating_add(self.unlisted))
    }
}

impl Fold {
    /// Folds a device's traces. The probe's readings give every total, and the blocks show the way
    /// from one reading to the next.
    pub(crate) fn of_traces(
        evidence: &Evidence,
        device: &DeviceEvidence,
        wanted: Option<u64>,
    ) -> Result<Self, TooManyOpen> {
        let mut fold = Self::new(wanted);
        let mut depths: Vec<u32> = Vec::new();
        for (id, scope) in (0..).zip(&evidence.scopes) {
            let depth = (scope.parent).and_then(|parent| depths.get(parent as usize));
            let (path, depth) = (scope.path.clone(), depth.map_or(0, |depth| depth + 1));
            fold.names.add(build!(Name { id, path, depth }));
            depths.push(depth);
        }
        // One stretch may be kept for two reasons. A failed trace ends at the failure, and so says more.
        let mut traces: Vec<_> = device.traces.iter().collect();
        traces.sort_by_key(|trace| (trace.steps_before, trace.step, trace.kind));
        traces.dedup_by_key(|trace| (trace.steps_before, trace.step));
        for trace in traces {
            fold.add_trace(evidence, device, trace)?;
        }
        Ok(fold)
    }

    fn add_trace(
        &mut self,
        evidence: &Evidence,
        device: &DeviceEvidence,
        trace: &Trace,
    ) -> Result<(), TooManyOpen> {
        let (owner, takes_turns) = owner(evidence, trace);
        self.current.begin(self.now, owner);
        let timeline = &mut self.current.timeline;
        timeline.stretch = Stretch::new(trace.step, trace.steps_before);
        (timeline.is_timed, timeline.is_partial) = (false, trace.is_partial);
        timeline.is_shortened = trace.is_shortened;
        (self.nesting, self.allocated) = (Default::default(), trace.allocated);

        let least_change = trace.peak().0 / SMALL_CHANGE;
        let mut memory = Memory::at_start(trace, device.has_blocks);
        // The levels since the last reading.
        let mut levels = vec![memory.sample(trace.allocated)];
        // Each level is one unit wide, so an event lies where the level that it leads to begins.
        let mut times = vec![self.now];
        for &event in &trace.events {
            times.push(self.now + levels.len() as u64);
            memory.apply(event);
            let reading = match event {
                Event::Enter(at) | Event::Leave(at) => at.reading,
                Event::Read(reading) => Some(reading),
                _ => {
                    let level = memory.estimate();
                    let is_new =
                        |last: &Sample| last.allocated.abs_diff(level.allocated) > least_change;
                    levels.extend(levels.last().is_none_or(is_new).then_some(level));
                    continue;
                }
            };
            if let Some(reading) = reading {
                self.add_levels(&mut levels, reading);
                memory.read(reading.allocated);
                levels.push(memory.sample(reading.allocated));
                self.allocated = reading.allocated;
            }
            if let Event::Enter(mut at) | Event::Leave(mut at) = event {
                let key = key(evidence, at);
                if takes_turns && key.phase != Phase::Other {
                    at.thread = owner;
                }
                match event {
                    Event::Enter(_) => self.open(at.thread, key)?,
                    _ => self.leave_traced(at, key, trace.allocated),
                }
            }
        }
        // After the last reading of a partial trace, the blocks are all that is known.
        for level in &levels[1..] {
            self.sample(self.now + 1, Some(level), None);
        }
        self.current.timeline.blocks = live_blocks::groups(evidence, device, trace, &times);
        self.current.timeline.blocks_at = times[trace.moment.min(trace.events.len())];
        let is_end = |event: &Event| matches!(event, Event::Leave(at) if at.region == Region::Step && !at.failed);
        let has_failed = trace.kind == TraceKind::Failed;
        self.current.timeline.failure = self.current.latest.filter(|_| has_failed);
        let finished = !has_failed && (trace.is_partial || trace.events.iter().any(is_end));
        self.close(finished.then(|| Step {
            finished,
            ..Step::default()
        }));
        Ok(())
    }

    /// Ends a region. One that began before the trace is taken to begin with it, at `first` bytes.
    fn leave_traced(&mut self, at: Boundary, key: RegionKey, first: u64) {
        let open = self.nesting.leave(at.thread, key).map(|(open, _)| open);
        let (start, peak) = open.map_or((first, first), |it| (it.state.start, it.state.peak));
        let end = End {
            thread: at.thread,
            key,
            has_failed: at.failed,
            is_estimate: false,
        };
        self.end_region(end, open, at.reading.map(|it| (start, peak, it.allocated)));
    }

    /// Adds the levels up to a reading. The highest of them gets the reading's peak.
    fn add_levels(&mut self, levels: &mut Vec<Sample>, reading: Reading) {
        let peak = reading.peak.max(reading.allocated);
        let highest = (0..levels.len())
            .rev()
            .max_by_key(|&it| levels[it].allocated);
        for (index, mut level) in levels.drain(..).enumerate() {
            level.peak = if Some(index) == highest {
                peak
            } else {
                level.peak.min(peak)
            };
            level.allocated = level.peak;
            self.sample(self.now + 1, Some(&level), None);
        }
    }
}

/// The thread that opens the stretch's step or its phases, and whether other threads only take turns
/// with it inside the phases. libtorch's thread for a GPU's backward pass does, so the scopes of
/// both make one track.
fn owner(evidence: &Evidence, trace: &Trace) -> (u32, bool) {
    let (mut outermost, mut open, mut takes_turns) = (None::<Boundary>, Vec::new(), true);
    for &event in &trace.events {
        let (Event::Enter(at) | Event::Leave(at)) = event else {
            continue;
        };
        outermost = outermost.filter(|it| it.region <= at.region).or(Some(at));
        match event {
            _ if key(evidence, at).phase == Phase::Other => {}
            Event::Enter(_) => open.push(at.thread),
            _ => takes_turns &= open.pop().is_none_or(|thread| thread == at.thread),
        }
    }
    (outermost.map_or(0, |at| at.thread), takes_turns)
}

fn key(evidence: &Evidence, at: Boundary) -> RegionKey {
    let site = evidence
        .sites
        .get(at.site as usize)
        .copied()
        .unwrap_or_default();
    RegionKey::new(at.region, site.phase, site.scope)
}
