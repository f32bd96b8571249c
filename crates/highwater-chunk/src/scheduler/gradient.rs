//! Gradients on their way into chunks, and on to the other ranks.

use super::{GradientLayout, Scheduler};
use crate::TensorState::{Compute, Free, Hold, ReadyForReduce};
use crate::{Error, Intent, Lease, Manager, Refusal, TensorId};

/// The room for one complete gradient, from [`Scheduler::begin_gradient`].
///
/// ```
/// use highwater::{Kind, Phase};
/// use highwater_chunk::{DType, Group, Manager, Memory, Placement, Scheduler};
///
/// let mut manager = Manager::builder(Memory::host()).build()?;
/// let bias = manager.append(&Group::new("param", Kind::Parameters), "bias", DType::F32, 1)?;
/// let sum = manager.append(&Group::new("grad", Kind::Gradients), "bias.grad", DType::F32, 1)?;
/// let mut scheduler = Scheduler::new(manager, Placement::Host);
///
/// scheduler.before("linear", Phase::Backward, &[bias])?;
/// scheduler.after(Phase::Backward, &[bias])?;
/// let gradient = scheduler.begin_gradient(bias, sum)?;
/// scheduler.manager_mut().write(sum, &[0.5 * gradient.scale() as f32])?;
/// scheduler.end_gradient(gradient)?;
/// scheduler.end_pass()?;
/// assert_eq!(scheduler.manager().read::<f32>(sum)?, [0.5]);
/// # Ok::<(), highwater_chunk::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "pass it to `Scheduler::end_gradient`"]
pub struct Gradient {
    lease: Lease,
    parameter: TensorId,
    into: TensorId,
    scale: f64,
}

impl Gradient {
    /// Where the gradient goes, on the device.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// What to multiply the gradient by, so that the sum over the ranks is their mean.
    pub fn scale(&self) -> f64 {
        self.scale
    }
}

impl Scheduler {
    /// When a parameter's gradient is complete: puts it and `into` in ready_for_reduce, and lends
    /// `into` on the device.
    ///
    /// If `into` is a tensor of its own, add the scaled gradient to it: it holds zeros, or on one
    /// rank the sum of the passes since [`Manager::zero`]. If it is the parameter itself, overwrite
    /// it, and keep a master copy in another group.
    pub fn begin_gradient(
        &mut self,
        parameter: TensorId,
        into: TensorId,
    ) -> Result<Gradient, Error> {
        let position = self.manager.locate(into)?.0;
        for chunk in [self.manager.locate(parameter)?.0, position] {
            if self.manager.is_frozen(chunk) {
                return Err(self.manager.chunks[chunk].refuse("reduce", Refusal::Frozen));
            }
        }
        let limit = self.limit(&[position])?;
        self.note_use(&[into])?;
        let (layout, bring): (_, fn(&mut Manager, usize) -> _) = match parameter == into {
            true => (GradientLayout::InPlace, Manager::access_at),
            false => (GradientLayout::Separate, Manager::access_without_broadcast),
        };
        let (chunk, rank) = (&self.manager.chunks[position], self.manager.rank());
        let keeps_sum = chunk.owned && (self.manager.distributed || rank == 0);
        let is_new = layout == GradientLayout::Separate && !self.gathering.contains_key(&position);
        // Otherwise the next reduce would count the earlier passes once for each rank.
        if is_new && !keeps_sum && chunk.storage.is_some() {
            self.manager.zero(chunk.id())?;
        }
        self.make_resident(&[position], limit, bring)?;
        let lease = self.manager.lend(into, Intent::Write)?;
        self.gathering.insert(position, layout);
        self.make_ready(into)?;
        if !matches!(self.manager.state(parameter)?, Free | Hold) {
            self.make_ready(parameter)?;
        }
        Ok(Gradient {
            lease,
            parameter,
            into,
            scale: 1.0 / f64::from(self.manager.world_size()),
        })
    }

    /// Once the gradient is written: if it was its chunk's last, reduces and releases the chunk.
    pub fn end_gradient(&mut self, gradient: Gradient) -> Result<(), Error> {
        let (parameter, into) = (gradient.parameter, gradient.into);
        drop(gradient);
        if parameter != into && self.manager.state(parameter)? == ReadyForReduce {
            self.manager.transition(parameter, Hold)?;
            self.manager.queue_release(&[parameter])?;
        }
        let (position, _) = self.manager.locate(into)?;
        match self.manager.chunks[position].other_than(ReadyForReduce) {
            Some(_) => Ok(()),
            None => self.reduce(position),
        }
    }

    pub(super) fn reduce_the_rest(&mut self) -> Result<(), Error> {
        while let Some((&position, &layout)) = self.gathering.first_key_value() {
            for tensor in self.manager.chunks[position].tensors() {
                if layout == GradientLayout::InPlace
                    && self.manager.state(tensor)? != ReadyForReduce
                {
                    self.manager.zero_tensor(tensor)?;
                }
                self.make_ready(tensor)?;
            }
            self.reduce(position)?;
        }
        Ok(())
    }

    fn make_ready(&mut self, tensor: TensorId) -> Result<(), Error> {
        match self.manager.state(tensor)? {
            ReadyForReduce => return Ok(()),
            Free | Hold => self.manager.transition(tensor, Compute)?,
            _ => {}
        }
        self.manager.transition(tensor, ReadyForReduce)
    }

    fn reduce(&mut self, position: usize) -> Result<(), Error> {
        self.manager.reduce(self.manager.chunks[position].id())?;
        self.gathering.remove(&position);
        // If a lease is in the way, the end of the pass tries again.
        let _ = self.manager.release_at(position);
        Ok(())
    }
}
