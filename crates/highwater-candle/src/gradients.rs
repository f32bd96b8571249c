//! Gradients that count as model data for as long as they live.

use crate::device::{bytes_by_device, bytes_of, device_id};
use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, TensorId};
use highwater::adapter::uncounted;
use highwater::{DeviceId, Kind, ModelData};
use std::fmt;
use std::ops::{Deref, DerefMut};

/// What [`backward`](crate::backward) returns: a [`GradStore`] whose variables' gradients are model
/// data until it is dropped.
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
#[derive(Default)]
pub struct Gradients {
    store: GradStore,
    variables: Vec<TensorId>,
    lines: Lines,
}

impl Gradients {
    pub(crate) fn uncounted(store: GradStore) -> Self {
        let mut gradients = Self::default();
        gradients.store = store;
        gradients
    }

    pub(crate) fn counted(store: GradStore, variables: &[&Tensor], lines: Lines) -> Self {
        let mut gradients = Self {
            store,
            variables: uncounted(|| variables.iter().map(|variable| variable.id()).collect()),
            lines,
        };
        gradients.recount();
        gradients
    }

    /// Runs [`backward`](crate::backward) on `loss`, and adds the variables' gradients to these.
    ///
    /// Unlike [`GradStore::extend`], it keeps no gradient of an input or a mask. Those hold on to
    /// activations, so the sum would grow with each pass.
    ///
    /// # Errors
    ///
    /// Those of `backward`. If an addition fails, as when memory runs out, the sum is incomplete.
    pub fn accumulate(&mut self, loss: &Tensor) -> Result<()> {
        let mut other = crate::backward(loss)?;
        let mut kept = GradStore::default();
        for node in loss.sorted_nodes() {
            if let Some(gradient) = other.store.get(node).filter(|_| node.is_variable()) {
                kept.insert(node, gradient.detach());
            }
        }
        uncounted(|| {
            let variables = &mut self.variables;
            variables.extend(other.variables.iter());
            variables.sort_unstable_by_key(|&id| crate::tape::number(id));
            variables.dedup();
        });
        // From here on, those of `other` are temporaries of the sum.
        other.lines.set(&[]);
        drop(other);
        let result = self.store.extend(kept);
        self.recount();
        result
    }

    fn recount(&mut self) {
        let gradients = self.variables.iter().flat_map(|&id| self.store.get_id(id));
        self.lines.set(&bytes_by_device(gradients));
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
        free_within(&mut self.lines.0, &mut self.store);
    }
}

/// Empties `store` inside every line's bracket, so that no reading sees one without the other.
fn free_within(lines: &mut [Line], store: &mut GradStore) {
    match lines {
        [] => *store = GradStore::default(),
        [line, rest @ ..] => line.data.free(line.bytes, || free_within(rest, store)),
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gradients").field(&self.store).finish()
    }
}

struct Line {
    device: DeviceId,
    bytes: u64,
    data: ModelData,
}

/// The ledger's lines for one set of gradients, one for each device.
#[derive(Default)]
pub(crate) struct Lines(Vec<Line>);

impl Lines {
    fn on(&mut self, device: DeviceId) -> &mut Line {
        let known = self.0.iter().position(|line| line.device == device);
        let index = known.unwrap_or_else(|| {
            self.0.push(Line {
                device,
                bytes: 0,
                data: ModelData::new(device, Kind::Gradients),
            });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// Counts the gradients of these weights, which exist already.
    pub(crate) fn add(&mut self, weights: &[Tensor]) {
        for alike in weights.chunk_by(|a, b| a.device().same_device(b.device())) {
            let bytes = alike.iter().filter(|w| w.is_variable()).map(bytes_of).sum();
            if let Some(device) = device_id(alike[0].device()).filter(|_| bytes > 0) {
                let line = self.on(device);
                line.bytes += bytes;
                line.data.add(bytes);
            }
        }
    }

    fn set(&mut self, totals: &[(DeviceId, u64)]) {
        for &(device, _) in totals {
            self.on(device);
        }
        for line in &mut self.0 {
            let total = totals.iter().find(|(device, _)| *device == line.device);
            let bytes = total.map_or(0, |&(_, bytes)| bytes);
            if bytes > line.bytes {
                line.data.add(bytes - line.bytes);
            } else if bytes < line.bytes {
                line.data.remove(line.bytes - bytes);
            }
            line.bytes = bytes;
        }
    }
}
