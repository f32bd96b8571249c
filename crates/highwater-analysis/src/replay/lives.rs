//! A trace as the lives of its blocks, which a change can edit, and the peak that they sum to.

use highwater_status::evidence::{self, Block, Evidence, Tensor, Trace, TraceKind};
use highwater_status::recording::Region;
use highwater_status::{Kind, Origin, Phase};
use std::collections::HashMap;

/// A moment of a stretch. Its start is 0, and events lie far apart, so that more fit between them.
pub type Time = u64;
/// When a life begins (`true`) or ends, and its index.
pub(crate) type Event = (Time, bool, usize);
/// When a block is freed that outlives the stretch.
pub const NEVER: Time = Time::MAX;
pub(super) const TICK: Time = 1 << 20;
/// The highest power of the batch with which a block can grow.
const MAX_POWER: usize = 2;
/// The way of growing, after the powers, of the scratch space of a sum on a GPU.
const BOUNDED: usize = MAX_POWER + 1;
/// That space stops growing at 1 MiB for each multiprocessor.
const MOST_SCRATCH: f64 = (140 << 20) as f64;

/// One block, from its allocation to its free. Its indices point into the evidence's tables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Life {
    /// Its size at the run's own batch size.
    pub bytes: f64,
    /// When it is allocated. That is 0 if it is alive at the start.
    pub born: Time,
    /// When it is freed.
    pub freed: Time,
    /// The power of the batch size with which it grows, if that is known.
    pub power: Option<u8>,
    /// The kind of model data that it is or becomes.
    pub kind: Option<Kind>,
    /// The name that it has or gets.
    pub name: Option<u32>,
    /// As [`Block::origin`].
    pub origin: Origin,
    /// The phase that allocated it.
    pub phase: Phase,
    /// The innermost scope that allocated it.
    pub scope: Option<u32>,
    /// The block in the trace, unless the replay has made this life up.
    pub block: Option<Block>,
    /// Whether it is the scratch space of a sum on a GPU.
    pub is_bounded: bool,
}

/// One visit of a step, phase or scope.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// Which of the three it is.
    pub region: Region,
    /// The phase that it is, or is in.
    pub phase: Phase,
    /// A scope's index in the evidence.
    pub scope: Option<u32>,
    /// When it began.
    pub start: Time,
    /// When it ended, or [`Lives::end`] if it didn't.
    pub end: Time,
    /// Whether it ran to its end.
    pub is_finished: bool,
}

/// One stretch of a run.
#[derive(Clone, Debug, Default)]
pub struct Lives {
    /// Its blocks. Those of the trace come first, in the order of allocation.
    pub lives: Vec<Life>,
    /// Its regions, in the order in which they began.
    pub spans: Vec<Span>,
    /// A time after its last event.
    pub end: Time,
    /// Its step, or `None` outside steps.
    pub step: Option<u64>,
    /// As [`Trace::batch`].
    pub batch: Option<u64>,
    /// Whether it is a step that stops early, and whose rest no other trace shows.
    pub is_unfinished: bool,
    /// As [`Trace::is_partial`].
    pub(super) is_partial: bool,
    /// As [`Trace::is_shortened`].
    pub is_shortened: bool,
    /// The size of one value of a weight.
    pub(super) value_bytes: f64,
}

/// The level at each local maximum, as the bytes of each way of growing with the batch.
#[derive(Clone, Debug, Default)]
pub(super) struct Curve(Vec<[f64; BOUNDED + 1]>);

impl Life {
    /// A block that doesn't grow with the batch, and that the trace doesn't have.
    pub fn new(bytes: f64, born: Time, freed: Time) -> Self {
        Self {
            bytes,
            born,
            freed,
            power: Some(0),
            kind: None,
            name: None,
            origin: Origin::Unknown,
            phase: Phase::Other,
            scope: None,
            block: None,
            is_bounded: false,
        }
    }

    fn of(evidence: &Evidence, block: &Block, born: Time) -> Self {
        let site = evidence.sites.get(block.site as usize).copied();
        let site = site.unwrap_or_default();
        Self {
            power: block.batch_power,
            kind: block.kind,
            name: block.name,
            origin: block.origin,
            phase: site.phase,
            scope: site.scope,
            block: Some(*block),
            ..Self::new(block.bytes as f64, born, NEVER)
        }
    }

    /// What it holds, if the adapter has told that.
    pub fn tensor<'a>(&self, evidence: &'a Evidence) -> Option<&'a Tensor> {
        evidence.tensor(&self.block?)
    }

    /// Whether it is allocated and not yet freed at `time`.
    pub fn is_alive_at(&self, time: Time) -> bool {
        self.born <= time && time < self.freed
    }

    /// Whether it grows with the batch. One that may grow is taken to.
    pub fn grows(&self) -> bool {
        self.power != Some(0)
    }

    fn way_of_growing(&self) -> usize {
        match self.is_bounded && self.grows() {
            true => BOUNDED,
            false => usize::from(self.power.unwrap_or(1)).min(MAX_POWER),
        }
    }

    /// Its size at `factor` times the batch.
    pub(super) fn bytes_times(&self, factor: f64) -> f64 {
        grown(self.way_of_growing(), self.bytes, factor)
    }
}

fn grown(way: usize, bytes: f64, factor: f64) -> f64 {
    match way {
        0 => bytes,
        1 => bytes * factor,
        BOUNDED => (bytes * factor).min(bytes.max(MOST_SCRATCH)),
        _ => bytes * factor * factor,
    }
}

impl Lives {
    pub(crate) fn of(evidence: &Evidence, trace: &Trace) -> Self {
        let refusal = (trace.events.len() as Time + 1) * TICK;
        let end = refusal + TICK;
        let life = |block| Life::of(evidence, block, 0);
        let mut lives: Vec<_> = trace.blocks.iter().map(life).collect();
        // A trace that is cut short lists blocks that it never allocates.
        (lives.iter_mut().skip(trace.alive_at_start as usize)).for_each(|it| it.born = NEVER);
        let (mut spans, mut open) = (Vec::<Span>::new(), HashMap::<u32, Vec<usize>>::new());
        let mut measured_peak = trace.allocated;
        for (event, time) in trace.events.iter().zip((1..).map(|index| index * TICK)) {
            let life = event.block().and_then(|id| lives.get_mut(id as usize));
            let reading = match (*event, life) {
                (evidence::Event::Allocate(_), Some(life)) => {
                    life.born = time;
                    None
                }
                (evidence::Event::Free(_), Some(life)) => {
                    life.freed = time;
                    None
                }
                (evidence::Event::Mark { kind, name, .. }, Some(life)) if kind.is_some() => {
                    (life.kind, life.name) = (kind, name);
                    None
                }
                (evidence::Event::Enter(at), _) => {
                    let site = evidence.sites.get(at.site as usize).copied();
                    let site = site.unwrap_or_default();
                    open.entry(at.thread).or_default().push(spans.len());
                    spans.push(Span {
                        region: at.region,
                        phase: site.phase,
                        scope: site.scope.filter(|_| at.region == Region::Scope),
                        start: time,
                        end,
                        is_finished: false,
                    });
                    at.reading
                }
                (evidence::Event::Leave(at), _) => {
                    if let Some(index) = open.get_mut(&at.thread).and_then(Vec::pop) {
                        (spans[index].end, spans[index].is_finished) = (time, !at.failed);
                    }
                    at.reading
                }
                (evidence::Event::Read(reading), _) => Some(reading),
                _ => None,
            };
            measured_peak = measured_peak.max(reading.map_or(0, |it| it.peak));
        }
        lives.retain(|life| life.born != NEVER);
        lives.extend(trace.refused.map(|it| Life::of(evidence, &it, refusal)));
        // The probe is the authority for totals, and also counts the blocks that aren't listed.
        let unlisted = measured_peak.saturating_sub(trace.peak().0);
        lives.push(Life::new(unlisted as f64, 0, NEVER));
        Self {
            lives,
            spans,
            end,
            step: trace.step,
            batch: trace.batch,
            is_unfinished: trace.kind == TraceKind::Failed && trace.step.is_some(),
            is_partial: trace.is_partial,
            is_shortened: trace.is_shortened,
            ..Self::default()
        }
    }

    /// The visits of a phase.
    pub fn phases(&self, phase: Phase) -> impl Iterator<Item = &Span> {
        (self.spans.iter()).filter(move |it| it.region == Region::Phase && it.phase == phase)
    }

    /// The most bytes that the lives which `is_counted` picks have at once.
    pub fn peak_of(&self, is_counted: impl Fn(&Life) -> bool) -> u64 {
        self.curve_of(is_counted).peak(1.0)
    }

    /// The peak at `factor` times the batch.
    pub(crate) fn peak_times(&self, factor: f64) -> u64 {
        self.curve().peak(factor)
    }

    /// The bytes of the lives that `is_counted` picks, whenever they live.
    pub fn sum(&self, is_counted: impl Fn(&Life) -> bool) -> f64 {
        let counted = self.lives.iter().filter(|life| is_counted(life));
        counted.map(|life| life.bytes).sum()
    }

    /// The events of the lives that `is_counted` picks, in order. A free comes before an
    /// allocation of the same time.
    pub(crate) fn events(&self, is_counted: impl Fn(&Life) -> bool) -> Vec<Event> {
        let lives = self.lives.iter().enumerate();
        let mut events: Vec<_> = (lives.filter(|(_, it)| it.born < it.freed && is_counted(it)))
            .flat_map(|(index, it)| [(it.born, true, index), (it.freed, false, index)])
            .collect();
        events.sort_unstable();
        events
    }

    pub(super) fn curve(&self) -> Curve {
        self.curve_of(|_| true)
    }

    pub(super) fn curve_of(&self, is_counted: impl Fn(&Life) -> bool) -> Curve {
        let (mut maxima, mut level, mut is_rising) = (Vec::new(), [0.0; BOUNDED + 1], false);
        for (_, is_allocation, index) in self.events(is_counted) {
            if is_rising && !is_allocation {
                maxima.push(level);
            }
            let life = &self.lives[index];
            level[life.way_of_growing()] += if is_allocation {
                life.bytes
            } else {
                -life.bytes
            };
            is_rising = is_allocation;
        }
        Curve(maxima)
    }
}

pub(super) fn peak_of(stretches: &[Lives], is_counted: impl Fn(&Life) -> bool) -> u64 {
    let peaks = stretches
        .iter()
        .map(|it| it.curve_of(&is_counted).peak(1.0));
    peaks.max().unwrap_or(0)
}

impl Curve {
    /// The peak at `factor` times the batch.
    pub fn peak(&self, factor: f64) -> u64 {
        let level = |parts: &[f64; BOUNDED + 1]| -> f64 {
            (0..=BOUNDED)
                .map(|way| grown(way, parts[way], factor))
                .sum()
        };
        self.0.iter().map(level).fold(0.0, f64::max).round() as u64
    }
}
