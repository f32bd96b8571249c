//! GPT-2's architecture. Each `hw::scope` is all that Highwater asks of a model.
//!
//! A scope has the name of its weights, which is how offloading knows what to fetch for it.

use crate::Config;
use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::{Embedding, Init, Linear, VarBuilder, init, ops};
use highwater_candle as hw;
use std::sync::Arc;

/// As wide as GPT-2's normal distribution, whose deviation is 0.02.
const SMALL: Init = Init::Uniform {
    lo: -0.035,
    up: 0.035,
};

/// A GPT with learned positions and a head that is tied to the embedding.
///
/// See the [crate's example](crate).
#[derive(Debug)]
pub struct Gpt {
    tokens: Embedding,
    positions: Tensor,
    blocks: Vec<Arc<Block>>,
    norm: Norm,
    head: Linear,
    is_checkpointed: bool,
}

impl Gpt {
    /// The scope that uses another's weights, and the prefix of those weights.
    pub const TIED: (&str, &str) = ("head", "embed.tokens");

    /// Builds the model on the weights that `vb` gives.
    pub fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let table = |name, rows| vb.get_with_hints((rows, config.width), name, SMALL);
        let tokens = table("embed.tokens.weight", config.vocabulary)?;
        Ok(Self {
            tokens: Embedding::new(tokens.clone(), config.width),
            positions: table("embed.positions.weight", config.positions)?,
            blocks: (0..config.layers)
                .map(|index| Block::new(format!("blocks.{index}"), config, &vb).map(Arc::new))
                .collect::<Result<_>>()?,
            norm: Norm::new(config.width, vb.pp("norm"))?,
            head: Linear::new(tokens, None),
            is_checkpointed: false,
        })
    }

    /// Makes each block keep only its output, and run again in the backward pass.
    pub fn with_checkpointing(self, is_checkpointed: bool) -> Self {
        Self {
            is_checkpointed,
            ..self
        }
    }

    /// From tokens of shape (batch, context) to logits of shape (batch, context, vocabulary).
    pub fn forward(&self, inputs: &Tensor) -> Result<Tensor> {
        let (_, context) = inputs.dims2()?;
        let mut x = hw::scope("embed", || {
            let positions = self.positions.narrow(0, 0, context)?;
            self.tokens.forward(inputs)?.broadcast_add(&positions)
        })?;
        let mask = causal_mask(context, x.dtype(), x.device())?;
        for block in &self.blocks {
            x = hw::scope(&block.name, || match self.is_checkpointed {
                true => {
                    let (block, mask) = (Arc::clone(block), mask.clone());
                    hw::checkpoint(&x, move |x| block.forward(x, &mask))
                }
                false => block.forward(&x, &mask),
            })?;
        }
        let x = hw::scope("norm", || self.norm.forward(&x))?;
        hw::scope("head", || self.head.forward(&x))
    }

    /// The mean cross-entropy, in nats, of `targets` after `inputs`.
    pub fn loss(&self, inputs: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let logits = self.forward(inputs)?;
        hw::scope("loss", || {
            candle_nn::loss::cross_entropy(&logits.flatten_to(1)?, &targets.flatten_all()?)
        })
    }
}

fn causal_mask(context: usize, dtype: DType, device: &Device) -> Result<Tensor> {
    let row = |query| (0..context).map(move |key| if key > query { f32::NEG_INFINITY } else { 0. });
    let mask = (0..context).flat_map(row).collect();
    Tensor::from_vec(mask, (context, context), device)?.to_dtype(dtype)
}

#[derive(Debug)]
struct Block {
    name: String,
    norm1: Norm,
    attn: Attention,
    norm2: Norm,
    mlp: Mlp,
}

impl Block {
    fn new(name: String, config: &Config, vb: &VarBuilder) -> Result<Self> {
        let vb = vb.pp(&name);
        Ok(Self {
            name,
            norm1: Norm::new(config.width, vb.pp("norm1"))?,
            attn: Attention::new(config, vb.pp("attn"))?,
            norm2: Norm::new(config.width, vb.pp("norm2"))?,
            mlp: Mlp::new(config.width, vb.pp("mlp"))?,
        })
    }

    fn forward(&self, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let normal = hw::scope("norm1", || self.norm1.forward(x))?;
        let x = (x + hw::scope("attn", || self.attn.forward(&normal, mask))?)?;
        let normal = hw::scope("norm2", || self.norm2.forward(&x))?;
        x + hw::scope("mlp", || self.mlp.forward(&normal))?
    }
}

#[derive(Debug)]
struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    out: Linear,
    heads: usize,
}

impl Attention {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let square = |name| linear(config.width, config.width, vb.pp(name));
        Ok(Self {
            query: square("query")?,
            key: square("key")?,
            value: square("value")?,
            out: square("out")?,
            heads: config.heads,
        })
    }

    fn forward(&self, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let (batch, context, width) = x.dims3()?;
        let size = width / self.heads;
        let by_head = |layer: &Linear| {
            let all = layer.forward(x)?;
            let split = all.reshape((batch, context, self.heads, size))?;
            split.transpose(1, 2)?.contiguous()
        };
        let query = (by_head(&self.query)? / (size as f64).sqrt())?;
        let scores = query.matmul(&by_head(&self.key)?.t()?)?;
        // Not `softmax_last_dim`, which is fused and has no backward pass.
        let weights = ops::softmax(&scores.broadcast_add(mask)?, D::Minus1)?;
        let mixed = weights.matmul(&by_head(&self.value)?)?.transpose(1, 2)?;
        self.out.forward(&mixed.reshape((batch, context, width))?)
    }
}

#[derive(Debug)]
struct Mlp {
    up: Linear,
    down: Linear,
}

impl Mlp {
    fn new(width: usize, vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            up: linear(width, 4 * width, vb.pp("up"))?,
            down: linear(4 * width, width, vb.pp("down"))?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.down.forward(&self.up.forward(x)?.gelu()?)
    }
}

/// Not candle's `LayerNorm`, which is fused and has no backward pass.
#[derive(Debug)]
struct Norm {
    weight: Tensor,
    bias: Tensor,
}

impl Norm {
    fn new(width: usize, vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            weight: vb.get_with_hints(width, "weight", init::ONE)?,
            bias: vb.get_with_hints(width, "bias", init::ZERO)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ops::layer_norm_slow(x, &self.weight, &self.bias, 1e-5)
    }
}

fn linear(inputs: usize, outputs: usize, vb: VarBuilder) -> Result<Linear> {
    let weight = vb.get_with_hints((outputs, inputs), "weight", SMALL)?;
    let bias = vb.get_with_hints(outputs, "bias", init::ZERO)?;
    Ok(Linear::new(weight, Some(bias)))
}
