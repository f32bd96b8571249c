//! `hw::checkpoint` gives the gradients of a plain pass, with less memory and the same scopes.

use crate::model::{Seeded, bits, random};
use crate::{host, tracked, turn};
use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::{Linear, VarBuilder, VarMap};
use highwater::Phase;
use highwater_candle::{self as hw, DryRun, Offload, Placement};

const WIDTH: usize = 16;
const LAYERS: usize = 6;

type Wrap = fn(&Tensor, Block) -> Result<Tensor>;

const PLAIN: Wrap = |x, block| block.forward(x);
const CHECKPOINTED: Wrap = |x, block| hw::checkpoint(x, move |x| block.forward(x));

#[derive(Clone)]
struct Block([hw::Scoped<Linear>; 2]);

impl Module for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.0[1].forward(&self.0[0].forward(x)?.gelu()?)?
    }
}

fn blocks(vb: VarBuilder) -> Result<Vec<Block>> {
    let block = |vb: VarBuilder| {
        let layer = |from, to, name| {
            candle_nn::linear(from, to, vb.pp(name)).map(|it| hw::Scoped::new(name, it))
        };
        Ok(Block([
            layer(WIDTH, 8 * WIDTH, "up")?,
            layer(8 * WIDTH, WIDTH, "down")?,
        ]))
    };
    (0..LAYERS).map(|index| block(vb.pp(index))).collect()
}

fn loss(blocks: &[Block], wrap: Wrap) -> Result<Tensor> {
    loss_of(&random(1, (256, WIDTH)), blocks, wrap)
}

fn loss_of(input: &Tensor, blocks: &[Block], wrap: Wrap) -> Result<Tensor> {
    let mut x = input.clone();
    for (index, block) in blocks.iter().enumerate() {
        x = hw::scope(&index.to_string(), || wrap(&x, block.clone()))?;
    }
    x.sqr()?.mean_all()
}

fn model() -> (Vec<Block>, VarMap) {
    let varmap = VarMap::new();
    let blocks = blocks(Seeded::builder(Some(&varmap), DType::F32));
    (blocks.unwrap(), varmap)
}

fn all_bits(variables: &[Var], gradients: &GradStore) -> Vec<Vec<u32>> {
    variables
        .iter()
        .map(|it| bits(gradients.get(it).unwrap()))
        .collect()
}

#[test]
fn the_gradients_are_the_same_to_the_bit_with_less_memory_and_the_same_rows() {
    let _turn = turn();
    let (blocks, varmap) = model();
    let variables = varmap.all_vars();
    let nested: Wrap = |x, block| hw::checkpoint(x, move |x| CHECKPOINTED(x, block.clone()));
    let [plain, checkpointed, nested] = [PLAIN, CHECKPOINTED, nested].map(|wrap| {
        tracked(|tracker| {
            let before = host(tracker).allocated.unwrap();
            let gradients = hw::step(|| hw::backward_and_free(loss(&blocks, wrap)?))?;
            let device = host(tracker);
            let problems = tracker.status().problems;
            assert!(problems.values().all(|&count| count == 0), "{problems:?}");
            let rows = device
                .scopes
                .iter()
                .map(|row| (row.scope.clone(), row.phase));
            let mut rows: Vec<(String, Phase)> = rows.collect();
            rows.sort();
            let growth = device.last_step.unwrap().peak - before;
            Ok((all_bits(&variables, &gradients), rows, growth))
        })
    });
    assert_eq!(plain.1.len(), 2 * 3 * LAYERS);
    for other in [checkpointed, nested] {
        assert!(other.0 == plain.0);
        assert_eq!(other.1, plain.1);
        assert!(other.2 < plain.2 / 10 * 6, "{} of {}", other.2, plain.2);
    }
    let untracked = loss(&blocks, CHECKPOINTED).unwrap().backward().unwrap();
    assert!(all_bits(&variables, &untracked) == plain.0);
}

#[test]
fn an_offloaded_model_trains_alike() {
    let _turn = turn();
    let [plain, checkpointed] = [PLAIN, CHECKPOINTED].map(|wrap| {
        tracked(|_| {
            let offload = Offload::new(&Device::Cpu).placement(Placement::Host);
            let offload = offload.weights(Seeded::builder(None, DType::F32));
            let (blocks, mut optimizer) = offload.build(blocks)?;
            let mut step = || {
                let loss = loss(&blocks, wrap)?;
                optimizer.step(&*hw::backward(&loss)?)?;
                Result::Ok(bits(&loss))
            };
            (0..3)
                .map(|_| hw::step(&mut step))
                .collect::<Result<Vec<_>>>()
        })
    });
    assert!(plain == checkpointed && plain[0] != plain[2]);
}

#[test]
fn a_dry_run_counts_the_gradients_of_checkpointed_layers() {
    let _turn = turn();
    let [plain, checkpointed] = [PLAIN, CHECKPOINTED].map(|wrap| {
        let dry = DryRun::new(&Device::Cpu).dtype(DType::F32).sgd();
        let batch = |rows: usize| Ok(vec![random(1, (rows, WIDTH))]);
        let run = |blocks: &Vec<Block>, batch: &[Tensor]| loss_of(&batch[0], blocks, wrap);
        let fit = dry.fit(blocks, batch, run).unwrap();
        // What a size of 0 needs is the weights, their gradients, and the process's own memory.
        let fixed = fit.peak_bytes(0);
        (fixed, fit.peak_bytes(4096) - fixed)
    });
    assert!(
        checkpointed.0 + 16384 > plain.0,
        "{plain:?} {checkpointed:?}"
    );
    assert!(
        checkpointed.1 < plain.1 / 10 * 7,
        "{plain:?} {checkpointed:?}"
    );
}

#[test]
fn other_inputs_and_captured_activations_get_their_gradients() -> Result<()> {
    let _turn = turn();
    let variable = |seed| Var::from_tensor(&random(seed, (4, 4)));
    let variables = [variable(1)?, variable(2)?, variable(3)?];
    let (x, memory, captured) = (variables[0].sqr()?, variables[1].t()?, variables[2].exp()?);
    let (rows, unused) = (Tensor::new(&[3u32, 0], &Device::Cpu)?, x.tanh()?);
    let layer = move |inputs: &[Tensor]| {
        (inputs[0].mul(&inputs[1])? * &captured)?.index_select(&inputs[2], 0)
    };
    let plain = layer(&[x.clone(), memory.clone(), rows.clone()])?;
    let checkpointed = hw::checkpoint_many(&[&x, &memory, &rows, &unused], layer)?;
    let [plain, checkpointed] = [plain, checkpointed].map(|it| it.sum_all()?.backward());
    assert_eq!(
        all_bits(&variables, &plain?),
        all_bits(&variables, &checkpointed?)
    );
    Ok(())
}

#[test]
fn dropout_keeps_its_mask_and_candles_own_is_an_error() -> Result<()> {
    let _turn = turn();
    let weight = Var::ones(1000, DType::F32, &Device::Cpu)?;
    let twice = |x: &Tensor| hw::dropout(&hw::checkpoint(x, |x| hw::dropout(x, 0.5))?, 0.5);
    let output = hw::checkpoint(&weight, twice)?;
    // Each value is its own mask, and so its own gradient.
    let gradients = output.sum_all()?.backward()?;
    assert_eq!(bits(gradients.get(&weight).unwrap()), bits(&output));
    assert_eq!(
        [output.min_all()?, output.max_all()?].map(|it| it.to_scalar::<f32>().unwrap()),
        [0., 4.]
    );

    let output = hw::checkpoint(&weight, |x| candle_nn::ops::dropout(x, 0.5))?;
    let error = output.sum_all()?.backward().unwrap_err().to_string();
    assert!(error.contains("highwater_candle::dropout"), "{error}");
    Ok(())
}
