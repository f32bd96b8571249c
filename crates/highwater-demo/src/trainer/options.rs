//! The command line.

use crate::fault::Kind;
use anyhow::{Context, Result, bail, ensure};
use candle_core::Device;
use clap::{Parser, ValueEnum, value_parser};
use highwater_candle::Placement;
use highwater_chunk::parse_size;
use highwater_demo::{Config, Text};
use std::path::PathBuf;

/// Trains a byte-level GPT, and shows where its memory is.
#[derive(Debug, Parser)]
#[command(name = "highwater-demo", version, args_override_self = true)]
pub struct Options {
    /// Where to train; `auto` takes a GPU if it can
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    device: Hardware,

    /// The model's size
    #[arg(long, value_enum, ignore_case = true, default_value = "tiny")]
    pub model: Model,

    /// Stop after this many steps [default: after ten minutes, or an hour with a leak]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub steps: Option<u64>,

    /// Sequences in a batch
    #[arg(long, value_name = "N", default_value = "4", value_parser = value_parser!(u16).range(1..))]
    pub batch: u16,

    /// Bytes in a sequence [default: 64 for tiny, 256 for gpt2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    context: Option<u16>,

    /// Keep only each block's output, and run the block again in the backward pass
    #[arg(long)]
    pub checkpoint: bool,

    /// Decides the first weights and the order of batches
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,

    /// The text to learn [default: a built-in story]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,

    /// Where to serve metrics and the live page; `off` leaves that to the node's exporter
    #[arg(long, value_name = "ADDR|off", default_value = "127.0.0.1:10091")]
    pub listen: String,

    /// Make something go wrong, from step 2
    #[arg(long, value_enum, ignore_case = true)]
    pub fault: Option<Kind>,

    /// Where model data lives
    #[arg(long, value_enum, ignore_case = true, default_value = "budget")]
    placement: Policy,

    /// The most that chunks may take of the device, such as 8GiB [default: half of the model data]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    budget: Option<u64>,

    /// Don't train: print each layer's memory, and the largest batch that fits
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Policy {
    /// In candle's own tensors, with no chunks
    Off,
    /// In chunks, all on the device
    Device,
    /// In chunks, on the device only while they are in use
    Host,
    /// In chunks, as many on the device as --budget allows
    Budget,
    /// In chunks, as many on the device as the activations leave room for
    Auto,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Hardware {
    Auto,
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Model {
    /// 221 thousand parameters
    Tiny,
    /// GPT-2 small: 124 million parameters
    Gpt2,
}

impl Options {
    pub fn device(&self) -> Result<Device> {
        match self.device {
            Hardware::Cpu => Ok(Device::Cpu),
            Hardware::Cuda => gpu(),
            Hardware::Auto if !cfg!(feature = "cuda") => Ok(Device::Cpu),
            Hardware::Auto => Ok(gpu().unwrap_or_else(|error| {
                eprintln!("training on the CPU: {}", error.root_cause());
                Device::Cpu
            })),
        }
    }

    pub fn context(&self) -> usize {
        let usual = match self.model {
            Model::Tiny => 64,
            Model::Gpt2 => 256,
        };
        self.context.map_or(usual, usize::from)
    }

    pub fn config(&self) -> Config {
        let mut config = match self.model {
            Model::Tiny => Config::TINY,
            Model::Gpt2 => Config::GPT2,
        };
        config.positions = config.positions.max(self.context());
        config
    }

    /// `None` for plain training.
    pub fn placement(&self) -> Result<Option<Placement>> {
        // Each parameter has a gradient and two moments.
        let model_data = 4 * size_of::<f32>() * self.config().parameters();
        Ok(Some(match (self.placement, self.budget) {
            (Policy::Budget, bytes) => Placement::Budget(bytes.unwrap_or(model_data as u64 / 2)),
            (_, Some(_)) => {
                bail!("--budget needs `--placement budget`: choose that, or leave it out")
            }
            (Policy::Off, None) => return Ok(None),
            (Policy::Device, None) => Placement::Device,
            (Policy::Host, None) => Placement::Host,
            (Policy::Auto, None) => Placement::Auto,
        }))
    }

    pub fn text(&self) -> Result<Text> {
        let Some(path) = &self.data else {
            return Ok(Text::built_in(self.seed));
        };
        let name = path.display();
        let bytes = std::fs::read(path).with_context(|| format!("can't read --data {name}"))?;
        let (size, least) = (bytes.len(), Text::SHORTEST);
        Text::new(bytes, self.seed).with_context(|| {
            format!("--data {name} has {size} bytes: give a text of at least {least}")
        })
    }
}

fn gpu() -> Result<Device> {
    ensure!(
        cfg!(feature = "cuda"),
        "this build can't use a GPU: build it with `--features cuda`, or pass `--device cpu`"
    );
    Device::new_cuda(0).context("can't use the GPU: check `nvidia-smi`, or pass `--device cpu`")
}
