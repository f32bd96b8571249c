//! The backward pass as users call it, and its gradients, which are model data while they live.

use crate::backward::{self, Computed};
use crate::counter;
use crate::device::bytes_by_device;
use crate::ledger::Lines;
use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, TensorId};
use highwater::Kind;
use highwater::adapter::facts::Call;
use highwater::adapter::{note_call, uncounted};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::Location;

/// Runs `loss.backward()` as the backward phase. Every [`scope`](crate::scope) is measured, and the
/// variables' gradients count as model data.
///
/// Call it on the thread that ran the forward pass, and in the same [`step`](crate::step). The
/// result is candle's, with the gradients of inputs and frozen weights in it. If you need only the
/// variables' gradients, [`backward_and_free`] takes less memory.
///
/// ```
/// use candle_core::{Device, Var};
/// use highwater_candle as hw;
///
/// let weight = Var::new(&[1f32, 2.], &Device::Cpu)?;
/// let loss = hw::scope("square", || weight.sqr())?.sum_all()?;
/// let gradients = hw::backward(&loss)?;
/// assert_eq!(gradients.get(&weight).unwrap().to_vec1::<f32>()?, [2., 4.]);
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// It returns the errors of [`Tensor::backward`], and reports them with the scope that was going
/// backward.
#[track_caller]
pub fn backward(loss: &Tensor) -> Result<Gradients> {
    note_call(Call::Backward, Location::caller());
    backward::run(loss, |_, computed| Ok(Gradients::all(computed)))
}

/// Like [`backward`], but it frees all that the optimizer doesn't need.
///
/// In candle the activations live as long as the loss does, and gradients hold on to some of them
/// too. This function drops the loss, detaches the variables' gradients, and drops those of inputs,
/// masks and frozen weights. To log the loss, keep `loss.detach()`: a clone would keep the graph.
///
/// ```
/// use candle_core::{Device, Tensor, Var};
/// use highwater_candle as hw;
///
/// let weight = Var::new(&[1f32, 2.], &Device::Cpu)?;
/// let input = Tensor::new(&[3f32, 4.], &Device::Cpu)?;
/// let loss = weight.mul(&input)?.sum_all()?;
/// let value = loss.detach();
/// let gradients = hw::backward_and_free(loss)?;
/// assert_eq!(gradients.get(&weight).unwrap().to_vec1::<f32>()?, [3., 4.]);
/// assert!(gradients.get(&input).is_none());
/// assert_eq!(value.to_scalar::<f32>()?, 11.);
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// It returns the errors of [`backward`].
#[track_caller]
pub fn backward_and_free(loss: Tensor) -> Result<Gradients> {
    note_call(Call::FreeingBackward, Location::caller());
    note_call(Call::Backward, Location::caller());
    backward::run(loss, |loss, computed| {
        Ok(Gradients::of_variables(&loss, computed))
    })
}

/// What [`backward`] returns: a [`GradStore`] whose variables' gradients are model data until it is
/// dropped.
///
/// ```
/// use candle_core::{Device, Var};
/// use highwater_candle as hw;
///
/// let weight = Var::new(&[1f32], &Device::Cpu)?;
/// let mut sum = hw::Gradients::default();
/// for scale in [2., 3.] {
///     sum.accumulate(&(weight.as_tensor() * scale)?.sum_all()?)?;
/// }
/// assert_eq!(sum.get(&weight).unwrap().to_vec1::<f32>()?, [5.]);
/// # candle_core::Result::Ok(())
/// ```
pub struct Gradients {
    store: GradStore,
    variables: Vec<TensorId>,
    lines: Lines,
}

impl Gradients {
    fn all(computed: Computed) -> Self {
        let mut gradients = Self {
            store: computed.store,
            variables: computed.variables.unwrap_or_default(),
            lines: computed.lines,
        };
        gradients.recount();
        gradients
    }

    /// Keeps only the variables' gradients, and none of the graph behind them.
    fn of_variables(loss: &Tensor, mut computed: Computed) -> Self {
        let variables = computed.variables.get_or_insert_with(|| {
            let nodes = loss.sorted_nodes().into_iter();
            nodes
                .filter(|node| node.is_variable())
                .map(Tensor::id)
                .collect()
        });
        let mut kept = GradStore::default();
        for &variable in variables.iter() {
            if let Some(gradient) = computed.store.get_id(variable) {
                kept.insert_id(variable, gradient.detach());
            }
        }
        computed.store = kept;
        Self::all(computed)
    }

    /// Runs [`backward`] on `loss`, and adds the variables' gradients to these.
    ///
    /// Unlike [`GradStore::extend`], it keeps no gradient of an input or a mask. Those hold on to
    /// activations, so the sum would grow with each pass.
    ///
    /// # Errors
    ///
    /// It returns the errors of `backward`. If an addition fails, as when memory runs out, the sum
    /// is incomplete.
    #[track_caller]
    pub fn accumulate(&mut self, loss: &Tensor) -> Result<()> {
        note_call(Call::FreeingBackward, Location::caller());
        note_call(Call::Backward, Location::caller());
        backward::run(loss, |loss, computed| {
            self.add(Self::of_variables(loss, computed))
        })
    }

    fn add(&mut self, mut other: Self) -> Result<()> {
        uncounted(|| {
            self.variables.append(&mut other.variables);
            self.variables
                .sort_unstable_by_key(|&id| counter::number(id));
            self.variables.dedup();
        });
        if self.store.get_ids().next().is_none() {
            std::mem::swap(&mut self.store, &mut other.store);
            std::mem::swap(&mut self.lines, &mut other.lines);
            return Ok(());
        }
        // From here on, the other's gradients are temporaries of the sum.
        other.lines.set(&[]);
        let result = self.store.extend(std::mem::take(&mut other.store));
        self.recount();
        result
    }

    fn recount(&mut self) {
        let gradients = self.variables.iter().flat_map(|&id| self.store.get_id(id));
        self.lines.set(&bytes_by_device(gradients.clone()));
        self.lines.locate(gradients);
    }
}

impl Default for Gradients {
    fn default() -> Self {
        Self {
            store: GradStore::default(),
            variables: Vec::new(),
            lines: Lines::new(Kind::Gradients),
        }
    }
}

impl Deref for Gradients {
    type Target = GradStore;

    fn deref(&self) -> &GradStore {
        &self.store
    }
}

impl DerefMut for Gradients {
    fn deref_mut(&mut self) -> &mut GradStore {
        &mut self.store
    }
}

impl Drop for Gradients {
    fn drop(&mut self) {
        self.lines.free(|| self.store = GradStore::default());
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gradients").field(&self.store).finish()
    }
}
