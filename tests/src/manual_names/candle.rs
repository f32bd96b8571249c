//! The names of candle.md and offloading.md.

use candle_core::backprop::GradStore;
use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{DType, Device, Result, Tensor, Var};
use candle_nn::{BatchNorm, Optimizer, SGD, VarBuilder, VarMap};
use highwater::Profile;
use highwater_candle::{self as hw, DryRun, Offload, Placement};
use highwater_chunk::InProcess;
use std::collections::HashMap;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

fn weights(vb: VarBuilder<'_>, variables: &[Var], quantized: (&QTensor, &QMatMul)) -> Result<()> {
    let tensor: Tensor = hw::freeze_tensor(&hw::freeze(vb).get(4, "base")?)?;
    hw::track(variables);
    hw::track(quantized.0);
    hw::track(quantized.1);
    hw::track(&HashMap::from([("base".to_owned(), tensor.clone())]));
    hw::untrack(&tensor);
    let _model = hw::track_loaded(&Device::Cpu, || tensor.copy())?;
    Ok(())
}

fn hooks(
    loss: &Tensor,
    variables: Vec<Var>,
) -> std::result::Result<(), Box<dyn std::error::Error>> {
    let _subscriber = tracing_subscriber::registry().with(hw::span_layer(Targets::new()));
    let mut optimizer = hw::optimizer_state(variables, |variables| SGD::new(variables, 0.1))?;
    let _gradients: &GradStore = &*hw::backward(loss)?;
    let _parsed = hw::try_scope("parse", || {
        Ok::<f32, Box<dyn std::error::Error>>("1".parse()?)
    })?;
    hw::try_optimize(|| Ok(optimizer.backward_step(loss)?))
}

fn scoped(norm: &hw::Scoped<BatchNorm>) -> Result<Tensor> {
    norm.forward_t(norm.get_ref().running_mean(), true)
}

fn checkpointing(x: &Tensor) -> Result<Tensor> {
    hw::batch_size(8);
    hw::checkpoint_many(&[x, x], |both| {
        &both[0] + hw::keep_random(|| both[1].randn_like(0., 1.))?
    })
}

fn dry_runs(varmap: &VarMap) -> Result<Profile> {
    let dry = DryRun::new(&Device::Cpu)
        .dtype(DType::F32)
        .capacity(1 << 30);
    let dry = dry.sgd().accumulates().frees_graph();
    let dry = dry.frozen(|name| name == "base").frees_frozen_gradients();
    let model = |vb: VarBuilder<'_>| vb.get(4, "base");
    let fit = dry.fit(model, |_| Ok(Vec::new()), |model, _| model.sum_all())?;
    let _: (bool, u64) = (fit.fits(8), fit.peak_bytes(8));
    let _: usize = fit.largest_offloaded_batch(Placement::Auto);
    let _: Profile = dry.compare(varmap, || Ok(()))?;
    dry.profile(model, &[], |model, _| model.sum_all())
}

fn offloading(first_values: VarBuilder<'_>, profile: Profile, gradients: &GradStore) -> Result<()> {
    let (_model, mut optimizer) = Offload::new(&Device::Cpu)
        .resident(|name| name == "positions")
        .frozen(|name| name.starts_with("backbone."))
        .weights(first_values)
        .chunk_elements(1 << 20)
        .profile(profile)
        .collective(InProcess::world(2).remove(0))
        .build(|vb| vb.get(4, "positions"))?;
    optimizer.step(gradients)?;
    optimizer.save("model.safetensors")?;
    optimizer.load("model.safetensors")
}
