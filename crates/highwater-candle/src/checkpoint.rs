//! Checkpointing: a layer keeps only its inputs and its output, and runs again going backward.
//!
//! The output is grafted onto a chain with one link for each input and each variable that the layer
//! has used. Its backward pass computes their gradients, and each link then hands one to candle.

mod draws;

pub use draws::{dropout, keep_random};

use crate::backward;
use crate::graft::graft;
use candle_core::{DType, Device, Result, Tensor, Var, bail};
use draws::Draws;
use highwater::adapter::note_checkpointing;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Runs `layer` on `input`, and frees all of its activations. The backward pass runs it once more,
/// and gives the same gradients as without this call.
///
/// The layer lives on in the graph, so it must own what it uses: clone it, or share it in an `Arc`.
/// It gets a contiguous input, and must give the same output both times. So use [`dropout`] in place
/// of candle's, and draw other random values with [`keep_random`].
///
/// ```
/// use candle_core::{DType, Device, Module, Tensor};
/// use candle_nn::{VarBuilder, VarMap};
/// use highwater_candle as hw;
///
/// let varmap = VarMap::new();
/// let vb = VarBuilder::from_varmap(&varmap, DType::F32, &Device::Cpu);
/// let layers = [candle_nn::linear(8, 8, vb.pp(0))?, candle_nn::linear(8, 8, vb.pp(1))?];
/// let mut x = Tensor::ones((4, 8), DType::F32, &Device::Cpu)?;
/// for layer in &layers {
///     let layer = layer.clone();
///     x = hw::checkpoint(&x, move |x| hw::dropout(&layer.forward(x)?.gelu()?, 0.1))?;
/// }
/// assert!(hw::backward(&x.sum_all()?)?.get(layers[0].weight()).is_some());
/// # candle_core::Result::Ok(())
/// ```
///
/// # Errors
///
/// It returns the errors of `layer`. The backward pass fails if the second output differs.
pub fn checkpoint(
    input: &Tensor,
    layer: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    checkpoint_many(&[input], move |inputs| layer(&inputs[0]))
}

/// Like [`checkpoint`], for a layer with several inputs, such as a decoder's.
///
/// A layer may also capture an activation. Its gradient is then right too, but each backward pass of
/// the layer goes through all that has led to that activation.
///
/// # Errors
///
/// It returns the same errors as `checkpoint`.
pub fn checkpoint_many(
    inputs: &[&Tensor],
    layer: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    note_checkpointing(true);
    let values = inputs.iter().map(|input| input.detach().contiguous());
    let values = values.collect::<Result<Vec<_>>>()?;
    let (output, draws) = Draws::record(|| layer(&values));
    let output = output?;
    let is_tracked: Vec<_> = inputs.iter().map(|it| is_in_graph(it)).collect();
    let nodes = output.sorted_nodes().into_iter().rev();
    let variables = nodes.filter(|node| node.is_variable() && is_in_graph(node));
    let mut variables: Vec<_> = variables.cloned().collect();
    if variables.is_empty() && is_in_graph(&output) {
        // An offloaded weight takes its gradient by itself, but the layer must go backward for that.
        variables.push(anchor(output.device())?);
    }
    // The activations go here, before the output is copied.
    let output = { output }.detach();

    // The inputs come first in the chain, so that all that has led to them goes backward after it.
    let tracked = inputs.iter().copied().filter(|it| is_in_graph(it));
    let sources: Vec<_> = tracked.chain(&variables).cloned().collect();
    if sources.is_empty() || !output.dtype().is_float() {
        return Ok(output);
    }
    let waiting = Waiting(Arc::new(Mutex::new(vec![None; sources.len()])));
    let chain = waiting.chain(sources)?.to_device(output.device())?;
    let second_run = SecondRun {
        layer: Box::new(layer),
        inputs: values.into_iter().zip(is_tracked).collect(),
        variables,
        draws,
        waiting,
    };
    let nothing = Tensor::zeros((), DType::F32, output.device())?;
    graft(
        &output,
        [&chain, &nothing.clone()],
        move |output, gradient| {
            second_run.backward(output, gradient)?;
            Ok((Some(nothing.clone()), None))
        },
    )
}

/// candle takes a tensor into the graph only if it comes from a variable. What came from a scalar
/// one would pass for a frozen weight.
fn anchor(device: &Device) -> Result<Tensor> {
    Ok(Var::zeros(1, DType::U8, device)?.into_inner())
}

fn is_in_graph(tensor: &Tensor) -> bool {
    tensor.track_op() && tensor.dtype().is_float()
}

/// The gradients of the tracked inputs and then of the variables, until the links take them.
#[derive(Clone)]
struct Waiting(Arc<Mutex<Vec<Option<Tensor>>>>);

impl Waiting {
    fn lock(&self) -> MutexGuard<'_, Vec<Option<Tensor>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `sources` has at least one entry.
    fn chain(&self, sources: Vec<Tensor>) -> Result<Tensor> {
        let mut chain = Tensor::zeros((), DType::F32, sources[0].device())?;
        for (index, source) in sources.into_iter().enumerate() {
            let (before, waiting) = (chain.to_device(source.device())?, self.clone());
            chain = graft(&before, [&before, &source.clone()], move |_, own| {
                let gradient = match waiting.lock()[index].take() {
                    // candle insists on a gradient for each node but a variable.
                    None if !source.is_variable() => Some(source.zeros_like()?),
                    gradient => gradient,
                };
                Ok(((index > 0).then(|| own.clone()), gradient))
            })?;
        }
        Ok(chain)
    }
}

type Layer = Box<dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync>;

/// What the backward pass needs to run a layer again.
struct SecondRun {
    layer: Layer,
    /// The values of each input, and whether it needs a gradient.
    inputs: Vec<(Tensor, bool)>,
    variables: Vec<Tensor>,
    draws: Draws,
    waiting: Waiting,
}

impl SecondRun {
    fn backward(&self, first_output: &Tensor, gradient: &Tensor) -> Result<()> {
        let (mut inputs, mut tracked) = (Vec::new(), 0);
        for (values, is_tracked) in &self.inputs {
            inputs.push(match is_tracked {
                true => self.stand_in(values, tracked)?,
                false => values.clone(),
            });
            tracked += usize::from(*is_tracked);
        }
        let output = self.draws.replay(|| (self.layer)(&inputs))?;
        ensure_same(&first_output.detach(), &output.detach())?;

        let (nothing, gradient) = (
            Tensor::zeros((), DType::F32, output.device())?,
            gradient.detach(),
        );
        let root = graft(&nothing, [&output, &nothing], move |_, _| {
            Ok((Some(gradient.clone()), None))
        })?;
        let store = backward::run(&root, |_, computed| Ok(computed.store))?;
        let of_variables = self
            .variables
            .iter()
            .map(|it| store.get(it).map(Tensor::detach));
        self.waiting.lock().splice(tracked.., of_variables);
        Ok(())
    }

    /// An input whose gradient goes no further, and waits at this index.
    fn stand_in(&self, values: &Tensor, index: usize) -> Result<Tensor> {
        let (anchor, waiting) = (anchor(values.device())?, self.waiting.clone());
        graft(values, [&anchor, &anchor], move |_, gradient| {
            waiting.lock()[index] = Some(gradient.clone());
            Ok((None, None))
        })
    }
}

/// A layer that draws random numbers would get wrong gradients, and nothing else would show it.
fn ensure_same(first: &Tensor, second: &Tensor) -> Result<()> {
    if first.elem_count() == 0 || first.ne(second)?.max_all()?.to_scalar::<u8>()? == 0 {
        return Ok(());
    }
    // Some kernels sum in an order that changes from run to run.
    let tolerance = match first.dtype().size_in_bytes() {
        ..=2 => 2e-2,
        _ => 1e-4,
    };
    let size = |it: &Tensor| {
        it.to_dtype(DType::F32)?
            .abs()?
            .sum_all()?
            .to_scalar::<f32>()
    };
    if size(&(first - second)?)? > tolerance * size(first)? {
        bail!(
            "a layer in `checkpoint` gave another output when it ran again, so its gradients would \
             be wrong. Use `highwater_candle::dropout` in place of candle's, draw other random \
             values with `keep_random`, and change no weight before the backward pass"
        );
    }
    Ok(())
}
