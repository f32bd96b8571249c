use crate::backward_is_attributed::Spy;
use crate::model::{Net, Seeded, bits, bytes, tokens};
use crate::moves::most_bytes_on_device;
use crate::{host, tracked, turn};
use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Error, Module, Result, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, VarMap};
use highwater::Kind;
use highwater_candle::{self as hw, DryRun, Offload, OffloadedAdamW, Placement};
use highwater_chunk::InProcess;

pub const LAYERS: usize = 3;
pub const WIDTH: usize = 16;

pub fn settings() -> ParamsAdamW {
    ParamsAdamW {
        lr: 0.01,
        ..ParamsAdamW::default()
    }
}

pub fn offload(placement: Placement) -> Offload<'static> {
    Offload::new(&Device::Cpu)
        .placement(placement)
        .adamw(settings())
        .weights(Seeded::builder(None, DType::F32))
        .uses("head", "embed")
}

pub fn build(offload: Offload<'static>) -> Result<(Net, OffloadedAdamW)> {
    offload.build(|vb| Net::new(LAYERS, WIDTH, vb))
}

/// The losses. Each step adds up the gradients of its batches.
pub fn train(
    net: &Net,
    steps: std::ops::Range<u64>,
    batches: impl Fn(u64) -> Vec<Tensor>,
    mut update: impl FnMut(&GradStore) -> Result<()>,
) -> Result<Vec<f32>> {
    let mut losses = Vec::new();
    for step in steps {
        hw::step(|| {
            let mut sum = hw::Gradients::default();
            for batch in batches(step) {
                let loss = net.loss(&batch)?;
                losses.push(loss.to_scalar()?);
                sum.accumulate(&loss)?;
            }
            hw::optimize(|| update(&sum))
        })?;
    }
    Ok(losses)
}

pub fn one(step: u64) -> Vec<Tensor> {
    vec![tokens(step, 32)]
}

pub fn two(step: u64) -> Vec<Tensor> {
    vec![tokens(2 * step, 32), tokens(2 * step + 1, 32)]
}

/// The model without offloading, and those of its variables that are `trained`.
pub fn plain_net(trained: fn(&str) -> bool) -> (Net, Vec<candle_core::Var>) {
    let (net, varmap) = Net::plain(LAYERS, WIDTH);
    let named = varmap.data().lock().unwrap().clone().into_iter();
    let variables = named.filter(|(name, _)| trained(name)).map(|(_, v)| v);
    (net, variables.collect())
}

pub fn plain(batches: impl Fn(u64) -> Vec<Tensor>, trained: fn(&str) -> bool) -> Vec<f32> {
    let (net, variables) = plain_net(trained);
    let mut optimizer = AdamW::new(variables, settings()).unwrap();
    train(&net, 0..20, batches, |g| optimizer.step(g)).unwrap()
}

#[track_caller]
pub fn assert_close<T: Copy + Into<f64>>(found: &[T], expected: &[T]) {
    assert_eq!(found.len(), expected.len());
    for (step, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let (found, expected) = (found.into(), expected.into());
        assert!(
            (found / expected - 1.0).abs() < 1e-5,
            "step {step}: {found} for {expected}"
        );
    }
}

fn half() -> u64 {
    bytes(&Net::plain(LAYERS, WIDTH).1) / 2
}

#[test]
fn every_placement_gives_the_plain_losses_to_the_bit() {
    let _turn = turn();
    let expected = plain(one, |_| true);
    assert!(expected[19] < 0.9 * expected[0], "it learns: {expected:?}");
    let budget = Placement::Budget(half());
    for placement in [Placement::Device, Placement::Host, budget, Placement::Auto] {
        let run = || {
            let (net, mut optimizer) = build(offload(placement))?;
            train(&net, 0..20, one, |g| optimizer.step(g))
        };
        assert_eq!(run().unwrap(), expected, "{placement} with no tracker");
        assert_eq!(tracked(|_| run()), expected, "{placement}");
    }
}

#[test]
fn accumulated_gradients_give_the_plain_losses() {
    let _turn = turn();
    let (net, mut optimizer) = build(offload(Placement::Host)).unwrap();
    let losses = train(&net, 0..20, two, |g| optimizer.step(g)).unwrap();
    drop(optimizer);
    assert_eq!(losses, plain(two, |_| true));
}

#[test]
fn frozen_and_resident_weights_give_the_plain_losses() {
    let _turn = turn();
    let frozen = |name: &str| name.starts_with("blocks.1.");
    let offload = offload(Placement::Host)
        .frozen(frozen)
        .resident(|name| name.ends_with("gain"));
    let (net, mut optimizer) = build(offload).unwrap();
    let losses = train(&net, 0..20, one, |g| optimizer.step(g)).unwrap();
    drop(optimizer);
    assert_eq!(losses, plain(one, |name| !name.starts_with("blocks.1.")));
}

/// Every second layer is never used, and the others run in another order than they were made.
fn scattered_losses(vb_and_update: impl FnOnce(Constructor) -> Result<Trainer>) -> Vec<Vec<u32>> {
    let (layers, mut update) = vb_and_update(|vb| {
        let layer = |n: usize| {
            Ok(hw::Scoped::new(
                n.to_string(),
                candle_nn::linear(4, 4, vb.pp(n))?,
            ))
        };
        (0..24).map(layer).collect()
    })
    .unwrap();
    let step = |step: usize| {
        hw::step(|| {
            let mut x = Tensor::ones((1, 4), DType::F32, &Device::Cpu)?;
            for n in (0..12).map(|n| 2 * (5 * n % 12) + step % 2) {
                x = (layers[n].forward(&x)? + x)?;
            }
            let gradients = hw::backward(&x.sqr()?)?;
            hw::optimize(|| update(&gradients)).map(|()| bits(&x))
        })
    };
    (0..6).map(step).collect::<Result<_>>().unwrap()
}

type Layers = Vec<hw::Scoped<candle_nn::Linear>>;
type Constructor = fn(candle_nn::VarBuilder) -> Result<Layers>;
type Trainer = (Layers, Box<dyn FnMut(&GradStore) -> Result<()>>);

#[test]
fn unused_weights_and_any_order_work_in_the_least_budget() {
    let _turn = turn();
    let expected = scattered_losses(|constructor| {
        let varmap = VarMap::new();
        let layers = constructor(Seeded::builder(Some(&varmap), DType::F32))?;
        let mut optimizer = AdamW::new(varmap.all_vars(), settings())?;
        Ok((layers, Box::new(move |g| optimizer.step(g))))
    });
    let offloaded = scattered_losses(|constructor| {
        let offload = Offload::new(&Device::Cpu)
            .adamw(settings())
            .chunk_elements(50);
        let offload = offload.weights(Seeded::builder(None, DType::F32));
        let (layers, mut optimizer) = offload
            .placement(Placement::Budget(800))
            .build(constructor)?;
        Ok((layers, Box::new(move |g| optimizer.step(g))))
    });
    assert_eq!(offloaded, expected);
}

#[test]
fn the_least_budget_is_named_works_and_is_never_passed() {
    let _turn = turn();
    let error = build(offload(Placement::Budget(100)))
        .err()
        .unwrap()
        .to_string();
    let least = error.split("the least that would do is ").nth(1).unwrap();
    let least: u64 = least.split(' ').next().unwrap().parse().unwrap();
    assert!(build(offload(Placement::Budget(least - 1))).is_err());
    let expected = plain(one, |_| true);
    for budget in [least, half()] {
        tracked(|_| {
            let highest = most_bytes_on_device(|| {
                let (net, mut optimizer) = build(offload(Placement::Budget(budget))).unwrap();
                assert_eq!(
                    train(&net, 0..20, one, |g| optimizer.step(g)).unwrap(),
                    expected
                );
            });
            assert!(
                highest <= budget && highest > budget / 2,
                "{highest} of {budget}"
            );
            Ok(())
        });
    }
}

#[test]
fn two_ranks_match_one_with_the_doubled_batch() {
    let _turn = turn();
    let doubled = |step| vec![Tensor::cat(&two(step), 0).unwrap()];
    let expected = plain(doubled, |_| true);
    // Ranks stay in step even if their room differs.
    let placements = [Placement::Budget(half()), Placement::Device];
    let ranks = InProcess::world(2).into_iter().zip(placements).enumerate();
    let threads = ranks.map(|(rank, (collective, placement))| {
        std::thread::spawn(move || {
            let offload = offload(placement).resident(|name| name == "blocks.0.gain");
            let (net, mut optimizer) = build(offload.collective(collective))?;
            let held = optimizer.totals().device + optimizer.totals().host;
            assert!(
                held < 5 * half(),
                "a rank keeps half of four groups, not {held}"
            );
            // Half of each rank's share at a time, to accumulate across ranks too.
            let share = |step| two(step)[rank].chunk(2, 0).unwrap();
            let mut losses = Vec::new();
            for step in 0..20 {
                losses.push(hw::step(|| {
                    let mut sum = 0.0;
                    for part in share(step) {
                        let loss = (net.loss(&part)? * 0.5)?;
                        sum += loss.to_scalar::<f32>()?;
                        hw::backward(&loss)?;
                    }
                    hw::optimize(|| optimizer.step(&GradStore::default()))?;
                    hw::evaluate(|| net.loss(&tokens(99, 4))).map(|_| sum)
                })?);
            }
            Result::Ok(losses)
        })
    });
    let threads: Vec<_> = threads.collect();
    let losses: Vec<Vec<f32>> = threads
        .into_iter()
        .map(|t| t.join().unwrap().unwrap())
        .collect();
    let pairs = losses[0].iter().zip(&losses[1]);
    let means: Vec<f32> = pairs
        .map(|(first, second)| (first + second) / 2.0)
        .collect();
    assert_close(&means, &expected);
}

#[test]
fn model_data_is_the_chunks_and_the_profile_holds() {
    let _turn = turn();
    tracked(|tracker| {
        let dry = DryRun::new(&Device::Cpu)
            .dtype(DType::F32)
            .uses("head", "embed");
        let constructor = |vb| Net::new(LAYERS, WIDTH, vb);
        let profile = dry.profile(constructor, &one(0), |net, batch| net.loss(&batch[0]))?;
        let (net, mut optimizer) = build(offload(Placement::Budget(half())).profile(profile))?;
        let adapted = optimizer.profile().unwrap();
        train(&net, 0..3, one, |g| optimizer.step(g))?;
        let (totals, model) = (optimizer.totals(), host(tracker).model);
        assert_eq!(model.total(), totals.device + totals.host);
        assert_eq!(model[Kind::Optimizer], 2 * model[Kind::Parameters]);

        let (expected, learnt) = (adapted.periods, {
            drop(optimizer);
            let (net, mut optimizer) = build(offload(Placement::Host))?;
            train(&net, 0..3, one, |g| optimizer.step(g))?;
            optimizer.profile().unwrap().periods
        });
        let names = |periods: &[highwater::status::Period]| -> Vec<_> {
            periods
                .iter()
                .map(|p| (p.scope.clone(), p.phase, p.tensors.clone()))
                .collect()
        };
        assert_eq!(names(&expected), names(&learnt));
        assert_eq!(host(tracker).model.total(), 0);
        Ok(())
    });
}

#[test]
fn a_failed_step_leaves_no_gradient_behind() {
    let _turn = turn();
    let expected = plain(one, |_| true);
    let (net, mut optimizer) = build(offload(Placement::Budget(half()))).unwrap();
    let failures: [fn() -> Result<()>; 2] =
        [|| Err(Error::msg("on purpose")), || panic!("on purpose")];
    for failure in failures {
        let fail = || {
            hw::step(|| {
                let early = net.loss(&tokens(7, 8))?.apply_op1(Spy(failure))?;
                hw::backward(&(early + net.loss(&tokens(8, 8))?)?)
            })
        };
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(fail));
        assert!(!matches!(outcome, Ok(Ok(_))));
    }
    assert_eq!(
        train(&net, 0..20, one, |g| optimizer.step(g)).unwrap(),
        expected
    );
}

#[test]
fn half_precision_gives_the_plain_losses() {
    let _turn = turn();
    let settings = || ParamsAdamW {
        eps: 1e-3,
        ..settings()
    };
    let varmap = VarMap::new();
    let net = Net::new(1, WIDTH, Seeded::builder(Some(&varmap), DType::F16)).unwrap();
    let mut plain = AdamW::new(varmap.all_vars(), settings()).unwrap();
    let run = |net: &Net, update: &mut dyn FnMut(&GradStore) -> Result<()>| -> Vec<_> {
        let step = |step| {
            let loss = net.loss(&tokens(step, 32)).unwrap();
            update(&hw::backward(&loss).unwrap()).unwrap();
            assert!(f32::from_bits(bits(&loss)[0]).is_finite());
            bits(&loss)
        };
        (0..5).map(step).collect()
    };
    let expected = run(&net, &mut |g| plain.step(g));
    let offload = offload(Placement::Host).dtype(DType::F16).adamw(settings());
    let (net, mut optimizer) = offload.build(|vb| Net::new(1, WIDTH, vb)).unwrap();
    assert_eq!(run(&net, &mut |g| optimizer.step(g)), expected);
}

#[test]
fn a_loop_that_is_generic_over_its_optimizer_trains_an_offloaded_model() {
    fn losses(net: &Net, optimizer: &mut impl Optimizer) -> Result<Vec<f32>> {
        let mut step = |n| {
            let loss = net.loss(&one(n)[0])?;
            optimizer.backward_step(&loss)?;
            loss.to_scalar()
        };
        (0..3).map(|n| hw::step(|| step(n))).collect()
    }
    let _turn = turn();
    let expected = plain(one, |_| true);
    let (net, mut optimizer) = build(offload(Placement::Host)).unwrap();
    assert_eq!(losses(&net, &mut optimizer).unwrap(), expected[..3]);
}
