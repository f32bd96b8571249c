//! A model with weights of zeros, and its measured passes.

use super::measured::{Measured, ModelSize, Pass};
use super::plain_graph::{PlainGraph, Share};
use super::settings::Settings;
use super::zeros::{Notes, Zeros};
use crate::device::{bytes_of, device_id};
use crate::driver::{Driver, Installed};
use crate::gradients::backward;
use crate::offload::registry::{self, Source};
use crate::offload::stage::Stage;
use crate::offload::training::{Sizes, free_bytes};
use crate::offload::weight::Weight;
use crate::tape::Hold;
use candle_core::{Error, Result, Tensor};
use candle_nn::VarBuilder;
use highwater::adapter::uncounted;
use highwater::status::Period;
use highwater::{Phase, Profile};

/// A run that leaves more bytes than this behind has made a library allocate a buffer for good.
const LIBRARY_BUFFER: u64 = 16 << 10;
/// The gradients are measured in at most so many passes.
const MOST_SHARES: u64 = 32;

pub(super) struct Session<'a, M, L> {
    settings: &'a Settings,
    model: M,
    loss: L,
    stage: Installed<Stage<Zeros>>,
    knows_scopes: bool,
}

fn non_model_peak(period: &Period) -> u64 {
    period.device.map_or(0, |memory| memory.non_model)
}

impl<'a, M, L: FnMut(&M, &[Tensor]) -> Result<Tensor>> Session<'a, M, L> {
    pub(super) fn new(
        settings: &'a Settings,
        constructor: impl FnOnce(VarBuilder<'static>) -> Result<M>,
        loss: L,
    ) -> Result<Self> {
        let (device, rules) = (&settings.device, &settings.rules);
        let (model, registered) =
            registry::construct(Source::Nothing, rules, settings.dtype, device, constructor)?;
        let zeros = Zeros {
            names: uncounted(|| registered.weights.iter().map(|w| w.name.clone()).collect()),
            collector: settings.collector()?,
            watch: settings.watch()?,
            notes: Notes::default(),
        };
        let (weights, inbox) = (registered.weights, registered.inbox);
        let stage = Stage::new(zeros, weights, inbox, rules, device, free_bytes(device)?);
        Ok(Self {
            settings,
            model,
            loss,
            stage: Installed::new(stage),
            knows_scopes: false,
        })
    }

    pub(super) fn model_size(&self) -> ModelSize {
        let stage = self.stage.driver.borrow();
        let sizes = |frozen: bool| {
            let weights = stage.weights.iter().filter(move |w| w.frozen == frozen);
            weights.map(|weight: &Weight| bytes_of(&weight.tensor))
        };
        ModelSize {
            device: device_id(&self.settings.device).unwrap_or_default(),
            dtype: self.settings.dtype,
            trained: sizes(false).sum(),
            frozen: sizes(true).sum(),
            largest: sizes(false).max().unwrap_or(0),
            chunks: Sizes::new(&stage.weights, None),
        }
    }

    pub(super) fn profile(&mut self, batch: &[Tensor]) -> Result<Profile> {
        let batch = self.prepare(batch)?;
        Ok(self.pass(&batch, 0, |_, loss| Ok(loss))?.0)
    }

    /// Measures the batch that `make_batch` makes.
    pub(super) fn measure(
        &mut self,
        mut make_batch: impl FnMut() -> Result<Vec<Tensor>>,
    ) -> Result<Measured> {
        let measured = self.measure_once(&mut make_batch)?;
        // A library's buffer is no cost of the batch. In a second run it is part of the baseline.
        match self.non_model() > measured.baseline + LIBRARY_BUFFER {
            true => self.measure_once(&mut make_batch),
            false => Ok(measured),
        }
    }

    fn measure_once(
        &mut self,
        make_batch: impl FnOnce() -> Result<Vec<Tensor>>,
    ) -> Result<Measured> {
        let baseline = self.non_model();
        let batch = self.prepare(&make_batch()?)?;
        let (profile, offloaded) = self.pass(&batch, baseline, |_, loss| Ok(loss))?;
        let mut watch = self.settings.watch()?;
        let room = match free_bytes(&self.settings.device)? {
            Some(free) => Some(free + watch.lap().end),
            None => watch.capacity(),
        };
        // A gradient may keep its two terms alive, and the gradient of what it was used for.
        let (model, peak) = (
            self.model_size(),
            offloaded.periods.iter().copied().max().unwrap_or(0),
        );
        let most_kept = 3 * (model.trained + model.frozen) + offloaded.after_forward;
        let spare = room.map_or(u64::MAX, |room| {
            (room / 4 * 3).saturating_sub(baseline + peak)
        });
        let shares = most_kept.div_ceil(spare.max(1)).clamp(1, MOST_SHARES);
        let plain = self.plain_pass(&batch, baseline, shares as usize)?;
        Ok(Measured {
            profile,
            offloaded,
            plain,
            baseline,
            room,
        })
    }

    fn non_model(&self) -> u64 {
        self.stage.driver.borrow_mut().store.non_model()
    }

    /// Puts a batch on the device, in the model's dtype.
    fn prepare(&mut self, batch: &[Tensor]) -> Result<Vec<Tensor>> {
        let place = |input: &Tensor| match input.dtype().is_float() {
            true => (input.to_dtype(self.settings.dtype)?).to_device(&self.settings.device),
            false => input.to_device(&self.settings.device),
        };
        let batch = batch.iter().map(place).collect::<Result<Vec<_>>>()?;
        if !std::mem::replace(&mut self.knows_scopes, true) {
            // Until a scope has met its children, it takes their weights for its own.
            self.collect(|session| (session.loss)(&session.model, &batch).map(drop))?;
        }
        Ok(batch)
    }

    /// Runs a forward pass, and the backward pass of what `root_of` makes of the loss.
    fn pass(
        &mut self,
        batch: &[Tensor],
        baseline: u64,
        root_of: impl FnOnce(&Self, Tensor) -> Result<Tensor>,
    ) -> Result<(Profile, Pass)> {
        let (profile, mut pass) = self.collect(|session| {
            let level = |session: &Self| session.non_model().saturating_sub(baseline);
            let inputs = level(session);
            let forward = || (session.loss)(&session.model, batch);
            let loss = highwater::phase(Phase::Forward, forward)?;
            let after_forward = level(session);
            let root = root_of(session, loss)?;
            let _gradients = backward(&root)?;
            Ok(Pass {
                periods: Vec::new(),
                inputs,
                after_forward,
                after_backward: level(session),
            })
        })?;
        let peaks = profile.periods.iter().map(non_model_peak);
        pass.periods = uncounted(|| peaks.map(|peak| peak.saturating_sub(baseline)).collect());
        Ok((profile, pass))
    }

    /// A pass that keeps all gradients, as the sum of `count` passes that each keep a share.
    fn plain_pass(&mut self, batch: &[Tensor], baseline: u64, count: usize) -> Result<Pass> {
        let mut keeping = |index| self.pass_keeping(Share { index, count }, batch, baseline);
        if count == 1 {
            return keeping(0);
        }
        let base = keeping(count)?;
        let mut sum = uncounted(|| base.clone());
        for index in 0..count {
            sum.add_share(&keeping(index)?, &base);
        }
        Ok(sum)
    }

    /// A gradient that is handed on, as those of a checkpointed layer are, counts by its size.
    fn pass_keeping(&mut self, share: Share, batch: &[Tensor], baseline: u64) -> Result<Pass> {
        let frees_frozen = self.settings.training.frees_frozen_gradients;
        let mut surplus = Vec::new();
        let (profile, mut pass) = self.pass(batch, baseline, |session, loss| {
            let weights = &session.stage.driver.borrow().weights;
            let graph = uncounted(|| PlainGraph::new(&loss, weights, frees_frozen, share))?;
            surplus = graph.surplus;
            Ok(graph.root)
        })?;
        let without_surplus = |bytes: u64, made_before: u64| {
            let made = surplus.iter().filter(|(number, _)| *number < made_before);
            bytes.saturating_sub(made.map(|(_, bytes)| bytes).sum())
        };
        let notes = &self.stage.driver.borrow().store.notes;
        let periods = profile.periods.iter();
        let before_optimizer = periods.take_while(|period| period.phase != Phase::Optimizer);
        pass.periods.truncate(before_optimizer.count());
        for (peak, start) in pass.periods.iter_mut().zip(&notes.starts) {
            *peak = without_surplus(*peak, start.counter) + start.gradients;
        }
        let at_the_end = notes.before_optimizer.unwrap_or(0).saturating_sub(baseline);
        let handed_on = notes
            .starts
            .get(pass.periods.len())
            .map_or(0, |it| it.gradients);
        pass.after_backward = without_surplus(at_the_end, u64::MAX) + handed_on;
        pass.after_forward = without_surplus(pass.after_forward, u64::MAX);
        Ok(pass)
    }

    /// Runs `work` as one step of a new collector, and returns its profile.
    fn collect<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Profile, T)> {
        let _hold = Hold::Step.begin();
        {
            let store = &mut self.stage.driver.borrow_mut().store;
            (store.collector, store.notes) = (self.settings.collector()?, Notes::default());
            store.collector.start().map_err(Error::wrap)?;
        }
        let outcome = work(self).map_err(|error| {
            let cure = self.stage.driver.borrow().cure_outside_scopes(&error);
            match cure {
                Some(cure) => error.context(cure),
                None => error,
            }
        })?;
        let collector = &mut self.stage.driver.borrow_mut().store.collector;
        collector.finish().map_err(Error::wrap)?;
        let profile = collector.profile().map_err(Error::wrap)?;
        Ok((uncounted(|| profile.clone()), outcome))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DryRun, scope};
    use candle_core::{DType, Device, Module};
    use candle_nn::Linear;
    use highwater::probe::CountingAllocator;

    #[global_allocator]
    static ALLOCATOR: CountingAllocator = CountingAllocator::new();

    /// Frozen layers, each with a trained matrix beside it.
    fn adapted_layers(vb: VarBuilder) -> Result<Vec<(Linear, Tensor)>> {
        let layer = |vb: VarBuilder| {
            let base = candle_nn::linear(32, 32, vb.pp("base"))?;
            Ok((base, vb.get((32, 32), "adapter")?))
        };
        (0..8).map(|index| layer(vb.pp(index))).collect()
    }

    fn loss(layers: &[(Linear, Tensor)], batch: &[Tensor]) -> Result<Tensor> {
        let mut x = batch[0].clone();
        for (index, (base, adapter)) in layers.iter().enumerate() {
            x = scope(&index.to_string(), || {
                (base.forward(&x)? + x.matmul(adapter)?)?.tanh()
            })?;
        }
        x.sum_all()
    }

    #[test]
    fn without_room_for_the_gradients_a_plain_pass_is_the_sum_of_its_shares() -> Result<()> {
        let dry = DryRun::new(&Device::Cpu).dtype(DType::F32);
        let dry = dry.frozen(|name| name.contains("base"));
        for dry in [dry.clone(), dry.frees_frozen_gradients()] {
            let [summed, whole] = dry.tracked(|| {
                let mut session = Session::new(&dry.settings, adapted_layers, |m, b| loss(m, b))?;
                let batch =
                    session.prepare(&[Tensor::zeros((4096, 32), DType::F32, &Device::Cpu)?])?;
                let mut peak = |shares| -> Result<u64> {
                    let baseline = session.non_model();
                    let periods = session.plain_pass(&batch, baseline, shares)?.periods;
                    Ok(periods.into_iter().max().unwrap_or(0))
                };
                // The matrix library allocates its buffers in the first pass.
                peak(1)?;
                Ok([peak(4)?, peak(1)?])
            })?;
            let ratio = summed as f64 / whole as f64;
            assert!((0.99..1.03).contains(&ratio), "{summed} for {whole}");
        }
        Ok(())
    }
}
