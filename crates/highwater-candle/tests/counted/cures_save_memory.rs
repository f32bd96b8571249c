use crate::model::{Net, Seeded, bits, bytes, random, tokens};
use crate::{host, tracked, turn};
use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::VarBuilder;
use highwater::DeviceId;
use highwater_candle as hw;

#[test]
fn only_the_variables_gradients_outlive_a_backward_pass_that_frees() {
    let _turn = turn();
    let (net, varmap) = Net::plain(3, 32);
    let batch = tokens(0, 512);
    let candles = net.loss(&batch).unwrap().backward().unwrap();
    let check = |gradients: &hw::Gradients| {
        assert_eq!(gradients.get_ids().count(), varmap.all_vars().len());
        for weight in varmap.all_vars() {
            let ours = gradients.get(&weight).unwrap();
            assert!(!ours.track_op());
            assert_eq!(bits(ours), bits(candles.get(&weight).unwrap()));
        }
    };
    check(&hw::backward_and_free(net.loss(&batch).unwrap()).unwrap());
    tracked(|tracker| {
        let before = host(tracker).allocated.unwrap();
        let gradients = hw::step(|| hw::backward_and_free(net.loss(&batch)?))?;
        let held = host(tracker).allocated.unwrap() - before;
        assert!(held.abs_diff(bytes(&varmap)) < 16 << 10, "{held}");
        check(&gradients);
        Ok(())
    });
}

#[test]
fn a_frozen_bases_gradients_do_not_pile_up() {
    const LAYERS: u64 = 12;
    const WEIGHT: u64 = 4 * 256 * 256;
    let _turn = turn();
    let run = |wrap: fn(VarBuilder<'static>) -> VarBuilder<'static>| {
        tracked(|tracker| {
            let vb = wrap(Seeded::builder(None, DType::F32));
            let layer = |index| candle_nn::linear_no_bias(256, 256, vb.pp(index));
            let layers = (0..LAYERS).map(layer).collect::<Result<Vec<_>>>()?;
            assert_eq!(host(tracker).model.total(), LAYERS * WEIGHT);
            let prompt = Var::from_tensor(&random(0, (2, 256)))?;
            let mut watch = tracker.watch(DeviceId::Cpu).unwrap();
            let mut pass = || {
                watch.lap();
                let input = prompt.as_tensor().clone();
                let output = layers
                    .iter()
                    .try_fold(input, |x, layer| layer.forward(&x)?.tanh())?;
                let gradients = hw::backward_and_free(output.sum_all()?)?;
                let usage = watch.lap();
                Result::Ok((
                    usage.peak - usage.start,
                    bits(gradients.get(&prompt).unwrap()),
                ))
            };
            // The matrix library keeps buffers from its first use on.
            pass()?;
            pass()
        })
    };
    let (plain, frozen) = (run(hw::track_builder), run(hw::freeze));
    assert!(plain.0 > LAYERS * WEIGHT, "{}", plain.0);
    assert!(frozen.0 < 7 * WEIGHT, "{}", frozen.0);
    assert_eq!(plain.1, frozen.1);
}

#[test]
fn a_frozen_view_has_the_views_values() -> Result<()> {
    let _turn = turn();
    let whole = random(0, (6, 4));
    for view in [
        whole.clone(),
        whole.t()?,
        whole.narrow(0, 0, 2)?,
        whole.narrow(0, 3, 2)?,
    ] {
        let frozen = hw::freeze_tensor(&view)?;
        assert_eq!((frozen.dims(), bits(&frozen)), (view.dims(), bits(&view)));
    }
    Ok(())
}

#[test]
fn a_detached_model_follows_the_weights_and_keeps_no_graph() {
    let _turn = turn();
    tracked(|tracker| {
        let (net, varmap) = Net::plain(3, 32);
        hw::track(&varmap);
        let twin = Net::new(3, 32, hw::detached(&varmap, DType::F32, &Device::Cpu))?;
        assert_eq!(host(tracker).model.total(), bytes(&varmap));
        for weight in varmap.all_vars() {
            weight.set(&(weight.as_tensor() * 0.5)?)?;
        }
        let loss: Tensor = hw::evaluate(|| twin.loss(&tokens(0, 64)))?;
        assert!(!loss.track_op());
        assert_eq!(bits(&loss), bits(&net.loss(&tokens(0, 64))?));
        Ok(())
    });
}
