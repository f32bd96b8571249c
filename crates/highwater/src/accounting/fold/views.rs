//! What an account asks of a fold that has caught up with it. The answers are copies, which are
//! quick to make, since the meter's lock is held meanwhile.

use super::largest::{largest_blocks, least_bytes};
use super::origins::Breakdown;
use super::piles::Pile;
use super::sites::{SiteGrowth, Sites};
use super::stacks::TracedBlock;
use super::table::BlockTable;
use super::trace_buffer::{LazyTrace, TraceBuffer};
use super::{Fold, OriginHistory};
use crate::accounting::level::Level;
use crate::accounting::position::Site;
use crate::source::backtrace::StackId;
use highwater_status::evidence::{Block, Reading};
use highwater_status::{Kind, ModelBytes, Origin};

/// What the blocks tell of one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct BlocksAtMoment {
    pub breakdown: Breakdown,
    /// The moment's stretch.
    pub trace: Option<LazyTrace>,
}

impl BlocksAtMoment {
    /// The largest blocks of non-model data, when so much is allocated. Call this outside all locks.
    pub fn largest(&self, allocated: u64) -> Vec<Block> {
        let of_trace = |trace: &LazyTrace| largest_blocks(trace, allocated, &self.breakdown);
        self.trace.as_ref().map(of_trace).unwrap_or_default()
    }
}

/// What the blocks tell of the whole run.
#[derive(Default)]
pub(crate) struct BlocksOfRun {
    pub origins: OriginHistory,
    pub has_blocks: bool,
    /// How many blocks found the table full.
    pub omitted: u64,
    pub typical: Option<LazyTrace>,
    pub described: Option<LazyTrace>,
    pub worst_step: Option<LazyTrace>,
    /// The sites whose blocks have been alive at the end of a step.
    pub grown_sites: Vec<SiteGrowth>,
    /// The non-model data with stack traces that was alive when the last step ended, as far as it
    /// is from before the first step or from a rising site. A job frees everything before its last
    /// status, so the present would tell nothing.
    pub traced: Vec<TracedBlock>,
    pub piles: Vec<Pile>,
    pub loop_stacks: Vec<StackId>,
}

/// The live blocks' bytes, as far as a holder may be to blame for them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeptBytes {
    /// The non-model data from before the first step, from earlier steps, and from since then.
    pub setup: u64,
    pub earlier: u64,
    pub recent: u64,
    pub model: ModelBytes,
}

/// The history of one live block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeptBlock {
    pub site: Site,
    pub origin: Origin,
    pub kind: Option<Kind>,
}

impl Fold {
    pub fn kept_bytes(&self) -> KeptBytes {
        let sums = &self.table.sums;
        let (setup, earlier) = (sums.origins[Origin::Setup], sums.origins[Origin::Earlier]);
        KeptBytes {
            setup,
            earlier,
            recent: sums.origins.total() - setup - earlier,
            model: sums.model,
        }
    }

    pub fn kept(&self, address: u64) -> Option<KeptBlock> {
        self.table.get(address).map(|block| KeptBlock {
            site: block.site,
            origin: self.table.ages.origin(block),
            kind: block.line.map(|line| line.kind),
        })
    }

    pub fn sites(&self) -> &Sites {
        &self.table.sites
    }

    pub fn divide_now(&self, level: Level) -> Breakdown {
        self.divide(level.into(), &self.instant())
    }

    /// Divides the highest instant since the last boundary, whose level is `peak`.
    pub fn divide_boundary_peak(&mut self, peak: Level) -> Breakdown {
        self.note_peaks();
        self.divide(peak.into(), &self.boundary_peak.unwrap_or_default())
    }

    /// The marked blocks that have been freed since the highest instant after the last boundary.
    pub fn freed_since_peak(&mut self) -> ModelBytes {
        self.note_peaks();
        self.freed_since_peak
    }

    /// Divides the running stretch's peak, of so many bytes. `phase_peak` is the running phase's.
    pub fn divide_stretch_peak(&mut self, bytes: u64, phase_peak: Level) -> Breakdown {
        match self.stretch_peak {
            Some((highest, breakdown)) if highest >= bytes => breakdown,
            _ => self.phase_so_far(phase_peak, phase_peak.into()).at_peak,
        }
    }

    /// A moment of the running stretch, whose trace ends with the reading `last`.
    pub fn in_running_stretch(
        &self,
        breakdown: Breakdown,
        last: Option<Reading>,
    ) -> BlocksAtMoment {
        let last = last.map(|reading| self.narrowed(reading));
        let trace = Some(self.traces.running(breakdown.at, last, &self.table));
        BlocksAtMoment { breakdown, trace }
    }

    /// The present moment. Its trace has no events, and only the blocks that are worth naming.
    pub fn now(&self, level: Level) -> BlocksAtMoment {
        let least = least_bytes(level.allocated);
        let buffer = TraceBuffer {
            ages: self.table.ages,
            gone: self.table.iter().filter(|it| it.1.bytes >= least).collect(),
            ..TraceBuffer::default()
        };
        BlocksAtMoment {
            breakdown: self.divide_now(level),
            trace: Some(buffer.into_trace(&BlockTable::default(), None)),
        }
    }

    /// The peak of the worst stretch that has ended.
    pub fn worst(&mut self) -> BlocksAtMoment {
        BlocksAtMoment {
            breakdown: self.worst,
            trace: self.traces.worst(&self.table),
        }
    }

    /// `running_phase` has the peak and the present level of the running phase, if it is observed.
    pub fn of_run(&mut self, running_phase: Option<(Level, Level)>) -> BlocksOfRun {
        let mut origins = self.history.clone();
        if let Some((peak, now)) = running_phase {
            origins.end_phase(self.phase, &self.phase_so_far(peak, now.into()));
        }
        let (boundary, sites) = (&self.traces.step_boundary, &self.table.sites);
        let traced = (boundary.blocks_at_start(&self.table)).filter_map(|(_, block)| {
            let stack = block.stack.filter(|_| block.line.is_none())?;
            let origin = boundary.ages.origin(&block);
            (origin == Origin::Setup || sites.is_rising(block.site)).then_some(TracedBlock {
                site: block.site,
                stack,
                bytes: block.bytes,
                origin,
            })
        });
        BlocksOfRun {
            origins,
            has_blocks: self.table.has_blocks,
            omitted: self.blocks_omitted,
            grown_sites: sites.grown().cloned().collect(),
            traced: traced.collect(),
            piles: self.piles.all(),
            loop_stacks: self.piles.loop_stacks(),
            described: self.traces.described(&self.table),
            worst_step: self.traces.worst_step(&self.table),
            typical: self.traces.typical(&self.table),
        }
    }
}
