//! With the system's allocator, the host's figure is the process's resident size.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap};
use highwater::{DeviceId, Kind, Tracker};
use highwater_candle as hw;

#[test]
fn model_data_still_equals_the_tensors() -> Result<()> {
    let tracker = Tracker::builder()
        .device(DeviceId::Cpu)
        .publish(false)
        .build();
    let _attached = tracker.attach();
    let varmap = VarMap::new();
    let vb = VarBuilder::from_varmap(&varmap, DType::F32, &Device::Cpu);
    let layer = hw::Scoped::new("layer", candle_nn::linear(300, 200, vb.pp("layer"))?);
    hw::track(&varmap);
    let mut optimizer = hw::optimizer_state(varmap.all_vars(), |vars| AdamW::new_lr(vars, 0.01))?;
    hw::step(|| {
        let loss = layer.forward(&Tensor::ones((2, 300), DType::F32, &Device::Cpu)?)?;
        let gradients = hw::backward(&loss.sum_all()?)?;
        let status = tracker.status();
        let host = status.device(DeviceId::Cpu).unwrap();
        assert!(host.sampled);
        let kinds = [Kind::Parameters, Kind::Gradients, Kind::Optimizer];
        assert_eq!(
            kinds.map(|kind| host.model[kind]),
            [240_800, 240_800, 481_600]
        );
        hw::optimize(|| optimizer.step(&gradients))
    })
}

#[test]
fn named_memory_is_what_was_named_last() -> Result<()> {
    let tracker = Tracker::builder()
        .device(DeviceId::Cpu)
        .publish(false)
        .build();
    let _attached = tracker.attach();
    for rows in 1..4 {
        let cache = Tensor::ones((rows, 256), DType::F32, &Device::Cpu)?;
        hw::name("KV cache", &[&cache, &cache.t()?]);
        assert_eq!(
            tracker.status().devices[0].model[Kind::Other],
            1024 * rows as u64
        );
    }
    Ok(())
}
