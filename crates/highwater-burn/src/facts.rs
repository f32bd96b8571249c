//! What the loop already does, so that no cure advises it.

use crate::primitive::Extent;
use crate::weights::{self, EachWeight, Place};
use burn::module::{Module, Param};
use burn::tensor::{GradientCheckpointingStrategy, Tensor};
use highwater::DeviceId;
use highwater::adapter::facts::{Optimizer, Update};
use highwater::adapter::{self, Block, Description, uncounted};

pub(crate) fn note_model(model: &impl Module) {
    uncounted(|| weights::walk(model, &mut Shapes));
}

struct Shapes;

impl EachWeight for Shapes {
    fn visit<const D: usize>(&mut self, place: &Place, weight: &Param<Tensor<D>>) {
        let dtype = weight.is_initialized().then(|| weight.dtype().name());
        adapter::note_weight(place.path(), &weight.lazy_shape().dims::<D>(), dtype);
    }
}

/// burn shows no shape of an activation, so only the user can tell the batch size.
pub(crate) fn note_backward<const D: usize>(loss: &Tensor<D>) {
    let strategy = loss.gradient_checkpointing_strategy();
    adapter::note_checkpointing(
        strategy.is_some_and(|it| it != GradientCheckpointingStrategy::Disabled),
    );
    adapter::note_trained_batch(|| None);
}

/// Tells of an optimizer at its first update. burn hides its type.
pub(crate) fn note_optimizer(model: &impl Module, weight_bytes: u64, state_bytes: Option<u64>) {
    note_model(model);
    let mut optimizer = Optimizer::default();
    optimizer.update = Some(Update::Single);
    optimizer.weight_bytes = weight_bytes;
    optimizer.state_copies =
        state_bytes.and_then(|it| (it + weight_bytes / 2).checked_div(weight_bytes));
    adapter::update_facts(|facts| {
        // A sweep makes the same optimizer again for each trial.
        facts
            .optimizers
            .retain(|it| it.weight_bytes != weight_bytes);
        facts.optimizers.push(optimizer);
    });
}

/// Gives the weight's block its shape, which the update's temporaries have too.
pub(crate) fn describe<const D: usize>(
    device: DeviceId,
    place: &Place,
    weight: &Param<Tensor<D>>,
    extent: Extent,
) {
    if let Some(address) = extent.address {
        let shape = weight.dims().map(|size| size as u64);
        let operation = place.is_in_linear().then_some("linear");
        let description = Description::tensor(operation, shape, weight.dtype().name());
        Block::new(device, address, extent.bytes).describe(description);
    }
}
