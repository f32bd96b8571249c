use crate::model::random;
use crate::{host, tracked, turn};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap};
use highwater::{Kind, Phase, Tracker};
use highwater_candle as hw;

const CPU: &Device = &Device::Cpu;

fn parameters(tracker: &Tracker) -> u64 {
    host(tracker).model[Kind::Parameters]
}

#[test]
fn the_models_of_earlier_trials_count_no_more() {
    let _turn = turn();
    tracked(|tracker| {
        for _ in 0..5 {
            let varmap = VarMap::new();
            let vb = VarBuilder::from_varmap(&varmap, DType::F32, CPU);
            let _layer = candle_nn::linear(512, 8, vb)?;
            hw::track(&varmap);
            assert_eq!(parameters(tracker), 4 * (512 * 8 + 8));
        }
        assert_eq!(parameters(tracker), 0);
        Ok(())
    });
}

#[test]
fn views_of_one_block_count_it_once_until_the_last_is_dropped() {
    let _turn = turn();
    tracked(|tracker| {
        let mut parts = random(0, (96, 32)).chunk(3, 0)?;
        hw::track(&parts);
        hw::track(&parts[1].t()?.broadcast_left(5)?);
        parts.truncate(1);
        assert_eq!(parameters(tracker), 4 * 96 * 32);
        parts.clear();
        assert_eq!(parameters(tracker), 0);
        Ok(())
    });
}

#[test]
fn a_builder_counts_what_is_loaded_in_the_dtype_that_is_loaded() {
    let _turn = turn();
    let file = tempfile::NamedTempFile::new().unwrap();
    let varmap = VarMap::new();
    let load = |vb: VarBuilder| {
        let layer = candle_nn::linear(64, 256, vb.pp("layer"))?;
        Result::Ok((layer, candle_nn::batch_norm(256, 1e-5, vb.pp("norm"))?))
    };
    let vb = VarBuilder::from_varmap(&varmap, DType::F32, CPU);
    load(vb.pp("model")).unwrap();
    vb.get(1000, "unused").unwrap();
    varmap.save(&file).unwrap();
    // BatchNorm's two statistics aren't parameters.
    let elements = 64 * 256 + 3 * 256;
    tracked(|tracker| {
        let vb = VarBuilder::from_buffered_safetensors(std::fs::read(&file)?, DType::F16, CPU)?;
        let model = load(hw::track_builder(vb.pp("model")))?;
        assert_eq!(parameters(tracker), 2 * elements);
        drop(model);
        hw::track(&varmap);
        assert_eq!(parameters(tracker), 4 * (elements + 1000));
        Ok(())
    });
}

#[test]
fn quantized_tensors_count() {
    let _turn = turn();
    tracked(|tracker| {
        // Q4_0 takes 18 bytes for 32 elements.
        let quantize = || QTensor::quantize(&random(0, (64, 256)), GgmlDType::Q4_0);
        let bytes = 64 * 256 / 32 * 18;
        let layer = QMatMul::from_qtensor(quantize()?)?;
        hw::track(&layer);
        assert_eq!(parameters(tracker), bytes);
        let model = hw::track_loaded(CPU, quantize)?;
        assert_eq!(parameters(tracker), 2 * bytes);
        drop((layer, model));
        assert_eq!(parameters(tracker), 0);
        Ok(())
    });
}

#[test]
fn named_memory_follows_a_cache_that_is_replaced() {
    let _turn = turn();
    tracked(|tracker| {
        let mut cache = random(0, (1, 256));
        for rows in 2..5 {
            cache = Tensor::cat(&[&cache, &random(1, (1, 256))], 0)?;
            hw::name("KV cache", &cache);
            let named = host(tracker).named;
            assert_eq!((&*named[0].name, named[0].bytes), ("KV cache", rows * 1024));
        }
        drop(cache);
        assert_eq!(host(tracker).model.total(), 0);
        Ok(())
    });
}

#[test]
fn no_weight_gradient_or_moment_is_named_as_a_large_block() {
    // The size is no power of two, which a buffer of the matrix library could have too.
    const WEIGHT: u64 = 4 * 500 * 500;
    let _turn = turn();
    for passes in [1, 2] {
        tracked(|tracker| {
            // Each origin holds more than a weight, so that the sizes alone can't tell.
            let ballast = || {
                (0..64)
                    .map(|seed| random(seed, 16 << 10))
                    .collect::<Vec<_>>()
            };
            let _data = ballast();
            let varmap = VarMap::new();
            let vb = VarBuilder::from_varmap(&varmap, DType::F32, CPU);
            let layer = candle_nn::linear_no_bias(500, 500, vb)?;
            hw::track(&varmap);
            let _optimizer = hw::Counted::<AdamW>::new(varmap.all_vars(), Default::default())?;
            hw::step(|| {
                let mut sum = hw::Gradients::default();
                for _ in 0..passes {
                    sum.accumulate(&layer.forward(&random(0, (1, 500)))?.sum_all()?)?;
                }
                highwater::phase(Phase::Backward, || {
                    let _peak = (ballast(), random(0, 4 << 20));
                    Result::Ok(())
                })
            })?;
            let blocks = host(tracker).worst.unwrap().blocks;
            assert_eq!(blocks[0].bytes, 16 << 20);
            assert!(
                blocks.iter().all(|block| block.bytes != WEIGHT),
                "{blocks:?}"
            );
            Ok(())
        });
    }
}

#[test]
fn a_wrapped_module_has_the_users_line_as_its_source() {
    let _turn = turn();
    tracked(|tracker| {
        let line = line!() + 1;
        let layer = hw::Scoped::new("relu", candle_nn::Activation::Relu);
        hw::step(|| hw::evaluate(|| random(0, 1 << 20).apply(&layer)))?;
        let rows = host(tracker).worst.unwrap().scopes;
        let source = rows
            .into_iter()
            .find(|row| row.scope == "relu")
            .unwrap()
            .source;
        assert_eq!(source, Some(format!("{}:{line}", file!())));
        Ok(())
    });
}
