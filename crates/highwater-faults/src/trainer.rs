//! The small model and the healthy step that most cases share.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{AdamW, Embedding, Linear, Optimizer, VarBuilder, VarMap};
use highwater_candle as hw;

/// The tokens of a usual batch.
pub const TOKENS: usize = 256;
pub const WIDTH: usize = 32;
const BLOCKS: usize = 4;

/// How a case is run.
pub struct Setting {
    pub device: Device,
    pub steps: usize,
    pub is_cured: bool,
}

/// The sizes of the embedding's table, and of the logits.
#[derive(Clone, Copy)]
pub struct Vocabulary {
    pub inputs: usize,
    pub outputs: usize,
}

impl Vocabulary {
    pub const SMALL: Self = Self {
        inputs: 64,
        outputs: 64,
    };
}

pub struct Trainer {
    pub weights: VarMap,
    pub optimizer: hw::Counted<AdamW>,
    pub device: Device,
    embedding: Embedding,
    blocks: Vec<(Linear, Linear)>,
    head: Linear,
}

impl Trainer {
    pub fn new(setting: &Setting, vocabulary: Vocabulary) -> Result<Self> {
        let weights = VarMap::new();
        let vb = VarBuilder::from_varmap(&weights, DType::F32, &setting.device);
        let linear = |from, to, name: &str| candle_nn::linear_no_bias(from, to, vb.pp(name));
        let block = |index| {
            let up = linear(WIDTH, 4 * WIDTH, &format!("blocks.{index}.up"))?;
            Ok((
                up,
                linear(4 * WIDTH, WIDTH, &format!("blocks.{index}.down"))?,
            ))
        };
        let embedding = candle_nn::embedding(vocabulary.inputs, WIDTH, vb.pp("embedding"))?;
        let blocks = (0..BLOCKS).map(block).collect::<Result<_>>()?;
        let head = linear(WIDTH, vocabulary.outputs, "head")?;
        hw::track(&weights);
        let optimizer = hw::optimizer_state(weights.all_vars(), |vars| AdamW::new_lr(vars, 1e-3))?;
        Ok(Self {
            weights,
            optimizer,
            device: setting.device.clone(),
            embedding,
            blocks,
            head,
        })
    }

    /// Tokens that are their own targets.
    pub fn batch(&self, tokens: usize) -> Result<Tensor> {
        Tensor::from_iter((0..tokens).map(|_| fastrand::u32(..64)), &self.device)
    }

    /// The last block's output.
    pub fn features(&self, batch: &Tensor) -> Result<Tensor> {
        let mut x = hw::scope("embedding", || self.embedding.forward(batch))?;
        for (index, (up, down)) in self.blocks.iter().enumerate() {
            x = hw::scope(&format!("blocks.{index}"), || {
                let hidden = hw::scope("up", || up.forward(&x)?.relu())?;
                hw::scope("down", || down.forward(&hidden)? + &x)
            })?;
        }
        Ok(x)
    }

    pub fn logits(&self, features: &Tensor) -> Result<Tensor> {
        hw::scope("head", || self.head.forward(features))
    }

    pub fn loss_of(&self, features: &Tensor, batch: &Tensor) -> Result<Tensor> {
        let logits = self.logits(features)?;
        hw::scope("loss", || candle_nn::loss::cross_entropy(&logits, batch))
    }

    pub fn loss(&self, batch: &Tensor) -> Result<Tensor> {
        self.loss_of(&self.features(batch)?, batch)
    }

    /// Runs the backward pass and the optimizer.
    pub fn update(&mut self, loss: Tensor) -> Result<()> {
        let gradients = hw::backward_and_free(loss)?;
        hw::optimize(|| self.optimizer.step(&gradients))
    }

    /// A healthy step, whose batch is made before it, as a data loader's is.
    pub fn step(&mut self, tokens: usize) -> Result<()> {
        let batch = self.batch(tokens)?;
        hw::step(|| {
            highwater::tag("tokens", tokens);
            self.update(self.loss(&batch)?)
        })
    }
}
