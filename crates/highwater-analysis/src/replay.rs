//! Replays a run's traces with changes, and returns the peak that the changed program would have.
//!
//! Each trace becomes the [`Lives`] of its blocks. A change edits those lives, and the batch size
//! then scales them. The run's peak is that of the highest trace.

mod accumulation;
pub(crate) mod allocator;
mod batch;
mod checkpoint;
mod lives;
mod optimizer;
mod partial;
mod precision;
mod repeated;
mod shards;
mod sizes;
mod unfinished;

pub use lives::{Life, Lives, NEVER, Span, Time};
pub use repeated::RepeatedBlock;

use highwater_status::evidence::{DeviceEvidence, Evidence, TraceKind};
use highwater_status::facts::{Checkpointing, Facts, Optimizer, Parallelism, Update};
use highwater_status::measurements::Framework;
use highwater_status::{Origin, Phase};
use lives::{Curve, Event};
use std::cell::OnceCell;

/// A change to the program.
#[derive(Clone)]
pub enum Change<'a> {
    /// Each training pass has this batch size.
    Batch(u64),
    /// The same, and a step accumulates the gradients of several such passes.
    Split(u64),
    /// Layers keep only their outputs, and run again in the backward pass.
    Checkpoint {
        /// The layers' paths, with `*` for any text and commas between several patterns.
        pattern: String,
        /// How many of them, from the first on. `None` stands for all.
        count: Option<usize>,
    },
    /// Another optimizer.
    Optimizer(OptimizerChange),
    /// A lower precision.
    Precision(Precision),
    /// FSDP over this many ranks, with a unit for each repeated block and one for the rest.
    Shards(u64),
    /// Any other edit. A cure that lets go of blocks shortens, shrinks or removes their lives.
    Edit(&'a dyn Fn(&mut Lives)),
}

/// Another optimizer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptimizerChange {
    /// The same state, and no temporaries.
    Fused,
    /// One byte for each value of the state, and no temporaries.
    EightBit,
    /// SGD without momentum, which has no state.
    Sgd,
}

/// A lower precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// float32 weights, with the forward pass under bf16 autocast.
    Autocast,
    /// bf16 weights, and so bf16 gradients, state and activations.
    Bf16,
}

/// Why the evidence can't answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    /// There is nothing to replay.
    #[error("no step has been traced yet")]
    NoStep,
    /// The evidence file had no room for a step's trace.
    #[error("its steps have too many blocks for the evidence file, so none can be replayed")]
    TooLarge,
    /// The traces hold only boundaries.
    #[error("this device's allocator doesn't report its blocks")]
    NoBlocks,
    /// The data can't be followed through compiled code.
    #[error("the model is compiled, so it isn't known which blocks grow with the batch")]
    Compiled,
    /// The adapter told no batch size.
    #[error("the run doesn't tell its batch size")]
    NoBatch,
    /// Too many blocks have no power.
    #[error("it isn't known for enough blocks whether they grow with the batch")]
    Growth,
    /// Some layers would take another path at a larger batch.
    #[error(
        "burn's `Linear` needs much more memory above a certain batch size, unless the sequences' \
         length is a multiple of 32"
    )]
    Jump,
    /// A pattern matches nothing.
    #[error("no scope of the forward pass matches `{0}`")]
    NoSuchLayer(String),
    /// The change can't be made, or its effect isn't modelled. This is the reason.
    #[error("{0}")]
    Unsupported(&'static str),
}

/// The traces of one device, ready to be replayed.
pub struct Replay<'a> {
    evidence: &'a Evidence,
    device: &'a DeviceEvidence,
    stretches: Vec<Lives>,
    /// The batch size of the highest step, or why the blocks can't be scaled.
    batch: Result<u64, Unknown>,
}

/// The stretches after all changes but that of the batch size.
pub struct Changed {
    /// Each with its events, once the allocator's model has needed them.
    stretches: Vec<(Lives, Curve, OnceCell<Vec<Event>>)>,
    batch: Result<u64, Unknown>,
}

impl<'a> Replay<'a> {
    /// Prepares the device's traces. Of `evidence`, only the tables are read.
    pub fn of(evidence: &'a Evidence, device: &'a DeviceEvidence) -> Result<Self, Unknown> {
        let measured = &device.measurements;
        if !device.has_blocks && !device.traces.is_empty() {
            return Err(Unknown::NoBlocks);
        }
        // A failure that the job has got past says nothing about its steps.
        let is_fatal = |steps_before| measured.last_finished_step < Some(steps_before);
        let mut traces: Vec<_> = (device.traces.iter())
            .filter(|it| it.kind != TraceKind::Failed || is_fatal(it.steps_before))
            .collect();
        // One stretch is often kept for several reasons.
        traces.sort_by_key(|it| (it.steps_before, it.step, it.kind != TraceKind::Failed));
        traces.dedup_by_key(|it| (it.steps_before, it.step));
        let mut stretches: Vec<_> = traces.iter().map(|it| Lives::of(evidence, it)).collect();
        for lives in &mut stretches {
            lives.value_bytes = value_bytes(measured.facts.weights_dtype.as_deref());
            lives.is_unfinished |= lives.step.is_some() && lives.step > measured.last_finished_step;
        }
        // A job that only evaluates is known to have no steps once it has finished.
        let only_evaluates = measured.has_ended
            && measured.failure.is_none()
            && measured.phases.contains_key(&Phase::Eval);
        if stretches.iter().all(|it| it.step.is_none()) && (stretches.is_empty() || !only_evaluates)
        {
            return Err(match device.traces_omitted {
                0 => Unknown::NoStep,
                _ => Unknown::TooLarge,
            });
        }
        let batch = batch::tell_growth(&mut stretches, measured);
        let jumps = |batch| {
            stretches
                .iter()
                .any(|it| sizes::will_jump(it, evidence, batch))
        };
        let batch = batch.and_then(|it| {
            if jumps(it) {
                Err(Unknown::Jump)
            } else {
                Ok(it)
            }
        });
        for life in stretches.iter_mut().flat_map(|it| &mut it.lives) {
            life.is_bounded = life
                .tensor(evidence)
                .is_some_and(|it| it.is_bounded_scratch);
        }
        let mut replay = Self {
            evidence,
            device,
            stretches,
            batch,
        };
        replay.add_what_is_sure_to_come();
        replay.add_untraced_evaluation();
        Ok(replay)
    }

    fn facts(&self) -> &'a Facts {
        &self.device.measurements.facts
    }

    fn framework(&self) -> Framework {
        self.device.measurements.framework
    }

    fn is_libtorch(&self) -> bool {
        self.framework().is_libtorch()
    }

    fn add_what_is_sure_to_come(&mut self) {
        let (facts, is_libtorch) = (self.facts(), self.is_libtorch());
        let update = self.device.measurements.phases.get(&Phase::Optimizer);
        for lives in self.stretches.iter_mut().filter(|it| it.step.is_some()) {
            if lives.is_unfinished {
                unfinished::add_model_data(lives, facts, is_libtorch);
            } else if let Some(update) = update.filter(|_| lives.is_partial) {
                partial::add_update(lives, update);
            }
            optimizer::keep_state_from_start(lives);
        }
    }

    /// An evaluation has a trace only if it holds the peak, but a change can lower the steps below it.
    fn add_untraced_evaluation(&mut self) {
        // The last part of a long evaluation may begin inside its phase.
        let is_traced = |lives: &Lives| {
            lives.phases(Phase::Eval).next().is_some()
                || lives.step.is_none() && lives.lives.iter().any(|it| it.origin == Origin::Eval)
        };
        let visit = self.device.measurements.phases.get(&Phase::Eval);
        if let Some(visit) = visit.filter(|_| !self.stretches.iter().any(is_traced))
            && let Some(step) = self.stretches.iter_mut().find(|it| it.step.is_some())
        {
            let own = visit.at_peak[Origin::Eval] as f64 + visit.at_peak[Origin::Other] as f64;
            let bytes = own.min(visit.peak as f64 - step.sum(|it| it.freed == NEVER));
            let life = Life::new(bytes.max(0.0), step.end, step.end + 1);
            step.lives.push(Life {
                phase: Phase::Eval,
                origin: Origin::Eval,
                ..life
            });
        }
    }

    /// The batch size that the run had.
    pub fn batch(&self) -> Result<u64, Unknown> {
        self.batch.clone()
    }

    /// Passes of at most this size, which together make up the run's own batch. A job that doesn't
    /// train just gets that batch.
    pub fn smaller_batch(&self, most: u64) -> Option<Change<'static>> {
        let own = self.batch().ok().filter(|own| (1..*own).contains(&most))?;
        Some(match self.device.measurements.means_to_train() {
            true => Change::Split(own.div_ceil(own.div_ceil(most))),
            false => Change::Batch(most),
        })
    }

    /// The unchanged stretches, in the order in which they ran.
    pub fn stretches(&self) -> &[Lives] {
        &self.stretches
    }

    /// Whether a step that never finished has been completed by an estimate.
    pub fn is_estimate(&self) -> bool {
        self.stretches.iter().any(|it| it.is_unfinished)
    }

    /// The layers that are worth checkpointing, such as a transformer's blocks.
    pub fn repeated_block(&self) -> Option<RepeatedBlock> {
        let steps = self.stretches.iter().filter(|it| it.step.is_some());
        repeated::find(self.evidence, steps.max_by_key(|it| it.spans.len())?)
    }

    /// The run's peak with these changes.
    pub fn peak(&self, changes: &[Change<'_>]) -> Result<u64, Unknown> {
        self.changed(changes)?.peak_at(batch_of(changes))
    }

    /// Makes all of `changes`, but leaves the batch size open.
    pub fn changed(&self, changes: &[Change<'_>]) -> Result<Changed, Unknown> {
        // Each change expects the sizes that those before it in this order leave.
        let mut changes: Vec<_> = changes.iter().collect();
        changes.sort_by_key(|change| match change {
            Change::Batch(_) | Change::Edit(_) => 0,
            Change::Precision(_) => 1,
            Change::Checkpoint { .. } | Change::Split(_) => 2,
            Change::Optimizer(_) => 3,
            Change::Shards(_) => 4,
        });
        let mut stretches = self.stretches.clone();
        for change in changes {
            self.apply(change, &mut stretches)?;
        }
        let stretches = stretches.into_iter().map(|mut lives| {
            if lives.is_unfinished {
                let is_candle = self.framework() == Framework::Candle;
                unfinished::add_rest_of_pass(&mut lives, self.evidence, self.facts(), is_candle);
            }
            let curve = lives.curve();
            (lives, curve, OnceCell::new())
        });
        Ok(Changed {
            stretches: stretches.collect(),
            batch: self.batch(),
        })
    }

    /// Whether the change is open to this program, and its effect is modelled.
    pub fn allows(&self, change: &Change<'_>) -> Result<(), Unknown> {
        let (facts, framework) = (self.facts(), self.framework());
        let is_float32 = facts.weights_dtype.as_deref() == Some("f32");
        let is_training = self.device.measurements.means_to_train();
        let reason = match change {
            Change::Edit(_) => return Ok(()),
            Change::Batch(_) | Change::Split(_) => return self.batch().map(drop),
            Change::Checkpoint { .. } | Change::Optimizer(_) | Change::Shards(_)
                if !is_training =>
            {
                "the job doesn't train"
            }
            Change::Checkpoint { .. } if facts.checkpointing == Some(Checkpointing::On) => {
                "the loop already checkpoints"
            }
            Change::Checkpoint { .. } if matches!(framework, Framework::Burn | Framework::Tch) => {
                "this framework can't checkpoint a chosen layer"
            }
            Change::Checkpoint { .. } | Change::Precision(_) if facts.is_compiled => {
                return Err(Unknown::Compiled);
            }
            Change::Checkpoint { .. } | Change::Optimizer(OptimizerChange::Sgd) => return Ok(()),
            _ if framework != Framework::PyTorch => "this change can be replayed only for PyTorch",
            Change::Optimizer(OptimizerChange::Fused) if !facts.optimizers.iter().any(can_fuse) => {
                "the optimizer is fused already, or has no fused form"
            }
            Change::Precision(_) if !is_float32 => "the weights aren't float32",
            Change::Precision(Precision::Autocast) if facts.autocast.is_some() => {
                "the loop already runs under autocast"
            }
            Change::Precision(_) => return self.batch().map(drop),
            Change::Shards(_) if facts.parallelism == Some(Parallelism::Fsdp) => {
                "the model is already sharded"
            }
            Change::Optimizer(_) | Change::Shards(_) => return Ok(()),
        };
        Err(Unknown::Unsupported(reason))
    }

    fn apply(&self, change: &Change<'_>, stretches: &mut [Lives]) -> Result<(), Unknown> {
        self.allows(change)?;
        let evidence = self.evidence;
        let layers =
            |pattern: &str, count| checkpoint::layers(evidence, &self.stretches, pattern, count);
        let each = stretches.iter_mut();
        match *change {
            Change::Batch(_) => {}
            Change::Split(_) => each.for_each(|it| accumulation::apply(it, self.is_libtorch())),
            Change::Edit(edit) => each.for_each(edit),
            Change::Checkpoint { ref pattern, count } => {
                let layers = layers(pattern, count)?;
                let is_graph_whole = self.framework() == Framework::Candle;
                each.for_each(|it| checkpoint::apply(it, &layers, is_graph_whole));
            }
            Change::Optimizer(optimizer) => {
                each.for_each(|it| optimizer::apply(it, optimizer, self.is_libtorch()));
            }
            Change::Precision(precision) => {
                each.for_each(|it| precision::apply(it, precision, evidence));
            }
            Change::Shards(ranks) => {
                let units = self.repeated_block().map(|it| layers(&it.pattern, None));
                let units = units.transpose()?.unwrap_or_default();
                each.for_each(|it| shards::apply(it, ranks, &units, evidence));
            }
        }
        Ok(())
    }

    /// How many layers match a pattern of [`Change::Checkpoint`].
    pub fn count_layers(&self, pattern: &str) -> usize {
        let layers = checkpoint::layers(self.evidence, &self.stretches, pattern, None);
        layers.map_or(0, |layers| layers.len())
    }

    /// The most bytes that the lives which `is_counted` picks have at once.
    pub fn peak_of(&self, is_counted: impl Fn(&Life) -> bool) -> u64 {
        lives::peak_of(&self.stretches, is_counted)
    }
}

fn value_bytes(dtype: Option<&str>) -> f64 {
    match dtype {
        Some("f16" | "bf16") => 2.0,
        Some("f64") => 8.0,
        _ => 4.0,
    }
}

fn can_fuse(optimizer: &Optimizer) -> bool {
    ["Adam", "AdamW", "SGD", "Adagrad"].contains(&&*optimizer.name)
        && optimizer.update != Some(Update::Fused)
}

/// The batch size that `changes` ask for.
pub fn batch_of(changes: &[Change<'_>]) -> Option<u64> {
    changes.iter().rev().find_map(|change| match change {
        Change::Batch(batch) | Change::Split(batch) => Some(*batch),
        _ => None,
    })
}

impl Changed {
    /// The peak at this batch size, or else at the run's own.
    pub fn peak_at(&self, batch: Option<u64>) -> Result<u64, Unknown> {
        let factor = self.factor(batch)?;
        let peaks = self.stretches.iter().map(|it| it.1.peak(factor));
        Ok(peaks.max().unwrap_or(0))
    }

    /// Whether PyTorch's caching allocator would serve every block from `room` bytes.
    pub fn fits_in_cache(&self, batch: Option<u64>, room: u64) -> Result<bool, Unknown> {
        let factor = self.factor(batch)?;
        let steps = self.stretches.iter().filter(|it| it.0.step.is_some());
        let highest = steps.max_by_key(|(_, curve, _)| curve.peak(factor));
        Ok(highest.is_none_or(|(lives, _, events)| {
            allocator::serves(
                lives,
                events.get_or_init(|| lives.events(|_| true)),
                factor,
                room,
            )
        }))
    }

    fn factor(&self, batch: Option<u64>) -> Result<f64, Unknown> {
        batch.map_or(Ok(1.0), |it| Ok(it as f64 / self.batch.clone()? as f64))
    }
}
