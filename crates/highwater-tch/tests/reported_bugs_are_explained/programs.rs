use highwater_tch::{self as hw, Scoped};
use tch::nn::{self, Module};
use tch::{Device, Kind, TchError, Tensor};

fn encoder() -> (impl Module, nn::VarStore) {
    let weights = nn::VarStore::new(Device::Cpu);
    let linear = |name, inputs, outputs| {
        Scoped::new(
            name,
            nn::linear(weights.root() / name, inputs, outputs, Default::default()),
        )
    };
    let model = (nn::seq().add(linear("up", 64, 256)))
        .add_fn(|x| x.gelu("none"))
        .add(linear("down", 256, 64));
    hw::track(&weights);
    (model, weights)
}

fn batch() -> Tensor {
    Tensor::ones([256, 64], (Kind::Float, Device::Cpu))
}

/// An optimizer adds the weight to its gradient outside `no_grad`, so its mean square has a graph.
pub fn weight_decay_with_gradients(is_cured: bool) -> Result<(), TchError> {
    let (model, weights) = encoder();
    let mut weights = weights.trainable_variables();
    let mut mean_squares = Vec::from_iter(weights.iter().map(Tensor::zeros_like));
    for _ in 0..40 {
        hw::step(|| {
            hw::backward(&model.forward(&batch()).square().mean(None))?;
            for (weight, mean_square) in weights.iter_mut().zip(&mut mean_squares) {
                let mut gradient = weight.grad() + &*weight * 1e-4;
                if is_cured {
                    gradient = gradient.detach();
                }
                *mean_square = &*mean_square * 0.9 + gradient.square() * 0.1;
                tch::no_grad(|| *weight -= gradient / (mean_square.sqrt() + 1e-8) * 1e-3);
                weight.zero_grad();
            }
            Ok::<_, TchError>(())
        })?;
    }
    Ok(())
}

/// Sentences are encoded in batches outside `no_grad`, so each embedding keeps its batch's graph.
pub fn embeddings_with_gradients(is_cured: bool) -> Result<(), TchError> {
    let (model, _weights) = encoder();
    let _no_grad = is_cured.then(tch::no_grad_guard);
    let mut embeddings = Vec::new();
    hw::evaluate(|| {
        for _ in 0..20 {
            embeddings.push(model.forward(&batch()).f_mean_dim(0, false, None)?);
        }
        Tensor::f_stack(&embeddings, 0).map(drop)
    })
}
