//! Real trainers, which run in copies of the test's process.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{AdamW, Conv2dConfig, Optimizer, SGD, VarBuilder, VarMap};
use candle_transformers::models::stable_diffusion::resnet::{ResnetBlock2D, ResnetBlock2DConfig};
use highwater_candle as hw;
use highwater_demo::{Config, Gpt, Text};
use std::sync::Arc;

/// The batch size, and then any of the words `checkpoint` and `sgd`.
pub const VARIABLE: &str = "PREDICTIONS_JOB";
const STEPS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Model {
    /// The demo's GPT with this context. Its loop frees the graph before the update.
    Gpt(Config, usize),
    /// A denoiser of candle-transformers' blocks for Stable Diffusion, with so many channels, for
    /// images of this side. Its loop calls `backward_step`, which keeps the graph.
    Denoiser(usize, usize),
}

type Loss = Box<dyn FnMut(usize) -> Result<Tensor>>;

impl Model {
    fn build(self, vb: VarBuilder, is_checkpointed: bool) -> Result<Loss> {
        let device = vb.device().clone();
        match self {
            Self::Gpt(config, context) => {
                let gpt = Gpt::new(&config, vb)?.with_checkpointing(is_checkpointed);
                let mut text = Text::built_in(0);
                Ok(Box::new(move |size| {
                    let batch = text.batch(size, context, &device)?;
                    gpt.loss(&batch.inputs, &batch.targets)
                }))
            }
            Self::Denoiser(channels, side) => denoiser(channels, side, &vb, is_checkpointed),
        }
    }

    /// Trains as the environment says and exits, if this process is a trainer.
    pub fn train_if_asked(self, device: impl FnOnce() -> Device) {
        let Ok(job) = std::env::var(VARIABLE) else {
            return;
        };
        let outcome = highwater::run(|| match job.contains("sgd") {
            true => self.train::<SGD>(&job, &device(), 1e-3),
            false => self.train::<AdamW>(&job, &device(), Default::default()),
        });
        std::process::exit(
            outcome
                .inspect_err(|error| eprintln!("{error}"))
                .is_err()
                .into(),
        );
    }

    fn train<O: Optimizer + 'static>(
        self,
        job: &str,
        device: &Device,
        config: O::Config,
    ) -> Result<()> {
        let size = job.split(' ').next().unwrap().parse().unwrap();
        let varmap = VarMap::new();
        let vb = VarBuilder::from_varmap(&varmap, DType::F32, device);
        let mut loss = self.build(vb, job.contains("checkpoint"))?;
        hw::track(&varmap);
        let mut optimizer = hw::optimizer_state(varmap.all_vars(), |vars| O::new(vars, config))?;
        (0..STEPS).try_for_each(|_| {
            hw::step(|| match self {
                Self::Gpt(..) => optimizer.step(&*hw::backward_and_free(loss(size)?)?),
                Self::Denoiser(..) => optimizer.backward_step(&loss(size)?),
            })
        })
    }
}

fn denoiser(channels: usize, side: usize, vb: &VarBuilder, is_checkpointed: bool) -> Result<Loss> {
    let config = ResnetBlock2DConfig {
        groups: 4,
        temb_channels: None,
        ..Default::default()
    };
    let block =
        |index| ResnetBlock2D::new(vb.pp("blocks").pp(index), channels, config).map(Arc::new);
    let blocks = (0..4).map(block).collect::<Result<Vec<_>>>()?;
    let pointwise = |from, to, name| {
        let layer = candle_nn::conv2d(from, to, 1, Conv2dConfig::default(), vb.pp(name))?;
        Result::Ok(hw::Scoped::new(name, layer))
    };
    let (first, last) = (
        pointwise(4, channels, "first")?,
        pointwise(channels, 4, "last")?,
    );
    let device = vb.device().clone();
    Ok(Box::new(move |size| {
        let noise = Tensor::randn(0f32, 1.0, (size, 4, side, side), &device)?;
        let mut x = first.forward(&noise)?;
        for (index, block) in blocks.iter().cloned().enumerate() {
            x = hw::scope(&format!("blocks.{index}"), || match is_checkpointed {
                true => hw::checkpoint(&x, move |x| block.forward(x, None)),
                false => block.forward(&x, None),
            })?;
        }
        candle_nn::loss::mse(&last.forward(&x)?, &noise)
    }))
}
